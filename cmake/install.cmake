# What `cmake --install` and CPack deliver.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS sprat-cli)
install(TARGETS sprat sprat-rt EXPORT sprat INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/sprat TYPE INCLUDE)
install(FILES packaging/sprat.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
install(FILES packaging/sprat.bash RENAME sprat DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
install(FILES LICENSE RENAME copyright TYPE DOC)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/sprat")
install(EXPORT sprat NAMESPACE sprat:: FILE sprat-config.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(sprat-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/sprat-config-version.cmake" DESTINATION "${package_folder}")

# The pkg-config files find the rest from their own place, so the prefix may be chosen when installing.
file(RELATIVE_PATH pkgconfig_to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
foreach(library sprat sprat-rt)
  configure_file(packaging/sprat.pc.in ${library}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${library}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endforeach()

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The sprat project" CACHE STRING "The Debian package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION "Compiles an ONNX model to one file of fused kernels, and runs it on a CPU or a GPU.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gcc | clang, libc6-dev, libcurl4, ca-certificates")
include(CPack)
