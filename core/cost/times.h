// How long a kernel or a collective takes on a cluster.
#pragma once

#include <span>

#include "core/cost/cluster.h"
#include "core/device/communicator.h"

namespace redco {

// What a kernel has to do, whatever runs it.
struct KernelWork {
  std::string_view op;
  DType dtype = DType::f32;
  double flops = 0;
  double bytes = 0;
};

KernelWork work_of(const KernelCall& call);

// The time of our fused attention kernels over that of cuDNN's, as an estimate.
double flash_slowdown(const Target& target, const KernelCall& call);

double kernel_seconds(const Cluster& cluster, const KernelCall& call);

// `bytes` is the size of the whole tensor.
double collective_seconds(const Cluster& cluster, CollectiveKind kind, std::span<const int> members, int64_t bytes);

// At the rate that it really reaches.
Link link_between(const Cluster& cluster, int rank, int peer);
double transfer_seconds(const Link& link, int64_t bytes);

}  // namespace redco
