redco_library(device USES redco_ir)
