sparse_attn_add_mlir_library(SparseAttnTransforms
  Bufferize.cpp
  Buffers.cpp
  Decompose.cpp
  Entry.cpp
  FoldRetention.cpp
  FuseGather.cpp
  LowerToRuntime.cpp
  PackSelection.cpp
  Pipeline.cpp
  PlanWorkspace.cpp
  RuntimeEmitter.cpp
  SelectDispatch.cpp)
target_link_libraries(SparseAttnTransforms PUBLIC SparseAttnDialect)
