sparse_attn_add_mlir_library(SparseAttnCAPI Registration.cpp)
target_link_libraries(SparseAttnCAPI
  PUBLIC SparseAttnTransforms $<INSTALL_INTERFACE:MLIRCAPIIR>)
