cmake_minimum_required(VERSION 3.22)
project(redco VERSION 0.1.0 DESCRIPTION "Shards a Hugging Face model over your devices, and trains it" LANGUAGES C CXX)

option(REDCO_TESTS "Build the tests" ON)
option(REDCO_WERROR "Treat compiler warnings as errors" OFF)
option(REDCO_PORTABLE "Link the C++ runtime statically, as scripts/package does" OFF)
set(REDCO_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/Toolchain.cmake)
include(cmake/Targets.cmake)
include(cmake/Arrow.cmake)
include(cmake/Cuda.cmake)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# A folder may use only those before it.
foreach(folder base spec ir device text hub store data models import tasks optim workload cost shard schedule
               plan job runtime run train)
  add_subdirectory(core/${folder})
endforeach()
add_subdirectory(backends)
add_subdirectory(app)
add_subdirectory(cli)
add_subdirectory(benchmarks)
include(cmake/Install.cmake)

if(REDCO_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
