redco_library(shard USES redco_spec redco_ir)
