redco_library(models USES redco_ir redco_spec nlohmann_json::nlohmann_json)
