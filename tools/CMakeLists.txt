add_executable(sparse-opt sparse-opt/sparse-opt.cpp)
target_link_libraries(sparse-opt PRIVATE SparseAttnTransforms)

add_executable(sparse-run sparse-run/sparse-run.cpp)
target_link_libraries(sparse-run PRIVATE SparseAttnCompiler SparseAttnSupport)
