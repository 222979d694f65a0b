find_package(Eigen3 REQUIRED NO_MODULE)
find_package(Threads REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

# Only the runtime hides its symbols. Elsewhere a hidden copy of a trait's ID
# would look for a shared MLIR's by name, which GCC and Clang spell differently.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# GCC knows neither nvcc's pragmas nor that Eigen's arrays are never empty. It
# would also fuse products across statements, differently in each inlined copy.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:\
-Wno-unknown-pragmas;-Wno-maybe-uninitialized;-ffp-contract=on>")

add_library(SparseAttnHeaders INTERFACE)
target_include_directories(SparseAttnHeaders INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_include_directories(SparseAttnHeaders SYSTEM INTERFACE
  $<BUILD_INTERFACE:${DLPACK_INCLUDE_DIR}>)

# The part that the dialect shares with the runtime.
add_library(SparseAttnRules STATIC
  Checks/Cache.cpp
  Checks/Decode.cpp
  Checks/Dsa.cpp
  Checks/Lists.cpp
  Checks/Operand.cpp
  Checks/Policy.cpp
  Checks/Prefill.cpp
  Checks/TopK.cpp
  Defaults.cpp
  Policy.cpp
  Verdict.cpp)
target_include_directories(SparseAttnRules PRIVATE .)
target_link_libraries(SparseAttnRules PUBLIC SparseAttnHeaders)
target_compile_features(SparseAttnRules PUBLIC cxx_std_23)

set(cpu_kernels
  CPU/Attention.cpp
  CPU/Cache.cpp
  CPU/Decode.cpp
  CPU/Indexer.cpp
  CPU/Mla.cpp
  CPU/Observation.cpp
  CPU/Prefill.cpp
  CPU/Scores.cpp
  CPU/Select.cpp
  CPU/TopK.cpp)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set_source_files_properties(${cpu_kernels} PROPERTIES
    COMPILE_OPTIONS -march=x86-64-v3)
endif()

# For the project's own tools, which also call what the C ABI hides.
add_library(SparseAttnRuntimeStatic STATIC
  CacheOps.cpp
  Call.cpp
  DecodeOps.cpp
  Entry.cpp
  Faults.cpp
  Footprint.cpp
  IndexerOps.cpp
  ListOps.cpp
  MlaOps.cpp
  ObservationOps.cpp
  PrefillOps.cpp
  TopKOps.cpp
  CPU/Team.cpp
  ${cpu_kernels})
target_include_directories(SparseAttnRuntimeStatic PRIVATE .)
target_link_libraries(SparseAttnRuntimeStatic
  PUBLIC SparseAttnRules PRIVATE Eigen3::Eigen Threads::Threads)

if(SPARSE_ATTN_CUDA)
  target_sources(SparseAttnRuntimeStatic PRIVATE
    CUDA/Cache/Append.cu
    CUDA/Cache/Compact.cu
    CUDA/Cache/Gather.cu
    CUDA/Decode/Decode.cu
    CUDA/Decode/MergeStates.cu
    CUDA/Decode/Quest.cu
    CUDA/Indexer/Indexer.cu
    CUDA/Launch.cpp
    CUDA/Mla/Mla.cu
    CUDA/Plan.cu
    CUDA/Prefill/Portable.cu
    CUDA/Prefill/Prefill.cu
    CUDA/Scores/Observation.cu
    CUDA/Scores/Scores.cu
    CUDA/Select/List.cu
    CUDA/Select/Select.cu
    CUDA/Tma.cpp
    CUDA/TopK/MapSlots.cu
    CUDA/TopK/TokenLists.cu
    CUDA/TopK/TopK.cu)
  add_library(SparseAttnHopperKernels OBJECT
    CUDA/Mla/Wide.cu CUDA/Prefill/Hopper/Hopper.cu)
  set_target_properties(SparseAttnHopperKernels PROPERTIES
    CUDA_ARCHITECTURES 90a-real)
  target_include_directories(SparseAttnHopperKernels PRIVATE .)
  target_link_libraries(SparseAttnHopperKernels PRIVATE SparseAttnHeaders)
  target_sources(SparseAttnRuntimeStatic PRIVATE
    $<TARGET_OBJECTS:SparseAttnHopperKernels>)
  target_compile_definitions(SparseAttnRuntimeStatic
    PUBLIC SPARSE_ATTN_WITH_CUDA)
  target_link_libraries(SparseAttnRuntimeStatic PUBLIC CUDA::cudart_static)
endif()

add_library(SparseAttnRuntime SHARED Defaults.cpp Policy.cpp)
target_link_libraries(SparseAttnRuntime PRIVATE
  $<LINK_LIBRARY:WHOLE_ARCHIVE,SparseAttnRuntimeStatic>)
target_link_libraries(SparseAttnRuntime PUBLIC SparseAttnHeaders)
