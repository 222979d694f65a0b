sparse_attn_add_mlir_library(SparseAttnDialect
  Attributes.cpp
  Dialect.cpp
  OutputShapes.cpp
  PolicyOps.cpp
  RuntimeCall.cpp
  RuntimeOps.cpp)
