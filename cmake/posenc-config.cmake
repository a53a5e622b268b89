# Read by find_package(posenc). Defines posenc::posenc and posenc::compiled, and if the C library was
# installed, posenc::c and posenc::c_static. Each is a component too.
set(posenc_components posenc compiled)
if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/posenc-c-targets.cmake)
  include(${CMAKE_CURRENT_LIST_DIR}/posenc-c-targets.cmake)
  list(APPEND posenc_components c c_static)
endif()

foreach(posenc_component IN LISTS posenc_FIND_COMPONENTS)
  if(";${posenc_components};" MATCHES ";${posenc_component};")
    set(posenc_${posenc_component}_FOUND TRUE)
  elseif(posenc_FIND_REQUIRED_${posenc_component})
    set(posenc_FOUND FALSE)
    list(JOIN posenc_components ", " posenc_components)
    set(posenc_NOT_FOUND_MESSAGE
        "posenc has no component '${posenc_component}'. It has ${posenc_components}.")
    return()
  endif()
endforeach()

# The C library holds what it needs of Eigen.
if(TARGET posenc::c AND (NOT CMAKE_CXX_COMPILER_LOADED OR
                         "${posenc_FIND_COMPONENTS}" MATCHES "^((c|c_static);?)+$"))
  return()
endif()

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
