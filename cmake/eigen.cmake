# Provides Eigen3::Eigen: the enclosing project's, else the system's, else a pinned download.
if(NOT TARGET Eigen3::Eigen)
  # Asking for 3.4 would reject Eigen 5, so the version is checked afterwards.
  find_package(Eigen3 QUIET NO_MODULE)
  if(Eigen3_FOUND AND Eigen3_VERSION VERSION_LESS 3.4)
    message(FATAL_ERROR "posenc needs Eigen 3.4 or later, but ${Eigen3_DIR} has ${Eigen3_VERSION}")
  elseif(Eigen3_FOUND)
    message(STATUS "posenc: using Eigen ${Eigen3_VERSION}")
  endif()
endif()

if(NOT TARGET Eigen3::Eigen)
  message(STATUS "posenc: Eigen is not installed; fetching 3.4.0")
  include(FetchContent)
  # SOURCE_SUBDIR names a folder with no CMakeLists.txt, which keeps Eigen's own tests out.
  FetchContent_Declare(Eigen3 GIT_REPOSITORY https://gitlab.com/libeigen/eigen.git
                       GIT_TAG 3147391d946bb4b6c68edd901f2add6ac1f31f8c SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(Eigen3)
endif()

# The enclosing project's own declaration wins over ours, and may have made the target.
if(NOT TARGET Eigen3::Eigen)
  FetchContent_GetProperties(Eigen3)
  add_library(Eigen3::Eigen INTERFACE IMPORTED GLOBAL)
  target_include_directories(Eigen3::Eigen INTERFACE ${eigen3_SOURCE_DIR})
endif()

# An imported target is seen only by folders that were entered after it, which posenc's was not.
get_directory_property(posenc_imported_here IMPORTED_TARGETS)
if("Eigen3::Eigen" IN_LIST posenc_imported_here)
  set_target_properties(Eigen3::Eigen PROPERTIES IMPORTED_GLOBAL TRUE)
endif()
