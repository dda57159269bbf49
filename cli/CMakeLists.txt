find_package(CLI11 REQUIRED)
add_library(redco_command_line STATIC command_line.cpp)
target_link_libraries(redco_command_line PUBLIC redco_spec PRIVATE CLI11::CLI11)
# It runs once, and optimising CLI11 would double its compile time.
target_compile_options(redco_command_line PRIVATE -O0)

set(back_ends "cpu, mpi")
if(REDCO_HAS_CUDA)
  list(JOIN REDCO_CUDA_ARCHITECTURES " sm_" architectures)
  string(APPEND back_ends ", cuda ${REDCO_CUDA_VERSION} (sm_${architectures}), nccl")
endif()
set(version_source ${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
add_custom_target(
  redco_version
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${version_source} -DVERSION=${PROJECT_VERSION}
          -DBACK_ENDS=${back_ends}
          -P ${PROJECT_SOURCE_DIR}/cmake/WriteVersion.cmake
  BYPRODUCTS ${version_source}
  COMMENT "Looking up the commit"
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS *.cpp commands/*.cpp output/*.cpp)
list(FILTER sources EXCLUDE REGEX "/command_line\\.cpp$")
redco_units(units ${sources})
add_executable(redco ${units} ${version_source})
target_link_libraries(redco PRIVATE redco_app redco_command_line)
redco_common_flags(redco)
set_target_properties(redco PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_subdirectory(reference)
add_dependencies(redco redco_version redco_reference)
