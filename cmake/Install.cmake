# `cmake --install`, and `cpack` for a .deb.
#
# Nothing installed names its own prefix, so the prefix can be moved. The program names the folders of the libraries,
# and the mpirun, that it was built with, so those stay where they are.

include(GNUInstallDirs)
set_target_properties(redco PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/redco" INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(redco_parquet PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS redco)
install(TARGETS redco_parquet DESTINATION lib/redco)
install(FILES ${REDCO_ARROW_LIBRARIES} DESTINATION lib/redco)
install(DIRECTORY ${PROJECT_BINARY_DIR}/share/man/ TYPE MAN)
foreach(folder bash-completion zsh redco)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/share/${folder} TYPE DATA)
endforeach()
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs configs TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The redco maintainers" CACHE STRING "The .deb's Maintainer: a name and an <address>")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/DebianLayout.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "redco reads a short job, works out how to shard the model, starts the ranks\nand trains, on CPUs or NVIDIA GPUs. It needs no Python.")
# dpkg-shlibdeps finds the libraries. It cannot see mpirun, or what downloads from the hub need.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "openmpi-bin, ca-certificates")
include(CPack)
