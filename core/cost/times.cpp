#include "core/cost/times.h"

#include <algorithm>

namespace redco {

double kernel_seconds(const Cluster& cluster, const KernelCall& call) {
  int64_t bytes = 0;
  for (const TensorView& view : call.inputs) bytes += view.element_count() * element_bytes(view.dtype);
  for (const TensorView& view : call.outputs) {
    bytes += view.element_count() * element_bytes(view.dtype) * (view.accumulate ? 2 : 1);
  }
  const bool is_narrow = !call.inputs.empty() && call.inputs[0].dtype == DType::bf16;
  const double rate = is_narrow ? cluster.bf16_flops_per_second : cluster.f32_flops_per_second;
  return cluster.launch_seconds + flops_of(to_op(call.op), call.signature()) / rate +
         static_cast<double>(bytes) / cluster.memory_bytes_per_second;
}

double collective_seconds(const Cluster& cluster, CollectiveKind kind, std::span<const int> members, int64_t bytes) {
  const Link& link = link_between(cluster, members.front(), members.back());
  const auto size = static_cast<int64_t>(members.size());
  const auto ring_steps = static_cast<double>((kind == CollectiveKind::all_reduce ? 2 : 1) * (size - 1));
  return ring_steps * transfer_seconds(link, bytes / size);
}

const Link& link_between(const Cluster& cluster, int rank, int peer) {
  return rank / cluster.devices_per_host == peer / cluster.devices_per_host ? cluster.within_host : cluster.between_hosts;
}

double transfer_seconds(const Link& link, int64_t bytes) {
  return link.latency_seconds + static_cast<double>(bytes) / link.bytes_per_second;
}

}  // namespace redco
