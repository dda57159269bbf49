redco_library(cost USES redco_device redco_spec)
