# libFuzzer targets, which only scripts/fuzz builds.

file(GLOB targets CONFIGURE_DEPENDS *_fuzz.cpp)
foreach(source ${targets})
  get_filename_component(target ${source} NAME_WE)
  add_executable(${target} EXCLUDE_FROM_ALL ${source} target.cpp)
  target_link_libraries(${target} PRIVATE redco_data redco_store redco_test_support)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()
