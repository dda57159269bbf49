redco_library(test_contract USES redco_device)
