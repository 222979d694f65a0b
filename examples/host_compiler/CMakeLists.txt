cmake_minimum_required(VERSION 4.4)
project(HostCompiler C CXX)
set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(SparseAttn REQUIRED COMPONENTS Compiler Runtime)

add_executable(host-compiler host-compiler.cpp)
target_link_libraries(host-compiler PRIVATE
  SparseAttn::Transforms SparseAttn::Runtime
  MLIRExecutionEngine MLIRLinalgTransforms MLIRParser)

add_executable(lower-from-c lower-from-c.c)
target_link_libraries(lower-from-c PRIVATE SparseAttn::CAPI)
