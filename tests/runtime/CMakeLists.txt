redco_test(runtime USES redco_test_harness)
