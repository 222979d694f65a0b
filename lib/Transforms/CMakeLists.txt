sparse_attn_add_mlir_library(SparseAttnTransforms
  Bufferize.cpp
  Buffers.cpp
  ConvertToLLVM.cpp
  Decompose.cpp
  Entry.cpp
  FoldRetention.cpp
  ForwardCopies.cpp
  FuseGather.cpp
  FuseIndexer.cpp
  FuseScoring.cpp
  FuseSlotMapping.cpp
  ImportStablehlo.cpp
  LowerToRuntime.cpp
  PackSelection.cpp
  Pipeline.cpp
  PlaceOnStream.cpp
  PlanWorkspace.cpp
  Reshapes.cpp
  RuntimeEmitter.cpp
  SelectDispatch.cpp
  ShareSelections.cpp
  Sizes.cpp
  StructEmitter.cpp
  YieldedBuffers.cpp)
target_link_libraries(SparseAttnTransforms PUBLIC SparseAttnDialect)

# An installed library uses MLIR's own targets, as its host does.
foreach(library
    AffineToStandard ArithToLLVM ArithTransforms AsmParser BufferizationTransforms
    ControlFlowToLLVM ConvertToLLVMPass FuncInlinerExtension FuncToLLVM
    GPUDialect MemRefToLLVM MemRefTransforms ReconcileUnrealizedCasts
    SCFToControlFlow SCFTransforms TensorInferTypeOpInterfaceImpl TensorTransforms
    Transforms)
  target_link_libraries(SparseAttnTransforms
    INTERFACE $<INSTALL_INTERFACE:MLIR${library}>)
endforeach()
