redco_library(models USES redco_ir nlohmann_json::nlohmann_json)
