# Built on request, by ./run.
posenc_add_program(compare_config EXCLUDE_FROM_ALL compare_config.cpp)
target_link_libraries(compare_config PRIVATE nlohmann_json::nlohmann_json)
