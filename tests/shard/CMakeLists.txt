redco_test(shard USES redco_test_harness)
