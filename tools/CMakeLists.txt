add_executable(sparse-opt sparse-opt/sparse-opt.cpp)
target_link_libraries(sparse-opt PRIVATE SparseAttnCompiler)

add_executable(sparse-run sparse-run/Picture.cpp sparse-run/sparse-run.cpp)
target_link_libraries(sparse-run PRIVATE SparseAttnCompiler SparseAttnSupport)

add_executable(sparse-compile sparse-compile/sparse-compile.cpp)
target_link_libraries(sparse-compile PRIVATE SparseAttnCompiler)
add_dependencies(sparse-compile SparseAttnRuntime)
