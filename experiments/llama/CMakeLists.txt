# A Llama-architecture runner, and its tests on a tiny seeded model.
add_library(llama_model STATIC load.cpp model.cpp decode.cpp divergence.cpp methods.cpp
                               passkey.cpp perplexity.cpp serve.cpp)
target_link_libraries(llama_model PUBLIC posenc_program_options posenc_eigen_products
                                         nlohmann_json::nlohmann_json)
set_target_properties(llama_model PROPERTIES UNITY_BUILD ON)

posenc_add_program(llama main.cpp)
target_link_libraries(llama PRIVATE llama_model CLI11::CLI11)

set(tiny ${PROJECT_SOURCE_DIR}/tests/fixtures/tiny_llama)
add_test(NAME llama_check COMMAND llama check ${tiny} ${tiny}/reference.safetensors)
add_test(NAME llama_perplexity COMMAND llama perplexity ${tiny} ${tiny}/losses.safetensors)

if(POSENC_BUILD_TESTS)
  posenc_add_program(llama_test llama_test.cpp)
  target_link_libraries(llama_test PRIVATE llama_model GTest::gtest_main)
  add_test(NAME llama_test COMMAND llama_test)
endif()
