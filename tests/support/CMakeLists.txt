redco_library(test_support USES redco_base GTest::gmock)
