cmake_minimum_required(VERSION 4.4)

set(CMAKE_BUILD_TYPE Release CACHE STRING "The type of build")

project(SparseAttn VERSION 0.1.0 LANGUAGES C CXX)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

# An nvcc that does not work is an error, and never a build without CUDA.
find_program(SPARSE_ATTN_NVCC nvcc)
if(SPARSE_ATTN_NVCC OR CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
  set(has_nvcc ON)
endif()
include(CMakeDependentOption)
cmake_dependent_option(SPARSE_ATTN_CUDA "Build the CUDA back end" ON has_nvcc OFF)
option(SPARSE_ATTN_PORTABLE "Also compile for GPUs other than Hopper" ON)
option(SPARSE_ATTN_COMPILER "Build the dialect and the tools; needs MLIR 22" ON)
cmake_dependent_option(SPARSE_ATTN_PYTHON "Build the Python package" OFF
                       SPARSE_ATTN_COMPILER OFF)
option(SPARSE_ATTN_SANITIZE "Use ASan and UBSan, and link the fuzzers; needs Clang" OFF)
option(SPARSE_ATTN_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

include(SparseAttnOptions)
add_subdirectory(lib/Runtime)
add_subdirectory(lib/Support)

if(SPARSE_ATTN_COMPILER)
  include(SparseAttnMLIR)
  add_subdirectory(include/SparseAttn)
  add_subdirectory(lib/Dialect)
  add_subdirectory(lib/Transforms)
  add_subdirectory(lib/Compiler)
  add_subdirectory(lib/CAPI)
  add_subdirectory(lib/Plugin)
  add_subdirectory(tools)
endif()
include(SparseAttnInstall)

if(SPARSE_ATTN_PYTHON)
  add_subdirectory(python)
endif()

if(SPARSE_ATTN_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
