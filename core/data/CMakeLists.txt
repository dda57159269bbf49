pkg_check_modules(compression REQUIRED IMPORTED_TARGET zlib libzstd)
pkg_check_modules(images REQUIRED IMPORTED_TARGET libpng libjpeg)
redco_library(data EXCEPT parquet_module USES redco_text redco_store
              PRIVATE PkgConfig::compression PkgConfig::images ${CMAKE_DL_LIBS})

add_library(redco_parquet MODULE readers/parquet_module.cpp)
target_include_directories(redco_parquet PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(redco_parquet PRIVATE redco_arrow)
set_target_properties(redco_parquet PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${REDCO_MODULE_FOLDER} CXX_VISIBILITY_PRESET hidden)
add_dependencies(redco_data redco_parquet)
