# cuDNN plans without a GPU, but not without a driver. This one has every function that cuda.h names, and no GPUs.
file(READ ${REDCO_CUDA_INCLUDE}/cuda.h header)
string(REGEX MATCHALL "cu[A-Z][A-Za-z0-9_]+" functions "${header}")
list(REMOVE_DUPLICATES functions)
list(REMOVE_ITEM functions cuInit cuDeviceGetCount)
list(TRANSFORM functions REPLACE "(.+)" "int \\1(void) { return 100; }\n")  # CUDA_ERROR_NO_DEVICE
string(REPLACE "\n;" "\n" functions "${functions}")
file(CONFIGURE OUTPUT empty_driver.c CONTENT [[
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int* count) { return *count = 0; }
${functions}]])
add_library(redco_empty_driver SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty_driver.c)
# In a folder of its own, where the loader finds it only when told to.
set_target_properties(redco_empty_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY empty_driver)
target_compile_options(redco_empty_driver PRIVATE -O0)

add_executable(cuda_card_test on_cards.cpp libraries_test.cpp)
target_link_libraries(cuda_card_test PRIVATE redco_cuda_tests redco_cudart GTest::gmock_main)
redco_test_code(cuda_card_test)
target_compile_definitions(cuda_card_test PRIVATE REDCO_EMPTY_DRIVER="$<TARGET_SONAME_FILE:redco_empty_driver>")
add_dependencies(cuda_card_test redco_empty_driver)

add_test(NAME cuda_libraries COMMAND cuda_card_test --gtest_filter=Real*)
add_test(NAME cuda_card COMMAND cuda_card_test --gtest_filter=-Real*)
add_test(NAME cuda_bundle COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/bundle_test.sh ${PROJECT_BINARY_DIR})
set_tests_properties(cuda_libraries cuda_card cuda_bundle PROPERTIES LABELS cuda)
redco_time_limit(600 cuda_libraries cuda_card cuda_bundle)
set_tests_properties(cuda_libraries PROPERTIES
                     ENVIRONMENT LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/leaks.txt:malloc_context_size=30)
set_tests_properties(cuda_card PROPERTIES SKIP_REGULAR_EXPRESSION "this test needs a GPU"
                                          ENVIRONMENT XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache)
