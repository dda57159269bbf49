redco_library(runtime USES redco_plan redco_store PRIVATE nlohmann_json::nlohmann_json)
