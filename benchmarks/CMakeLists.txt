# scripts/bench builds and runs these; benchmarks/README.md has the method.
add_library(bench_encodings STATIC common/encodings.cpp common/yardsticks.cpp)
target_link_libraries(bench_encodings PUBLIC posenc_program_options benchmark::benchmark)

posenc_add_program(side_by_side side_by_side.cpp)
target_link_libraries(side_by_side PRIVATE bench_encodings)

posenc_add_program(ratios ratios/main.cpp)
target_link_libraries(ratios PRIVATE bench_encodings CLI11::CLI11)
