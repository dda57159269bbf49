# Tests that run the whole program, and stop, kill, damage and move its runs.

add_test(NAME faults COMMAND ${PROJECT_SOURCE_DIR}/tests/oracle/run ${CMAKE_CURRENT_SOURCE_DIR}
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
# Alone, since they give a process only so long to answer.
set_tests_properties(faults PROPERTIES RUN_SERIAL ON ENVIRONMENT "REDCO_BUILD=${PROJECT_BINARY_DIR}" SKIP_RETURN_CODE 77)
redco_time_limit(900 faults)
