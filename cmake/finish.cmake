# The last steps of adding posenc: Eigen, and the library behind posenc::compiled.
cmake_policy(VERSION 3.21...3.31)
get_property(posenc_has_eigen GLOBAL PROPERTY POSENC_HAS_EIGEN)
if(NOT posenc_has_eigen)
  include(${CMAKE_CURRENT_LIST_DIR}/eigen.cmake)
endif()
posenc_add_kernels(${CMAKE_CURRENT_LIST_DIR}/../src/compiled.cpp)
