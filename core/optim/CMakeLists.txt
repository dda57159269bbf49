redco_library(optim USES redco_spec redco_models)
