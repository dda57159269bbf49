redco_library(runtime USES redco_plan redco_store)
