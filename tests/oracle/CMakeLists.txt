# Tests whose right answers come from Python libraries, and the small programs that they drive.

file(GLOB tools CONFIGURE_DEPENDS *_tool.cpp)
foreach(source ${tools})
  get_filename_component(tool ${source} NAME_WE)
  add_executable(${tool} ${source})
  target_link_libraries(${tool} PRIVATE redco_tasks redco_store redco_test_support)
  redco_test_code(${tool})
  set_target_properties(${tool} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

file(GLOB suites CONFIGURE_DEPENDS test_*.py)
foreach(suite ${suites})
  get_filename_component(name ${suite} NAME_WE)
  string(REGEX REPLACE "^test_" "oracle_" name ${name})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${suite} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS oracle ENVIRONMENT REDCO_BUILD=${PROJECT_BINARY_DIR} SKIP_RETURN_CODE 77)
  redco_time_limit(1200 ${name})
endforeach()
