pkg_check_modules(compression REQUIRED IMPORTED_TARGET zlib libzstd)
pkg_check_modules(images REQUIRED IMPORTED_TARGET libpng libjpeg)
redco_library(data USES redco_text redco_store PRIVATE PkgConfig::compression PkgConfig::images)

# Arrow is optional. Parquet_ROOT may name the folder that it is installed in.
find_package(Parquet CONFIG QUIET)
set(REDCO_HAS_PARQUET ${Parquet_FOUND} PARENT_SCOPE)
if(Parquet_FOUND)
  target_link_libraries(redco_data PRIVATE Parquet::parquet_shared)
  # conda's Arrow needs the newer libstdc++ and OpenSSL beside it, which the loader finds and the linker does not.
  target_link_options(redco_data INTERFACE LINKER:--allow-shlib-undefined)
  target_compile_definitions(redco_data PRIVATE REDCO_HAS_ARROW)
elseif(Parquet_ROOT)
  message(FATAL_ERROR "Found no usable Parquet library in ${Parquet_ROOT}")
endif()
