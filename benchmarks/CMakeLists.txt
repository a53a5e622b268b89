# scripts/bench builds and runs these; docs/performance.md has the method.
add_library(bench_encodings STATIC common/encodings.cpp)
target_link_libraries(bench_encodings PUBLIC posenc_program_options benchmark::benchmark)

posenc_add_program(side_by_side side_by_side.cpp)
target_link_libraries(side_by_side PRIVATE bench_encodings)

posenc_add_program(targets targets/native.cpp)
target_link_libraries(targets PRIVATE bench_encodings CLI11::CLI11)

# It shares no object with the others, since one program must keep to one instruction set.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  posenc_add_program(targets_avx2 targets/avx2.cpp)
  target_compile_options(targets_avx2 PRIVATE -mavx2 -mfma -mf16c -mno-avx512f)
  target_link_libraries(targets_avx2 PRIVATE benchmark::benchmark CLI11::CLI11)
endif()

# Loaded by peers/with_posenc.py.
add_library(peers_bridge MODULE peers/bridge.cpp)
target_link_libraries(peers_bridge PRIVATE posenc_program_options)
