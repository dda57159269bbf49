pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(archive REQUIRED IMPORTED_TARGET libarchive)
# The shared library brings in libxml2 and ICU, 35 MB that reading a zip archive never touches.
find_library(archive_alone libarchive.a HINTS ${archive_LIBDIR} NO_DEFAULT_PATH)
if(archive_alone)
  list(FILTER archive_STATIC_LIBRARIES INCLUDE REGEX "^(nettle|crypto|lzma|zstd|bz2|z|iconv)$")
  set_property(TARGET PkgConfig::archive PROPERTY INTERFACE_LINK_LIBRARIES ${archive_alone} ${archive_STATIC_LIBRARIES})
endif()
# conda-forge's iconv.h hides the C library's.
find_library(gnu_iconv iconv)
redco_library(base ALONE "json|release" USES fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
              PRIVATE PkgConfig::xxhash PkgConfig::archive $<$<BOOL:${gnu_iconv}>:${gnu_iconv}>)
set_property(SOURCE release.cpp PROPERTY COMPILE_DEFINITIONS REDCO_VERSION="${PROJECT_VERSION}")
