# Read by find_package(posenc). Defines posenc::posenc and posenc::compiled.
if(NOT TARGET Eigen3::Eigen)
  include(CMakeFindDependencyMacro)
  # Asking for 3.4 would reject Eigen 5, so the version is checked afterwards.
  find_dependency(Eigen3 NO_MODULE)
  if(Eigen3_VERSION VERSION_LESS 3.4)
    set(posenc_FOUND FALSE)
    set(posenc_NOT_FOUND_MESSAGE "posenc needs Eigen 3.4 or later, but found ${Eigen3_VERSION}")
    return()
  endif()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/posenc-targets.cmake)

include(${CMAKE_CURRENT_LIST_DIR}/compiled.cmake)
if(NOT TARGET posenc::compiled)
  posenc_declare_compiled()
endif()
if(CMAKE_CXX_COMPILER_LOADED AND NOT TARGET posenc_kernels)
  posenc_add_kernels()
endif()
