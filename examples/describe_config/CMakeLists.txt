posenc_add_program(describe_config main.cpp)
target_link_libraries(describe_config PRIVATE nlohmann_json::nlohmann_json CLI11::CLI11)

add_test(NAME example.describe_config COMMAND describe_config ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(example.describe_config PROPERTIES PASS_REGULAR_EXPRESSION
                     "layers 5, 11: RoPE, halves, base 1e\\+06, linear x8; causal")
