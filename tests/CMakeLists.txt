# Every *_test.cpp goes into one GoogleTest program.
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
if(NOT sources)
  return()
endif()

function(posenc_add_gtest name)
  posenc_add_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gtest_main nlohmann_json::nlohmann_json)
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O2>)  # -O3 only compiles longer.
endfunction()

# Compiling Eigen and the kernels dominates, so the files share two translation units.
list(LENGTH sources count)
math(EXPR half "(${count} + 1) / 2")
posenc_add_gtest(posenc_tests ${sources})
set_target_properties(posenc_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${half})
gtest_discover_tests(posenc_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)

# Each file is also a program of its own, built on request: `--target rope_test`.
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  posenc_add_gtest(${name} EXCLUDE_FROM_ALL ${source})
endforeach()
