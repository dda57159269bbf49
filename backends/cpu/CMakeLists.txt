redco_library(cpu USES redco_device)
