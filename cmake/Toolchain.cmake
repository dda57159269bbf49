# Language level, optimisation, warnings and ccache, for every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# The hot loops are vectorised by hand, so -O3 would only cost build time.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# A conda environment's compiler must take that environment's libraries before the system's.
cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_prefix)
cmake_path(GET compiler_prefix PARENT_PATH compiler_prefix)
if(IS_DIRECTORY ${compiler_prefix}/conda-meta)
  list(APPEND CMAKE_PREFIX_PATH ${compiler_prefix})
endif()

# Where scripts/setup puts the packages that the system lacks.
if(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(REDCO_CACHE $ENV{XDG_CACHE_HOME}/redco)
else()
  set(REDCO_CACHE $ENV{HOME}/.cache/redco)
endif()

if(REDCO_PORTABLE)
  # The runtime's names stay private, since the libraries that are loaded later bring the system's own.
  add_link_options(-static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL LINKER:--as-needed)
  # Before glibc 2.34 threads need this flag, and a precompiled header serves only the flags that it was made with.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-pthread>)
endif()

find_program(REDCO_CCACHE ccache)
if(REDCO_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let two checkouts share the cache. Without that sloppiness, ccache declines precompiled headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1
                                  CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
                                  ${REDCO_CCACHE})
endif()

# Designated initializers leave out the fields that keep their defaults.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
# g++ 12 reports overlaps and overflows inside std::string that are not there (GCC bug 105329).
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict;-Wno-stringop-overflow>")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # Later ones suspect every reference that a temporary returns, and every std::variant that is moved.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference;-Wno-maybe-uninitialized>")
endif()
# It takes the sources that a unit includes for headers, in which a type of an unnamed namespace would be a fault.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>")
# By default g++ collects its garbage once it has 256 MB, which most units pass. This lets it wait for 768 MB.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=393216>)
if(REDCO_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>)
endif()
if(REDCO_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${REDCO_SANITIZE};-fno-sanitize-recover=all;-g1>")
  # A sanitizer calls dlopen in the program's stead, and so sees its search path only in the older form.
  add_link_options(-fsanitize=${REDCO_SANITIZE} LINKER:--disable-new-dtags)
endif()
