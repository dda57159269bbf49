redco_test(checkpoint USES redco_runtime redco_threads)
