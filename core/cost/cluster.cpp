#include "core/cost/cluster.h"

#include <fmt/format.h>

#include "core/base/text.h"

namespace redco {

// scripts/checks/published.py fits all but `memory`, which other programs' unfused kernels would drag down.
GpuEfficiency usual_gpu_efficiency() {
  return {.joules_per_flop = 0.35e-12, .product = 0.93, .attention = 0.53, .memory = 0.8, .link = 0.9, .network = 0.95};
}

double peak_flops_per_second(const Cluster& cluster, DType dtype) {
  return dtype == DType::bf16 ? cluster.bf16_flops_per_second : cluster.f32_flops_per_second;
}

Cluster cpu_cluster(int ranks, int threads, int64_t memory_bytes) {
  return {.device_name = fmt::format("CPU rank of {}", counted(threads, "thread")),
          .target = {.backend = Backend::cpu, .threads = threads},
          .devices_per_host = ranks,
          .device_memory_bytes = memory_bytes / ranks,
          .host_memory_bytes = memory_bytes,
          .f32_flops_per_second = 100e9 * threads,
          .bf16_flops_per_second = 100e9 * threads,
          .memory_bytes_per_second = 15e9 * threads,
          .launch_seconds = 2e-6,
          .within_host = {5e-6, 5e9, 1},
          .between_hosts = {50e-6, 1e9, 0.3},
          .to_host_memory = {0, 10e9}};
}

}  // namespace redco
