# posenc::compiled: posenc::posenc with the kernels in a static library. The user's own build makes
# that library from one source file, so it has their compiler, and only if some target links it.

# posenc_declare_compiled([GLOBAL])
function(posenc_declare_compiled)
  add_library(posenc::compiled INTERFACE IMPORTED ${ARGN})
  set_target_properties(posenc::compiled PROPERTIES INTERFACE_COMPILE_DEFINITIONS POSENC_COMPILED
                        INTERFACE_LINK_LIBRARIES "posenc_kernels;posenc::posenc")
endfunction()

function(posenc_add_kernels source)
  add_library(posenc_kernels STATIC EXCLUDE_FROM_ALL ${source})
  # In place of any link_libraries() of the folder, which may themselves link posenc::compiled.
  set_target_properties(posenc_kernels PROPERTIES LINK_LIBRARIES posenc::posenc
                        INTERFACE_LINK_LIBRARIES "" POSITION_INDEPENDENT_CODE ON)
  # Optimised in a debug build too.
  if(NOT MSVC)
    target_compile_options(posenc_kernels PRIVATE -O2)
  endif()
endfunction()
