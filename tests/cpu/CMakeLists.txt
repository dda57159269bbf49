find_package(hwy REQUIRED)

redco_test(cpu USES redco_cpu hwy::hwy)
add_test(NAME cpu_without_native_bf16 COMMAND cpu_test --gtest_filter=CpuProducts.MayBe*)
set_tests_properties(cpu_without_native_bf16 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)

add_executable(cpu_benchmark EXCLUDE_FROM_ALL benchmark/main.cpp)
target_link_libraries(cpu_benchmark PRIVATE redco_cpu hwy::hwy)
