cmake_minimum_required(VERSION 4.4)
project(QuestServer C)
set(CMAKE_C_STANDARD 23)

find_package(SparseAttn REQUIRED COMPONENTS Runtime)
sparse_attn_add_program(quest_decode ../quest_decode.mlir)

add_executable(serve serve.c)
target_link_libraries(serve PRIVATE quest_decode m)

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  target_compile_definitions(serve PRIVATE WITH_CUDA)
  target_link_libraries(serve PRIVATE CUDA::cudart_static stdc++)
endif()
