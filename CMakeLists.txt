# The header-only library, posenc::compiled, and on request the C library.
# Tests, examples and benchmarks are added only in posenc's own build.
cmake_minimum_required(VERSION 3.21...3.31)

file(STRINGS include/posenc/core/version.hpp version_lines REGEX "define POSENC_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . posenc_version)
project(posenc VERSION ${posenc_version} LANGUAGES CXX
        DESCRIPTION "Positional encodings and fused attention on Eigen")

option(POSENC_INSTALL "Install the headers and the CMake package" ${PROJECT_IS_TOP_LEVEL})
option(POSENC_BUILD_C "Build the C library" OFF)
option(POSENC_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(POSENC_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(POSENC_BUILD_BENCHMARKS "Build the benchmarks and experiments" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

add_library(posenc INTERFACE)
add_library(posenc::posenc ALIAS posenc)
target_include_directories(posenc INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(posenc INTERFACE cxx_std_20)
target_link_libraries(posenc INTERFACE Eigen3::Eigen)

include(cmake/compiled.cmake)
posenc_declare_compiled(GLOBAL)

set(builds_programs FALSE)
if(POSENC_BUILD_TESTS OR POSENC_BUILD_EXAMPLES OR POSENC_BUILD_BENCHMARKS)
  set(builds_programs TRUE)
endif()

if(builds_programs OR POSENC_BUILD_C)
  include(cmake/finish.cmake)
else()
  include(cmake/finish_later.cmake)
endif()

if(POSENC_INSTALL)
  include(cmake/install.cmake)
endif()

if(builds_programs)
  enable_testing()
  include(cmake/programs.cmake)
endif()
if(builds_programs OR POSENC_BUILD_C)
  include(cmake/dependencies.cmake)
endif()
if(POSENC_BUILD_C)
  add_subdirectory(c)
endif()
if(POSENC_BUILD_TESTS)
  posenc_add_folder(tests)
endif()
if(POSENC_BUILD_EXAMPLES)
  posenc_add_folder(examples)
  posenc_add_folder(tools)
endif()
if(POSENC_BUILD_BENCHMARKS)
  posenc_add_folder(benchmarks)
endif()
# The experiments use POSIX's processes and terminals.
if(POSENC_BUILD_BENCHMARKS AND UNIX)
  posenc_add_folder(experiments)
endif()
