# One library, or one test program, from the sources of the current folder.

# Precompiled. g++ repeats a header's template instantiations in every unit that loads it, so nlohmann/json.hpp, which has
# a second's worth, is not among them.
set(REDCO_COMMON_HEADERS <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map> <memory> <mutex> <numeric>
                         <optional> <set> <span> <sstream> <string> <thread> <variant> <vector> <fmt/ranges.h>)

# These loop over bytes, tokens or floats, as the CPU's kernels do. All else gets -O1, which compiles in two thirds of the
# time. No lower level will do: the linker keeps one copy of each template's instance, and hot code may get that one.
set(REDCO_HOT_TARGETS redco_base redco_text redco_processes)

# redco_common_flags(TARGET) gives a target its level of optimisation, and the common headers as precompiled for that
# level, by the first target that has it.
function(redco_common_flags target)
  set(maker redco_base)
  if(NOT target IN_LIST REDCO_HOT_TARGETS)
    set(maker redco_spec)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  if(target STREQUAL maker)
    target_precompile_headers(${target} PRIVATE ${REDCO_COMMON_HEADERS})
  else()
    target_precompile_headers(${target} REUSE_FROM ${maker})
  endif()
endfunction()

# redco_units(RESULT source...) joins the sources of each folder into one unit, since most of a source's compile time goes
# on headers and templates that its neighbours use too. So within a folder, a name stands for one thing, even in an
# unnamed namespace. CMake's own UNITY_BUILD writes absolute paths, with which two checkouts could not share a ccache.
function(redco_units result)
  set(folders "")
  foreach(source ${ARGN})
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    cmake_path(GET source PARENT_PATH folder)
    list(APPEND folders ${folder})
    string(APPEND text_of_${folder} "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
  endforeach()
  list(REMOVE_DUPLICATES folders)
  set(units "")
  foreach(folder ${folders})
    list(APPEND units ${PROJECT_BINARY_DIR}/units/${folder}.cpp)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/units/${folder}.cpp CONTENT "${text_of_${folder}}")
  endforeach()
  set(${result} ${units} PARENT_SCOPE)
endfunction()

# redco_library(NAME [OWN_FLAGS] [ALONE regex] [EXCEPT regex] [USES target...] [PRIVATE target...]) defines redco_NAME.
# Sources that match ALONE are units of their own. A precompiled header serves only the compiler flags that it was made
# with, so a library with OWN_FLAGS does without the common one.
function(redco_library name)
  cmake_parse_arguments(ARG "OWN_FLAGS" "ALONE;EXCEPT" "USES;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(ARG_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "/(${ARG_EXCEPT})\\.cpp$")
  endif()
  set(alone ${sources})
  list(FILTER alone INCLUDE REGEX "/(${ARG_ALONE})\\.cpp$")
  list(REMOVE_ITEM sources ${alone})
  redco_units(units ${sources})
  add_library(redco_${name} STATIC ${units} ${alone})
  target_include_directories(redco_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(redco_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_PRIVATE})
  if(NOT ARG_OWN_FLAGS)
    redco_common_flags(redco_${name})
  endif()
endfunction()

# Test code spends far longer being compiled than being run.
function(redco_test_code target)
  target_compile_options(${target} PRIVATE -O0)
  target_precompile_headers(${target} REUSE_FROM redco_test_support)
endfunction()

# redco_time_limit(SECONDS TEST...) stops a test that hangs. The sanitizers slow a test several times over.
function(redco_time_limit seconds)
  if(REDCO_SANITIZE)
    math(EXPR seconds "6 * ${seconds}")
  endif()
  set_tests_properties(${ARGN} PROPERTIES TIMEOUT ${seconds})
endfunction()

# redco_test(NAME [USES target...] [LABELS label...]) defines NAME_test, and a ctest test called NAME.
function(redco_test name)
  cmake_parse_arguments(ARG "" "" "USES;LABELS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  redco_units(units ${sources})
  add_executable(${name}_test ${units})
  target_link_libraries(${name}_test PRIVATE ${ARG_USES} redco_test_support GTest::gmock_main)
  redco_test_code(${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS "${ARG_LABELS}")
  redco_time_limit(600 ${name})
endfunction()
