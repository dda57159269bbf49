pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
redco_library(base USES fmt::fmt Threads::Threads PRIVATE PkgConfig::xxhash)
