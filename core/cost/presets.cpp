// Common GPUs, each in the kind of host that it usually comes in. Rates are dense, with fp32 sums.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/units.h"
#include "core/cost/cluster.h"

namespace redco {
namespace {

constexpr double kInterference = 0.15;  // NCCL's kernels take some of the multiprocessors

struct Preset {
  std::string_view name;
  std::string_view driver_name;  // a part of it
  int compute_capability;
  double memory_gib;  // what the driver reports, a little under the name's figure
  double bf16_teraflops, f32_teraflops, memory_gigabytes_per_second, watts;
  double peer_gigabytes_per_second, pcie_gigabytes_per_second;
  int gpus_per_node;
  double network_gbps, host_memory_gib;
};

// Desktop cards have no path from peer to peer, so their traffic crosses PCIe twice.
// clang-format off
constexpr std::array<Preset, 9> kPresets{{
    // name       driver       cc  memory   bf16    f32 memory watts  peer  PCIe  GPUs network  host
    {"b200",      "B200",     100, 178.3,  2250,   75,   7700, 1000,  900,  64,   8,   3200,  2048},
    {"h100-80gb", "H100",      90,  79.2,   989,   67,   3350,  700,  450,  64,   8,   3200,  2048},
    {"h200",      "H200",      90, 139.8,   989,   67,   4800,  700,  450,  64,   8,   3200,  2048},
    {"a100-40gb", "A100-SXM4-40", 80, 39.4, 312, 19.5,   1555,  400,  300,  32,   8,    800,  1024},
    {"a100-80gb", "A100",      80,  79.2,   312, 19.5,   2039,  400,  300,  32,   8,   1600,  1024},
    {"rtx4090",   "RTX 4090",  89,  23.5, 165.2, 82.6,   1008,  450,   16,  32,   4,     10,   256},
    {"l40s",      "L40S",      89,  44.4,   362, 91.6,    864,  350,   32,  32,   8,    200,  1024},
    {"rtx3090",   "RTX 3090",  86,  23.6,    71, 35.6,    936,  350,   16,  32,   4,     10,   128},
    {"rtx5090",   "RTX 5090", 120,  31.3, 209.5, 104.8,  1792,  575,   32,  64,   4,     10,   256},
}};
// clang-format on

Cluster cluster_of(const Preset& preset) {
  Cluster cluster{.device_name = std::string(preset.name),
                  .target = {.backend = Backend::cuda, .compute_capability = preset.compute_capability},
                  .devices_per_host = preset.gpus_per_node,
                  .device_memory_bytes = std::llround(preset.memory_gib * kGiB),
                  .host_memory_bytes = std::llround(preset.host_memory_gib * kGiB),
                  .f32_flops_per_second = preset.f32_teraflops * 1e12,
                  .bf16_flops_per_second = preset.bf16_teraflops * 1e12,
                  .memory_bytes_per_second = preset.memory_gigabytes_per_second * 1e9,
                  .watts = preset.watts,
                  .launch_seconds = 3e-6,
                  .within_host = {1e-6, preset.peer_gigabytes_per_second * 1e9, kInterference},
                  .between_hosts = {4e-6, 0, kInterference},
                  .to_host_memory = {5e-6, preset.pcie_gigabytes_per_second * 1e9}};
  set_network(cluster, preset.network_gbps);
  return cluster;
}

}  // namespace

std::optional<Cluster> preset_cluster(std::string_view name) {
  const auto preset = std::ranges::find(kPresets, name, &Preset::name);
  return preset == kPresets.end() ? std::nullopt : std::optional(cluster_of(*preset));
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const Preset& preset : kPresets) names.emplace_back(preset.name);
  std::ranges::sort(names);
  return names;
}

Cluster cluster_like(std::string_view driver_name, int compute_capability) {
  const Preset nearest = std::ranges::min(kPresets, {}, [&](const Preset& preset) {
    const bool is_named = driver_name.find(preset.driver_name) != std::string_view::npos;
    return is_named ? -1 : std::abs(preset.compute_capability - compute_capability);
  });
  Cluster cluster = cluster_of(nearest);
  cluster.device_name = driver_name;
  cluster.target.compute_capability = compute_capability;
  return cluster;
}

void set_network(Cluster& cluster, double host_gigabits_per_second) {
  cluster.between_hosts.bytes_per_second = host_gigabits_per_second * 1e9 / 8 / cluster.devices_per_host;
}

}  // namespace redco
