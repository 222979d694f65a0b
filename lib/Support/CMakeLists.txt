find_package(nlohmann_json 3.11 REQUIRED)

add_library(SparseAttnSupport STATIC Buffer.cpp Safetensors.cpp)
target_link_libraries(SparseAttnSupport
  PUBLIC SparseAttnRuntimeStatic PRIVATE nlohmann_json::nlohmann_json)
