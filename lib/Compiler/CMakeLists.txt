sparse_attn_add_mlir_library(SparseAttnCompiler
  Header.cpp
  Lowering.cpp
  Object.cpp
  Program.cpp
  Report/Report.cpp
  Report/Shapes.cpp
  Report/Work.cpp)
target_include_directories(SparseAttnCompiler PRIVATE ..)
target_link_libraries(SparseAttnCompiler
  PUBLIC SparseAttnTransforms
  INTERFACE SparseAttnRuntimeStatic)
