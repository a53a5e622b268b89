# A user's project. It fetches posenc if POSENC_GIT_URL is set, and else finds the installed package.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

if(POSENC_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(posenc GIT_REPOSITORY ${POSENC_GIT_URL} GIT_TAG ${POSENC_GIT_TAG})
  FetchContent_MakeAvailable(posenc)

  get_directory_property(targets DIRECTORY ${posenc_SOURCE_DIR} BUILDSYSTEM_TARGETS)
  get_directory_property(folders DIRECTORY ${posenc_SOURCE_DIR} SUBDIRECTORIES)
  if(NOT "${targets};${folders}" STREQUAL "posenc;")
    message(FATAL_ERROR "posenc added more than its library: ${targets};${folders}")
  endif()
else()
  find_package(posenc 1.0 REQUIRED)
endif()

function(expect_property property expected)
  get_property(found TARGET posenc::posenc PROPERTY ${property})
  if(NOT "${found}" STREQUAL "${expected}")
    message(FATAL_ERROR "posenc::posenc has ${property} '${found}', not '${expected}'")
  endif()
endfunction()
expect_property(INTERFACE_LINK_LIBRARIES Eigen3::Eigen)
expect_property(INTERFACE_COMPILE_OPTIONS "")
expect_property(INTERFACE_COMPILE_DEFINITIONS "")
expect_property(INTERFACE_LINK_OPTIONS "")

# As system headers, an installed posenc's warnings would be hidden.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_executable(consumer main.cpp decode.cpp)
target_compile_options(consumer PRIVATE -Wall -Wextra -Werror)
target_link_libraries(consumer PRIVATE posenc::posenc)
