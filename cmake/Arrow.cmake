# Defines redco_arrow from the headers and libraries of Apache's pyarrow wheel, which scripts/setup unpacks. They are
# installed with redco, in REDCO_ARROW_LIBRARIES.

file(GLOB in_conda ${compiler_prefix}/lib/python3*/site-packages/pyarrow)
find_path(REDCO_ARROW include/parquet/arrow/reader.h HINTS ${REDCO_CACHE}/arrow/pyarrow ${in_conda} NO_DEFAULT_PATH
          DOC "The folder of an installed pyarrow")
if(NOT REDCO_ARROW)
  message(FATAL_ERROR "Apache Arrow was not found. Run scripts/setup, or give pyarrow's folder as -DREDCO_ARROW=FOLDER.")
endif()
file(GLOB REDCO_ARROW_LIBRARIES CONFIGURE_DEPENDS ${REDCO_ARROW}/libparquet.so.* ${REDCO_ARROW}/libarrow.so.*)
add_library(redco_arrow INTERFACE)
target_include_directories(redco_arrow SYSTEM INTERFACE ${REDCO_ARROW}/include)
target_link_libraries(redco_arrow INTERFACE ${REDCO_ARROW_LIBRARIES})

# Every program of the build looks here for the module that reads Parquet.
set(REDCO_MODULE_FOLDER ${PROJECT_BINARY_DIR}/lib)
list(APPEND CMAKE_BUILD_RPATH ${REDCO_MODULE_FOLDER})
