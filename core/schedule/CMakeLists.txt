redco_library(schedule USES redco_device redco_shard)
