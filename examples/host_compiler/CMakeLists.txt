cmake_minimum_required(VERSION 3.25)
project(HostCompiler C CXX)

find_package(SparseAttn REQUIRED COMPONENTS Compiler Runtime)

add_executable(host-compiler host-compiler.cpp)
target_link_libraries(host-compiler PRIVATE
  SparseAttn::Transforms SparseAttn::Runtime
  MLIRExecutionEngine MLIRLinalgTransforms MLIRParser)

add_executable(lower-from-c lower-from-c.c)
target_link_libraries(lower-from-c PRIVATE SparseAttn::CAPI)
