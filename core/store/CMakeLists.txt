find_package(CURL REQUIRED)
redco_library(store USES redco_base PRIVATE CURL::libcurl nlohmann_json::nlohmann_json)
