// How long a kernel or a collective takes on a cluster.
#pragma once

#include <span>

#include "core/cost/cluster.h"
#include "core/device/communicator.h"

namespace redco {

double kernel_seconds(const Cluster& cluster, const KernelCall& call);

// `bytes` is the size of the whole tensor.
double collective_seconds(const Cluster& cluster, CollectiveKind kind, std::span<const int> members, int64_t bytes);

const Link& link_between(const Cluster& cluster, int rank, int peer);
double transfer_seconds(const Link& link, int64_t bytes);

}  // namespace redco
