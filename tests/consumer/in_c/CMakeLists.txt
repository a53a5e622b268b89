# A user's project in C alone, on each of the installed C libraries.
cmake_minimum_required(VERSION 3.21)
project(in_c LANGUAGES C)

find_package(posenc 2.0 REQUIRED COMPONENTS c c_static)

foreach(library c c_static)
  add_executable(on_${library} ../../../examples/c/attention.c)
  target_link_libraries(on_${library} PRIVATE posenc::${library})
endforeach()
