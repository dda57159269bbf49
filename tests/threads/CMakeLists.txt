add_subdirectory(contract)
redco_test(threads USES redco_threads redco_test_contract)
