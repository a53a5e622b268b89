# Provides Eigen3::Eigen: the enclosing project's, else the system's, else a pinned download.
if(TARGET Eigen3::Eigen)
  return()
endif()

# Asking for 3.4 would reject Eigen 5, so the version is checked afterwards.
find_package(Eigen3 QUIET NO_MODULE)
if(Eigen3_FOUND)
  if(Eigen3_VERSION VERSION_LESS 3.4)
    message(FATAL_ERROR "posenc needs Eigen 3.4 or later, but ${Eigen3_DIR} has ${Eigen3_VERSION}")
  endif()
  message(STATUS "posenc: using Eigen ${Eigen3_VERSION}")
  return()
endif()

message(STATUS "posenc: Eigen is not installed; fetching 3.4.0")
include(FetchContent)
# SOURCE_SUBDIR names a folder with no CMakeLists.txt, which keeps Eigen's own tests out.
FetchContent_Declare(Eigen3 GIT_REPOSITORY https://gitlab.com/libeigen/eigen.git GIT_TAG 3.4.0
                     GIT_SHALLOW ON SOURCE_SUBDIR headers-only)
FetchContent_MakeAvailable(Eigen3)
add_library(Eigen3::Eigen INTERFACE IMPORTED GLOBAL)
target_include_directories(Eigen3::Eigen INTERFACE ${eigen3_SOURCE_DIR})
