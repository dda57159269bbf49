redco_library(ir USES redco_base)
