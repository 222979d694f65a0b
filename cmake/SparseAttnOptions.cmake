# Languages and flags for the whole project.

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "SparseAttn needs GCC 16, but ${CMAKE_CXX_COMPILER} is "
                      "${CMAKE_CXX_COMPILER_VERSION}")
endif()

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unused-parameter>")

if(SPARSE_ATTN_CUDA)
  # WGMMA needs the "a" target, which runs on compute capability 9.0 alone. All
  # other GPUs run the code of 8.0, later ones from its PTX.
  set(CMAKE_CUDA_ARCHITECTURES 90a-real)
  if(SPARSE_ATTN_PORTABLE)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 80)
  endif()
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--compress-mode=size>")
  # The newest that CUDA 13.0 takes.
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
  find_package(CUDAToolkit 13.0 REQUIRED)
else()
  message(STATUS "Building without CUDA: SparseAttn will run on the CPU only")
endif()

if(SPARSE_ATTN_SANITIZE)
  # The runtime is shared so that Python can preload it. The check of function types
  # would refuse a SparseAttnOp, whose arguments are untyped, and generated code.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=function
                 -fno-sanitize-recover=all -shared-libsan)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-runtime-dir
                  OUTPUT_VARIABLE sanitizer_dir OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_compile_options(${sanitizers} -O1 -gline-tables-only)
  add_link_options(${sanitizers} LINKER:-rpath,${sanitizer_dir})
endif()
