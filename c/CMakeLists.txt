# The C library, libposenc: posenc::c is shared, and posenc::c_static static.
include(GNUInstallDirs)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(posenc_c_objects OBJECT ${sources})
target_include_directories(posenc_c_objects PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(posenc_c_objects PRIVATE POSENC_C_EXPORTS)
target_link_libraries(posenc_c_objects PRIVATE posenc::compiled nlohmann_json::nlohmann_json)
set_target_properties(posenc_c_objects PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON
                      OPTIMIZE_DEPENDENCIES ON)
# Refusals are exceptions until they reach the interface, whatever flags the enclosing project has.
foreach(target posenc_c_objects posenc_kernels)
  target_compile_options(${target} PRIVATE "$<IF:$<BOOL:${MSVC}>,/EHsc;/bigobj,-fexceptions;-O2>")
endforeach()

add_library(posenc_c SHARED $<TARGET_OBJECTS:posenc_c_objects>)
target_link_libraries(posenc_c PRIVATE posenc_kernels)
set_target_properties(posenc_c PROPERTIES OUTPUT_NAME posenc EXPORT_NAME c
                      VERSION ${PROJECT_VERSION} SOVERSION 2)
if(APPLE)
  target_link_options(posenc_c PRIVATE "LINKER:-exported_symbol,_posenc_*")
elseif(NOT WIN32)
  target_link_options(posenc_c PRIVATE
                      "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
endif()

add_library(posenc_c_static STATIC $<TARGET_OBJECTS:posenc_c_objects>
            $<TARGET_OBJECTS:posenc_kernels>)
# On Windows, posenc.lib is the shared library's.
set_target_properties(posenc_c_static PROPERTIES OUTPUT_NAME posenc$<$<BOOL:${MSVC}>:_static>
                      EXPORT_NAME c_static)
# A C compiler does not link C++'s runtime by itself.
set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
list(REMOVE_DUPLICATES runtime)
target_link_libraries(posenc_c_static INTERFACE ${runtime})

foreach(name c c_static)
  add_library(posenc::${name} ALIAS posenc_${name})
  target_include_directories(posenc_${name} INTERFACE
                             $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()

if(POSENC_INSTALL)
  install(TARGETS posenc_c posenc_c_static EXPORT posenc-c-targets
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT posenc-c-targets NAMESPACE posenc::
          DESTINATION ${CMAKE_INSTALL_DATADIR}/cmake/posenc)

  # The paths are relative, so the files may be installed to any prefix, or moved.
  file(RELATIVE_PATH libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
       ${CMAKE_INSTALL_PREFIX})
  list(TRANSFORM runtime PREPEND -l)
  list(JOIN runtime " " runtime_flags)
  configure_file(posenc.pc.in posenc.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/posenc.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
