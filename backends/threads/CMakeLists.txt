redco_library(threads USES redco_device)
