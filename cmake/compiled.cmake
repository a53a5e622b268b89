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

# MSVC refuses /O2 beside /RTC1, which CMake before 4.0 puts in the debug flags of a whole folder.
# So the folder's other targets get that flag as an option of their own instead.
function(posenc_keep_runtime_checks_from_kernels)
  set(checks "[-/]RTC[1csu]+")
  string(REGEX MATCHALL ${checks} found "${CMAKE_CXX_FLAGS_DEBUG}")
  string(REGEX REPLACE ${checks} "" others "${CMAKE_CXX_FLAGS_DEBUG}")
  set(CMAKE_CXX_FLAGS_DEBUG "${others}" PARENT_SCOPE)
  get_directory_property(targets BUILDSYSTEM_TARGETS)
  list(REMOVE_ITEM targets posenc_kernels)
  foreach(flag IN LISTS found)
    set_property(TARGET ${targets} APPEND PROPERTY COMPILE_OPTIONS
                 $<$<AND:$<CONFIG:Debug>,$<COMPILE_LANGUAGE:CXX>>:${flag}>)
  endforeach()
  get_property(options TARGET posenc_kernels PROPERTY COMPILE_OPTIONS)
  string(REGEX REPLACE ${checks} "" options "${options}")
  set_target_properties(posenc_kernels PROPERTIES COMPILE_OPTIONS "${options}"
                        MSVC_RUNTIME_CHECKS "")
endfunction()

function(posenc_add_kernels)
  add_library(posenc_kernels STATIC EXCLUDE_FROM_ALL)
  posenc_add_parts(backward forward loops_in_float loops_of_caches tokens loops_of_decoding
                   loops_in_double)
  # In place of any link_libraries() of the folder, which may themselves link posenc::compiled.
  set_target_properties(posenc_kernels PROPERTIES LINK_LIBRARIES posenc::posenc
                        INTERFACE_LINK_LIBRARIES "" POSITION_INDEPENDENT_CODE ON)
  # Optimised in a debug build too.
  if(MSVC)
    target_compile_options(posenc_kernels PRIVATE /bigobj "$<$<CONFIG:Debug>:/O2;/Ob2>")
    cmake_language(DEFER CALL posenc_keep_runtime_checks_from_kernels)
  else()
    target_compile_options(posenc_kernels PRIVATE -O2)
  endif()
  # The project may yet find nlohmann/json, further down this folder's list.
  cmake_language(DEFER CALL posenc_add_config_parts)
endfunction()
