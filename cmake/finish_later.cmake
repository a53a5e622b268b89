# Runs finish.cmake at the end of the outermost folder that compiles C++. Until then the enclosing
# project may yet bring its own Eigen, and set flags that the kernels must share.
set(outermost ${CMAKE_CURRENT_SOURCE_DIR})
while(TRUE)
  get_directory_property(parent DIRECTORY ${outermost} PARENT_DIRECTORY)
  if(NOT parent)
    break()
  endif()
  get_directory_property(compiles_cxx DIRECTORY ${parent} DEFINITION CMAKE_CXX_COMPILER_LOADED)
  if(NOT compiles_cxx)
    break()
  endif()
  set(outermost ${parent})
endwhile()

# What is known of Eigen here may not be visible out there.
if(TARGET Eigen3::Eigen)
  set_property(GLOBAL PROPERTY POSENC_HAS_EIGEN TRUE)
endif()
foreach(variable CMAKE_PREFIX_PATH CMAKE_FIND_ROOT_PATH Eigen3_DIR Eigen3_ROOT
        CMAKE_DISABLE_FIND_PACKAGE_Eigen3 FETCHCONTENT_SOURCE_DIR_EIGEN3)
  if(DEFINED ${variable})
    set_property(GLOBAL APPEND PROPERTY POSENC_EIGEN_HINTS ${variable})
    set_property(GLOBAL PROPERTY POSENC_HINT_${variable} "${${variable}}")
  endif()
endforeach()

cmake_language(EVAL CODE "cmake_language(DEFER DIRECTORY [[${outermost}]]
                          CALL include [[${CMAKE_CURRENT_LIST_DIR}/finish.cmake]])")
