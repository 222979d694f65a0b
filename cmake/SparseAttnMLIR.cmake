# Finds MLIR, and defines the target SparseAttnMLIR for code that uses it.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "SparseAttn needs MLIR 22, but found ${LLVM_VERSION}")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# MLIR's own targets pull in 245 MB of shared libraries. Linking the archives
# by path gives self-contained tools, whose LLVM no other library can see.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
list(FILTER archives EXCLUDE REGEX "(CAPI|Test|TableGen)[^/]*$")
find_package(ZLIB REQUIRED)
find_library(ZSTD_LIBRARY NAMES zstd libzstd.so.1 REQUIRED)

add_library(SparseAttnMLIRArchives INTERFACE)
target_link_libraries(SparseAttnMLIRArchives INTERFACE
  "$<LINK_GROUP:RESCAN,${archives}>" ZLIB::ZLIB ${ZSTD_LIBRARY})
# LLVM's linker searches them faster.
target_link_options(SparseAttnMLIRArchives INTERFACE
  -B${LLVM_TOOLS_BINARY_DIR} -fuse-ld=lld LINKER:--gc-sections LINKER:--exclude-libs,ALL)

# A plugin borrows the MLIR of the process that loads it.
add_library(SparseAttnMLIR INTERFACE)
target_include_directories(SparseAttnMLIR SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/include)
target_link_libraries(SparseAttnMLIR INTERFACE
  $<$<NOT:$<BOOL:$<TARGET_PROPERTY:SPARSE_ATTN_BORROWS_MLIR>>>:SparseAttnMLIRArchives>)

# A static library of the compiler. All of them share one precompiled header,
# which saves most of each file's time.
function(sparse_attn_add_mlir_library name)
  add_library(${name} STATIC ${ARGN})
  add_dependencies(${name} SparseAttnIncGen)
  target_link_libraries(${name}
    PUBLIC $<BUILD_INTERFACE:SparseAttnMLIR> SparseAttnRules)
  target_compile_options(${name} PRIVATE -O1)
  if(name STREQUAL "SparseAttnDialect")
    target_precompile_headers(${name} PRIVATE
      <mlir/Dialect/Arith/IR/Arith.h>
      <mlir/Dialect/Func/IR/FuncOps.h>
      <mlir/Dialect/MemRef/IR/MemRef.h>
      <mlir/IR/PatternMatch.h>
      <mlir/Pass/Pass.h>)
  else()
    target_precompile_headers(${name} REUSE_FROM SparseAttnDialect)
  endif()
endfunction()
