redco_test(plan USES redco_test_harness)

add_executable(price_layouts EXCLUDE_FROM_ALL price/main.cpp)
target_link_libraries(price_layouts PRIVATE redco_plan nlohmann_json::nlohmann_json)
