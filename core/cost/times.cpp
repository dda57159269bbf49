#include "core/cost/times.h"

#include <algorithm>

#include "core/base/units.h"
#include "core/device/cuda_attention.h"
#include "core/device/cuda_memory.h"
#include "core/device/delta_steps.h"
#include "core/device/expert_steps.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/convolution.h"

namespace redco {
namespace {

// A GPU computes whole tiles, fills and drains a pipeline for each, and leaves about half of its last wave idle.
// The pipeline covers the wait for memory, in which tensor cores that are slower than an A100's miss less work.
double occupied_flops(const Cluster& cluster, const Product& product) {
  constexpr double kA100FlopsPerSecond = 312e12;
  constexpr int64_t kTile = 128;
  constexpr int64_t kIdleTiles = 60;
  const int64_t tiles = product.batches * ceil_div(product.m, kTile) * ceil_div(product.n, kTile) + kIdleTiles;
  const double fill = kTile * std::min(1.0, cluster.bf16_flops_per_second / kA100FlopsPerSecond);
  return 2.0 * static_cast<double>(tiles * kTile * kTile) * (static_cast<double>(product.k) + fill);
}

// Unfused, every score is computed whatever the mask, and is written and read by each kernel on its way.
KernelWork unfused(KernelWork work, const KernelCall& call) {
  const AttentionGeometry geometry = attention_geometry(call);
  const auto scores =
      static_cast<double>(geometry.batch * geometry.kv * geometry.group * geometry.queries * geometry.keys);
  const bool is_backward = call.op.is<AttentionGrad>();
  work.flops = (is_backward ? 8 : 4) * scores * static_cast<double>(geometry.head_dim);
  work.bytes += (is_backward ? 9 : 6) * scores * static_cast<double>(element_bytes(work.dtype));
  return work;
}

// From the H100 on, the instruction that all GPUs share reaches only a part of the tensor cores' rate.
double reach_of_own_kernels(const Target& target) {
  const int generation = target.compute_capability / 10;
  return generation == 9 ? 0.62 : (generation == 10 ? 0.3 : 1);
}

double gpu_seconds(const Cluster& cluster, const KernelCall& call, KernelWork work) {
  const GpuEfficiency& efficiency = cluster.efficiency;
  const double throttling = cluster.bf16_flops_per_second * efficiency.joules_per_flop / cluster.watts;
  const double peak = peak_flops_per_second(cluster, work.dtype) / (1 + throttling);
  const double bandwidth = cluster.memory_bytes_per_second * efficiency.memory;
  if (call.op.is<Contract>()) {
    return std::max(occupied_flops(cluster, product_of(call)) / (peak * efficiency.product), work.bytes / bandwidth);
  }
  if (call.op.is<Convolution>()) {
    constexpr double kShareOfProducts = 0.6;  // a guess
    return std::max(work.flops / (peak * efficiency.product * kShareOfProducts), work.bytes / bandwidth);
  }
  if (is_experts(call)) {
    constexpr double kShareOfLibrary = 0.85;
    return work.flops / (peak * efficiency.product * kShareOfLibrary * reach_of_own_kernels(cluster.target)) +
           work.bytes / bandwidth;
  }
  // Its warps spend most of their instructions on adding up across their lanes.
  if (is_delta_rule(call)) return work.flops / (0.2 * cluster.f32_flops_per_second) + work.bytes / bandwidth;
  if (!is_attention(call)) return work.bytes / bandwidth;
  const AttentionPath path = cuda_attention_choice(cluster.target, call).path;
  if (cluster.fuses_attention && path != AttentionPath::tiled) {
    const double slowdown = path == AttentionPath::flash ? flash_slowdown(cluster.target, call) : 1;
    const double passes = path == AttentionPath::ragged ? 1.4 : 1;  // its results are cleared first
    return slowdown * work.flops / (peak * efficiency.attention) + passes * work.bytes / bandwidth;
  }
  work = unfused(work, call);
  return work.flops / (peak * efficiency.product) + work.bytes / bandwidth;
}

Link as_reached(const Cluster& cluster, Link link, double efficiency) {
  if (cluster.target.backend == Backend::cuda && cluster.measured.empty()) link.bytes_per_second *= efficiency;
  return link;
}

Link near_link(const Cluster& cluster) { return as_reached(cluster, cluster.within_host, cluster.efficiency.link); }
Link far_link(const Cluster& cluster) { return as_reached(cluster, cluster.between_hosts, cluster.efficiency.network); }

}  // namespace

// They pad a head to whole slices, make the scores again for each slice, and take seven products in the backward pass
// where five would do.
double flash_slowdown(const Target& target, const KernelCall& call) {
  const int64_t head_dim = attention_geometry(call).head_dim;
  const int64_t width = flash_slice_width(head_dim);
  const auto slices = static_cast<double>(ceil_div(head_dim, width));
  const double products = call.op.is<Attention>() ? (slices + 1) / 2 : (4 * slices + 3) / 5;
  return products * slices * static_cast<double>(width) / static_cast<double>(head_dim) / reach_of_own_kernels(target);
}

KernelWork work_of(const KernelCall& call) {
  const Op& op = call.op;
  KernelWork work{op.name(), (call.inputs.empty() ? call.outputs : call.inputs)[0].dtype};
  const auto bytes_of = [](const TensorView& view) {
    return static_cast<double>(view.element_count() * element_bytes(view.dtype));
  };
  // Building a signature is dear, and most ops have no FLOPs to count.
  if (is_attention(call)) {
    const Attention shard = attention_geometry(call).op;
    work.flops = op.is<Attention>() ? shard.flops(call.signature()) : AttentionGrad{shard}.flops(call.signature());
  } else if (op.has_flops()) {
    work.flops = op.flops(call.signature());
  }
  if (op.has_bytes()) {
    OperandBytes operands{.accumulates = !call.outputs.empty() && call.outputs[0].accumulate};
    for (const TensorView& view : call.inputs) operands.inputs.push_back(bytes_of(view));
    for (const TensorView& view : call.outputs) operands.outputs.push_back(bytes_of(view));
    work.bytes = op.bytes(operands);
    return work;
  }
  for (const TensorView& view : call.inputs) work.bytes += (view.is_mutated ? 2 : 1) * bytes_of(view);
  for (const TensorView& view : call.outputs) work.bytes += (view.accumulate ? 2 : 1) * bytes_of(view);
  return work;
}

double kernel_seconds(const Cluster& cluster, const KernelCall& call) {
  KernelWork work = work_of(call);
  if (is_experts(call)) {
    const ExpertOverhead overhead = expert_overhead(call, cluster.target.backend);
    work.flops += overhead.flops;
    work.bytes += overhead.bytes;
  }
  if (!cluster.measured.empty()) {
    if (const auto rate = cluster.measured.find({std::string(work.op), work.dtype}); rate != cluster.measured.end()) {
      return cluster.launch_seconds + work.flops * rate->second.seconds_per_flop +
             work.bytes * rate->second.seconds_per_byte;
    }
  }
  if (cluster.target.backend == Backend::cuda) return cluster.launch_seconds + gpu_seconds(cluster, call, work);
  return cluster.launch_seconds + work.flops / peak_flops_per_second(cluster, work.dtype) +
         work.bytes / cluster.memory_bytes_per_second;
}

double collective_seconds(const Cluster& cluster, CollectiveKind kind, std::span<const int> members, int64_t bytes) {
  const auto size = static_cast<double>(members.size());
  const auto on_host = static_cast<double>(std::ranges::count_if(
      members, [&](int member) { return member / cluster.devices_per_host == members[0] / cluster.devices_per_host; }));
  const double phases = kind == CollectiveKind::all_reduce ? 2 : 1;
  const double piece_bytes = static_cast<double>(bytes) / size;
  const Link near = near_link(cluster);
  const Link far = far_link(cluster);
  if (cluster.target.backend == Backend::cpu) {
    // Every member sends each other its piece directly.
    return phases *
           ((on_host < size ? far : near).latency_seconds + piece_bytes * (on_host - 1) / near.bytes_per_second +
            piece_bytes * (size - on_host) / far.bytes_per_second);
  }
  // NCCL runs one ring through each member's share of the network, so those on a host add up their shares.
  double rate = on_host > 1 ? near.bytes_per_second : far.bytes_per_second;
  if (on_host < size) rate = std::min(rate, on_host * far.bytes_per_second);
  const double latency = (size - 1) * near.latency_seconds + (size / on_host - 1) * far.latency_seconds;
  return phases * (latency + piece_bytes * (size - 1) / rate);
}

Link link_between(const Cluster& cluster, int rank, int peer) {
  if (rank / cluster.devices_per_host != peer / cluster.devices_per_host) return far_link(cluster);
  Link link = near_link(cluster);
  if (cluster.target.backend == Backend::cuda) {
    // An estimate: NCCL takes 24 channels to fill an H100's links.
    constexpr double kChannelBytesPerSecond = 15e9;
    link.bytes_per_second =
        std::min(link.bytes_per_second, nccl_message_channels(cluster.target) * kChannelBytesPerSecond);
  }
  return link;
}

double transfer_seconds(const Link& link, int64_t bytes) {
  return link.latency_seconds + static_cast<double>(bytes) / link.bytes_per_second;
}

}  // namespace redco
