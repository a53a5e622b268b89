# scripts/bench builds and runs these; benchmarks/README.md has the method.
add_library(bench_encodings STATIC common/encodings.cpp common/yardsticks.cpp)
target_link_libraries(bench_encodings PUBLIC posenc_program_options benchmark::benchmark)

posenc_add_program(side_by_side side_by_side.cpp)
target_link_libraries(side_by_side PRIVATE bench_encodings)

posenc_add_program(targets targets/main.cpp)
target_link_libraries(targets PRIVATE bench_encodings CLI11::CLI11)

# Loads the modules that builds/run compiles.
posenc_add_program(compare_builds builds/compare.cpp)
target_link_libraries(compare_builds PRIVATE CLI11::CLI11 ${CMAKE_DL_LIBS})

# Loaded by peers/with_posenc.py.
add_library(peers_bridge MODULE peers/bridge.cpp)
target_link_libraries(peers_bridge PRIVATE posenc_program_options)
