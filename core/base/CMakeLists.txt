pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(archive REQUIRED IMPORTED_TARGET libarchive)
redco_library(base ALONE "json|release" USES fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
              PRIVATE PkgConfig::xxhash PkgConfig::archive)
set_property(SOURCE release.cpp PROPERTY COMPILE_DEFINITIONS REDCO_VERSION="${PROJECT_VERSION}")
