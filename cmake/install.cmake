# Installs the headers and the package that find_package(posenc) reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/posenc)
# A project that asks for 1.0 gets later versions too, as its programs keep working.
write_basic_package_version_file(posenc-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

install(DIRECTORY include/posenc TYPE INCLUDE)
install(TARGETS posenc EXPORT posenc-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT posenc-targets NAMESPACE posenc:: DESTINATION ${package_dir})
install(FILES cmake/posenc-config.cmake cmake/compiled.cmake
              ${PROJECT_BINARY_DIR}/posenc-config-version.cmake DESTINATION ${package_dir})
install(FILES LICENSE TYPE DOC)
