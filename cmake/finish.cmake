# The last steps of adding posenc: Eigen, and the library behind posenc::compiled.
cmake_policy(VERSION 3.21...3.31)

# A function, so that the hints from finish_later.cmake stay out of the enclosing project.
function(posenc_provide_eigen)
  get_property(has_eigen GLOBAL PROPERTY POSENC_HAS_EIGEN)
  get_property(hints GLOBAL PROPERTY POSENC_EIGEN_HINTS)
  foreach(variable IN LISTS hints)
    get_property(${variable} GLOBAL PROPERTY POSENC_HINT_${variable})
  endforeach()
  if(NOT has_eigen)
    include(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/eigen.cmake)
  endif()
endfunction()

posenc_provide_eigen()
posenc_add_kernels()
