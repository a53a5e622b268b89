# How posenc's own programs are compiled. None of this reaches a consumer.
option(POSENC_NATIVE "Give -march=native to the programs that spend their time in Eigen's products" ON)
option(POSENC_OPENMP "Compile posenc's programs with OpenMP" ON)
option(POSENC_WERROR "Treat warnings in posenc's programs as errors" OFF)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Threads REQUIRED)

add_library(posenc_program_options INTERFACE)
target_include_directories(posenc_program_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(posenc_program_options INTERFACE
                           POSENC_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
if(MSVC)  # Also clang-cl, where -Wall would mean every warning that it has.
  set(own_options /W3 /bigobj /utf-8 /D_CRT_SECURE_NO_WARNINGS $<$<BOOL:${POSENC_WERROR}>:/WX>)
else()
  set(own_options -Wall -Wextra $<$<BOOL:${POSENC_WERROR}>:-Werror>)
endif()
target_compile_options(posenc_kernels PRIVATE ${own_options})
target_compile_options(posenc_program_options INTERFACE ${own_options})
target_link_libraries(posenc_program_options INTERFACE posenc::compiled Threads::Threads)

# For a program that spends its time in Eigen's own matrix products, whose width the flags fix.
add_library(posenc_eigen_products INTERFACE)
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-march=native POSENC_HAS_MARCH_NATIVE)
if(POSENC_NATIVE AND POSENC_HAS_MARCH_NATIVE)
  target_compile_options(posenc_eigen_products INTERFACE -march=native)
endif()

# GCC 12's own headers trip these warnings, in Eigen's AVX-512 products and in sums of strings.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  target_compile_options(posenc_program_options INTERFACE -Wno-uninitialized -Wno-maybe-uninitialized
                         -Wno-restrict)
endif()

if(POSENC_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(posenc_program_options INTERFACE OpenMP::OpenMP_CXX)
  else()
    message(WARNING "This compiler has no OpenMP, so posenc's programs will use one thread")
  endif()
endif()

# posenc_add_program(name sources...)
function(posenc_add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE posenc_program_options)
endfunction()

# Adds a folder and each subfolder that has a CMakeLists.txt. All their programs land side by side
# in <build>/<folder>; the suffix lets a program share its subfolder's name.
function(posenc_add_folder folder)
  # Without a generator expression, Visual Studio would add a folder for the configuration.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/${folder}>)
  file(GLOB own CONFIGURE_DEPENDS ${folder}/CMakeLists.txt)
  if(own)
    add_subdirectory(${folder})
  endif()
  file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folder}/*/CMakeLists.txt)
  list(REMOVE_ITEM lists tests/consumer/CMakeLists.txt)  # A project of its own.
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH subfolder)
    add_subdirectory(${subfolder} ${subfolder}.dir)
  endforeach()
endfunction()
