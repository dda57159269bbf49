pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-cpp)
redco_library(spec USES redco_base PRIVATE PkgConfig::yaml)
