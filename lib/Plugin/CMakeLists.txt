add_library(SparseAttnPlugin MODULE Plugin.cpp)
target_link_libraries(SparseAttnPlugin PRIVATE SparseAttnTransforms)
target_compile_definitions(SparseAttnPlugin
  PRIVATE SPARSE_ATTN_VERSION="${PROJECT_VERSION}")
set_target_properties(SparseAttnPlugin PROPERTIES
  PREFIX "" SPARSE_ATTN_BORROWS_MLIR ON)
