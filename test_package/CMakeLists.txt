# The project that `conan create` builds on the package.
cmake_minimum_required(VERSION 3.21)
project(test_package LANGUAGES CXX)

find_package(posenc REQUIRED COMPONENTS posenc compiled)
enable_testing()

foreach(target posenc compiled)
  add_executable(on_${target} ../examples/first_use.cpp)
  target_compile_options(on_${target} PRIVATE $<$<BOOL:${MSVC}>:/bigobj>)
  target_link_libraries(on_${target} PRIVATE posenc::${target})
  add_test(NAME ${target} COMMAND on_${target})
  set_tests_properties(${target} PROPERTIES PASS_REGULAR_EXPRESSION "1000 x 512")
endforeach()
