#include "core/cost/times.h"

#include <algorithm>

namespace redco {

double kernel_seconds(const Cluster& cluster, const KernelCall& call) {
  int64_t bytes = 0;
  for (const TensorView& view : call.inputs) bytes += view.element_count() * element_bytes(view.dtype);
  for (const TensorView& view : call.outputs) {
    bytes += view.element_count() * element_bytes(view.dtype) * (view.accumulate ? 2 : 1);
  }
  const double rate = peak_flops_per_second(cluster, call.inputs.empty() ? DType::f32 : call.inputs[0].dtype);
  return cluster.launch_seconds + flops_of(to_op(call.op), call.signature()) / rate +
         static_cast<double>(bytes) / cluster.memory_bytes_per_second;
}

double collective_seconds(const Cluster& cluster, CollectiveKind kind, std::span<const int> members, int64_t bytes) {
  const auto size = static_cast<double>(members.size());
  const auto on_host = static_cast<double>(std::ranges::count_if(
      members, [&](int member) { return member / cluster.devices_per_host == members[0] / cluster.devices_per_host; }));
  const double phases = kind == CollectiveKind::all_reduce ? 2 : 1;
  const double piece_bytes = static_cast<double>(bytes) / size;
  const Link& near = cluster.within_host;
  const Link& far = cluster.between_hosts;
  if (cluster.target.backend == Backend::cpu) {
    // Every member sends each other its piece directly.
    return phases * ((on_host < size ? far : near).latency_seconds + piece_bytes * (on_host - 1) / near.bytes_per_second +
                     piece_bytes * (size - on_host) / far.bytes_per_second);
  }
  // NCCL runs one ring through each member's share of the network, so those on a host add up their shares.
  double rate = on_host > 1 ? near.bytes_per_second : far.bytes_per_second;
  if (on_host < size) rate = std::min(rate, on_host * far.bytes_per_second);
  const double latency = (size - 1) * near.latency_seconds + (size / on_host - 1) * far.latency_seconds;
  return phases * (latency + piece_bytes * (size - 1) / rate);
}

const Link& link_between(const Cluster& cluster, int rank, int peer) {
  return rank / cluster.devices_per_host == peer / cluster.devices_per_host ? cluster.within_host : cluster.between_hosts;
}

double transfer_seconds(const Link& link, int64_t bytes) {
  return link.latency_seconds + static_cast<double>(bytes) / link.bytes_per_second;
}

}  // namespace redco
