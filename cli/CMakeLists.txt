add_subdirectory(launch)

find_package(CLI11 REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(redco ${sources})
target_link_libraries(redco PRIVATE redco_runtime redco_launch redco_cpu redco_threads redco_mpi redco_nccl CLI11::CLI11)
target_compile_definitions(redco PRIVATE REDCO_VERSION="${PROJECT_VERSION}")
set_target_properties(redco PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# It runs once, and optimising CLI11 would double its compile time.
set_property(SOURCE main.cpp PROPERTY COMPILE_OPTIONS -O0)
