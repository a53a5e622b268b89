# Every encoding on tensors from real models; scripts/demo builds and runs it.
posenc_add_program(demo demo.cpp)
target_link_libraries(demo PRIVATE nlohmann_json::nlohmann_json)
