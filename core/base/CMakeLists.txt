pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(archive REQUIRED IMPORTED_TARGET libarchive)
# The shared library brings in libxml2 and ICU, 35 MB that reading a zip archive never touches.
find_library(archive_alone libarchive.a HINTS ${archive_LIBDIR} NO_DEFAULT_PATH)
if(archive_alone)
  set_property(TARGET PkgConfig::archive PROPERTY INTERFACE_LINK_LIBRARIES ${archive_alone} nettle lzma zstd bz2 z)
endif()
redco_library(base ALONE "json|release" USES fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
              PRIVATE PkgConfig::xxhash PkgConfig::archive)
set_property(SOURCE release.cpp PROPERTY COMPILE_DEFINITIONS REDCO_VERSION="${PROJECT_VERSION}")
