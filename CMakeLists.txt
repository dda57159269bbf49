cmake_minimum_required(VERSION 3.22)
project(redco VERSION 0.1.0 LANGUAGES C CXX)

option(REDCO_TESTS "Build the tests" ON)
option(REDCO_WERROR "Treat compiler warnings as errors" OFF)
set(REDCO_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/Toolchain.cmake)
include(cmake/Targets.cmake)
include(cmake/Cuda.cmake)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# A folder may use only those before it.
foreach(folder base spec ir device store data models tasks optim cost shard schedule plan runtime)
  add_subdirectory(core/${folder})
endforeach()
add_subdirectory(backends)
add_subdirectory(cli)

if(REDCO_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
