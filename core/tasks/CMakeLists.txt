redco_library(tasks USES redco_data redco_models)
