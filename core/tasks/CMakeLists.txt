pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
redco_library(tasks USES redco_data redco_models redco_import PRIVATE PkgConfig::utf8proc)
