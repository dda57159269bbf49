find_package(OpenMP REQUIRED COMPONENTS CXX)
# oneDNN's own package file insists on OpenCL's headers, which only its GPU engine needs.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

# Highway includes each of the kernels' files again for every instruction set.
redco_library(cpu OWN_FLAGS ALONE "kernels/.*|highway_targets" USES redco_device PRIVATE OpenMP::OpenMP_CXX hwy::hwy ${DNNL_LIBRARY})
target_include_directories(redco_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
if(REDCO_PORTABLE)
  set_property(SOURCE highway_targets.cpp PROPERTY COMPILE_DEFINITIONS REDCO_PORTABLE)
endif()

# The kernels take vectors of a fixed size, with four floats or more: AVX-512, AVX2, and SSSE3 or NEON.
target_compile_definitions(redco_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(redco_cpu PRIVATE -mssse3)
  target_precompile_headers(redco_cpu PRIVATE <immintrin.h>)
endif()
target_precompile_headers(redco_cpu PRIVATE ${REDCO_COMMON_HEADERS})

# Checking the scope of every vector would keep a product's sums out of registers.
if(REDCO_SANITIZE MATCHES address)
  set_property(SOURCE kernels/product.cpp PROPERTY COMPILE_OPTIONS -O2 -fno-sanitize-address-use-after-scope)
  set_property(SOURCE kernels/product.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endif()
