// All the memory that a rank needs for a program.
#pragma once

#include "core/cost/cluster.h"
#include "core/schedule/compile.h"

namespace redco {

// What loading and saving hold of a state at a time.
constexpr int64_t kStateStagingBytes = 2 << 20;

// Reading or drawing weights takes far longer than to upload them.
constexpr int kGpuLoadingThreads = 8;

struct Footprint {
  std::array<int64_t, kUseCount> bytes_by_use{};
  int64_t reserved_bytes = 0;  // on the device, for the process and its libraries
  int64_t host_bytes = 0;      // of a GPU's host

  void add_host_bytes(int64_t bytes, const Cluster& cluster);
  int64_t peak_bytes() const;
  int64_t bytes(Use use) const { return bytes_by_use[static_cast<size_t>(use)]; }
};

Footprint footprint_of(const CompiledStep& step, const Program& program, const Cluster& cluster);

// The same for the linked programs of a step and of the later graphs of its workload.
Footprint footprint_of(const CompiledStep& step, std::span<const CompiledStep> later, std::span<const Program> programs,
                       const Cluster& cluster);

// The most that one more program like the step's adds on a CPU rank, outside the arena.
int64_t bytes_of_another_step(const CompiledStep& step, const Cluster& cluster);

// The ranks that a rank's programs send to or receive from.
std::vector<int> peers_of(std::span<const Program> programs);

// What a rank with these linked programs holds on its GPU outside the arena.
int64_t gpu_reserved_bytes(std::span<const Program> programs, const Target& gpu, int devices, int gpus_in_host);

// For each rank, the lowest one with the same stage and the same sizes of shards, in the step and the later graphs.
// Their programs differ only in peers and origins, so one is compiled for all.
std::vector<int> find_like_ranks(const CompiledStep& step, std::span<const CompiledStep> later = {});

}  // namespace redco
