# posenc::compiled: posenc::posenc with its engine in a static library. The user's own build makes
# that library, so it has their compiler, and only if some target links it. Each header in
# posenc/compiled is a part, and the parts build in parallel.

# posenc_declare_compiled([GLOBAL])
function(posenc_declare_compiled)
  add_library(posenc::compiled INTERFACE IMPORTED ${ARGN})
  set_target_properties(posenc::compiled PROPERTIES INTERFACE_COMPILE_DEFINITIONS POSENC_COMPILED
                        INTERFACE_LINK_LIBRARIES "posenc_kernels;posenc::posenc")
endfunction()

function(posenc_add_parts)
  foreach(part IN LISTS ARGN)
    set(source ${CMAKE_CURRENT_BINARY_DIR}/posenc_parts/${part}.cpp)
    file(CONFIGURE OUTPUT ${source} CONTENT "#include <posenc/compiled/@part@.hpp>\n" @ONLY)
    target_sources(posenc_kernels PRIVATE ${source})
  endforeach()
endfunction()

# The reader of configs is built only for a project that has asked for nlohmann/json.
function(posenc_add_config_parts)
  if(TARGET nlohmann_json::nlohmann_json)
    posenc_add_parts(configs layers)
    set_property(TARGET posenc_kernels APPEND PROPERTY LINK_LIBRARIES nlohmann_json::nlohmann_json)
  else()
    target_compile_definitions(posenc_kernels INTERFACE POSENC_COMPILED_WITHOUT_CONFIGS)
  endif()
endfunction()

function(posenc_add_kernels)
  add_library(posenc_kernels STATIC EXCLUDE_FROM_ALL)
  posenc_add_parts(backward forward loops_in_float loops_of_caches tokens loops_of_decoding
                   loops_in_double)
  # In place of any link_libraries() of the folder, which may themselves link posenc::compiled.
  set_target_properties(posenc_kernels PROPERTIES LINK_LIBRARIES posenc::posenc
                        INTERFACE_LINK_LIBRARIES "" POSITION_INDEPENDENT_CODE ON)
  # Optimised in a debug build too.
  if(NOT MSVC)
    target_compile_options(posenc_kernels PRIVATE -O2)
  endif()
  # The project may yet find nlohmann/json, further down this folder's list.
  cmake_language(DEFER CALL posenc_add_config_parts)
endfunction()
