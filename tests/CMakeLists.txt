# Every subject's *_test.cpp goes into one GoogleTest program.
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
if(NOT UNIX)  # The experiments need POSIX.
  list(FILTER sources EXCLUDE REGEX "/train_short_test.cpp$")
endif()

add_library(posenc_test_options INTERFACE)
target_link_libraries(posenc_test_options INTERFACE posenc_program_options GTest::gtest_main
                      nlohmann_json::nlohmann_json)
target_include_directories(posenc_test_options INTERFACE .)
# The kernels have their own flags, so more would only compile longer.
if(NOT MSVC)
  target_compile_options(posenc_test_options INTERFACE $<$<CONFIG:Release>:-O1>)
endif()

# Compiling Eigen dominates, so the files share two translation units. As a library of objects,
# they need not wait for the kernels.
list(LENGTH sources count)
math(EXPR half "(${count} + 1) / 2")
add_library(posenc_test_objects OBJECT ${sources})
target_link_libraries(posenc_test_objects PUBLIC posenc_test_options)
set_target_properties(posenc_test_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${half}
                      OPTIMIZE_DEPENDENCIES ON)
add_executable(posenc_tests)
target_link_libraries(posenc_tests PRIVATE posenc_test_objects)
gtest_discover_tests(posenc_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)

# Each file is also a program of its own, built on request: `--target rope_test`.
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE posenc_test_options)
endforeach()
