pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
redco_library(tasks USES redco_data redco_models PRIVATE PkgConfig::utf8proc)
