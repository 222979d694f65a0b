find_package(GTest CONFIG REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.11 REQUIRED)
include(GoogleTest)

add_library(SparseAttnTestHarness STATIC
  Harness/Batch.cpp
  Harness/Reference.cpp
  Harness/ReferenceSelection.cpp
  Harness/Runner.cpp
  Harness/Tensor.cpp)
target_include_directories(SparseAttnTestHarness PUBLIC .)
target_compile_options(SparseAttnTestHarness
  PUBLIC -Wno-missing-field-initializers)
target_link_libraries(SparseAttnTestHarness
  PUBLIC SparseAttnSupport GTest::gmock_main PRIVATE Eigen3::Eigen)

function(sparse_attn_add_unit_tests name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE SparseAttnTestHarness)
  # The time goes to the harness and the runtime; this builds faster.
  target_compile_options(${name} PRIVATE -O0)
  gtest_discover_tests(${name} NO_PRETTY_VALUES
                       WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

sparse_attn_add_unit_tests(runtime-tests
  Runtime/BadInputTest.cpp
  Runtime/CacheTest.cpp
  Runtime/DecodeBadInputTest.cpp
  Runtime/DecodeHazardTest.cpp
  Runtime/DecodeTest.cpp
  Runtime/DsaTest.cpp
  Runtime/Fp8Test.cpp
  Runtime/HazardTest.cpp
  Runtime/ListTest.cpp
  Runtime/MergeTest.cpp
  Runtime/ObservationTest.cpp
  Runtime/PrefillTest.cpp
  Runtime/ScoresTest.cpp
  Runtime/SelectTest.cpp
  Runtime/TopKTest.cpp
  Runtime/TopPTest.cpp
  Runtime/VectorTest.cpp)
target_link_libraries(runtime-tests PRIVATE nlohmann_json::nlohmann_json)
target_precompile_headers(runtime-tests PRIVATE <gmock/gmock.h> <random>)

if(SPARSE_ATTN_CUDA)
  add_executable(gather-ceiling ${PROJECT_SOURCE_DIR}/benchmarks/GatherCeiling.cu)
  set_target_properties(gather-ceiling PROPERTIES CUDA_ARCHITECTURES 90a-real)
endif()

if(SPARSE_ATTN_COMPILER)
  sparse_attn_add_unit_tests(compiler-tests Compiler/ProgramTest.cpp)
  target_link_libraries(compiler-tests PRIVATE SparseAttnCompiler)

  add_subdirectory(Fuzz)

  # Its Python also needs examples/requirements.txt.
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  add_test(NAME lit COMMAND
    Python::Interpreter ${LLVM_TOOLS_BINARY_DIR}/lit --verbose
    ${CMAKE_CURRENT_SOURCE_DIR} --param build=${PROJECT_BINARY_DIR}
    --param llvm_tools=${LLVM_TOOLS_BINARY_DIR})
endif()

if(SPARSE_ATTN_PYTHON)
  add_test(NAME python COMMAND Python::Interpreter -m pytest
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(python PROPERTIES
    ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
endif()
