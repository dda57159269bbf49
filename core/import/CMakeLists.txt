redco_library(import USES redco_models redco_data redco_device redco_store)
