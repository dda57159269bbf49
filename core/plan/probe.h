// What each kind of block costs in a given layout, read from the program that a folded step compiles to.
//
// Work on activations depends on no data ranks but those that share out experts, and work on weights does not depend on
// the rows. Probing the two apart takes a few hundred programs, where their combinations would take many thousands. The
// search prunes by these figures, so whatever is in doubt is left out of them.
#pragma once

#include <map>
#include <set>

#include "core/cost/cluster.h"
#include "core/plan/parallel.h"

namespace redco {

// The seconds for which some instructions keep each stream busy.
struct Busy {
  double compute = 0;
  double traffic = 0;
  double copies = 0;
  double interference = 0;   // what the computation loses if the traffic runs beside it
  double between_hosts = 0;  // the part of `traffic` that has a stream of its own
  double copies_back = 0;    // to the host, beside `copies` from it

  double serial() const { return compute + traffic + copies + copies_back; }
  Busy operator+(const Busy& other) const {
    return {compute + other.compute,
            traffic + other.traffic,
            copies + other.copies,
            interference + other.interference,
            between_hosts + other.between_hosts,
            copies_back + other.copies_back};
  }
  Busy operator*(double scale) const {
    return {compute * scale,      traffic * scale,       copies * scale,
            interference * scale, between_hosts * scale, copies_back * scale};
  }
};

struct ActivationSetting {
  int context = 1;
  int tensor = 1;
  int64_t rows = 1;  // on one device
  bool sequence = false;
  Recompute recompute = Recompute::none;
  int host_size = 1;  // see timed_host_size
  int expert = 1;

  auto operator<=>(const ActivationSetting&) const = default;
};

// For one micro-batch. A loss has its whole backward pass in `forward`, where it runs.
struct ActivationCost {
  Busy forward;
  Busy backward;  // without the weights' gradients
  Busy weight_gradients;
  // How long the first two take if the computation waits only for the traffic that it needs.
  double overlapped_forward_seconds = 0;
  double overlapped_backward_seconds = 0;

  int64_t saved_bytes = 0;     // for the backward pass
  int64_t deferred_bytes = 0;  // for the weights' gradients, if those run later
  int64_t working_bytes = 0;   // the most beyond what is saved
  int64_t output_bytes = 0;    // what it hands to the next block
};

struct WeightSetting {
  int data = 1;
  int context = 1;
  int tensor = 1;
  int zero = 0;
  Offload offload;
  int host_size = 1;
  int expert = 1;

  auto operator<=>(const WeightSetting&) const = default;
};

// The bytes of a block's weights, of their gradients and of their state, by how long they live.
struct WeightBytes {
  int64_t state = 0;
  int64_t copies = 0;          // cast or gathered once, and kept until the last backward pass
  int64_t forward_copies = 0;  // likewise, until the last forward pass
  int64_t accumulators = 0;    // from the first micro-batch's gradients to the last one's
  int64_t gradients = 0;       // from then until the update
  int64_t gathered = 0;        // for one pass of the block
  int64_t unreduced = 0;       // whole gradients that are reduced in each micro-batch
  int64_t passing = 0;         // the most that lives within one pass, with what is gathered
  int64_t update = 0;          // the most that lives within the update
  int64_t borrowed = 0;        // of a tied weight and its gradient, if the owner is on another stage
  int64_t host = 0;            // offloaded, on an average rank
};

struct WeightCost {
  // For each micro-batch.
  Busy forward;
  Busy backward;
  Busy gradients;  // their reduction, or their way to the host
  Busy reloads;    // an offloaded sum comes back for each micro-batch but the first
  // Once in a step.
  Busy opening;  // readies the weights
  Busy closing;  // completes the gradients
  Busy update;

  WeightBytes bytes;
};

struct WeightProbe {
  std::vector<WeightCost> blocks;
  int64_t reserved_bytes = 0;
  bool has_group_of_all = false;  // which among several stages needs a communicator of its own
};

// Remembers its answers.
class Prober {
 public:
  Prober(Graph folded, Cluster cluster) : folded_(std::move(folded)), cluster_(std::move(cluster)) {}

  const Graph& folded() const { return folded_; }
  const Cluster& cluster() const { return cluster_; }

  // Makes those that are missing, on all cores.
  void prepare(const std::set<ActivationSetting>& activations, const std::set<WeightSetting>& weights);

  const std::vector<ActivationCost>& activations(const ActivationSetting& setting);
  const WeightProbe& weights(const WeightSetting& setting);

 private:
  Graph folded_;
  Cluster cluster_;
  std::map<ActivationSetting, std::vector<ActivationCost>> activations_;
  std::map<WeightSetting, WeightProbe> weights_;
};

// For Strategy::host_size. The CPU has one thread for all its traffic.
int host_size_for_streams(const Mesh& mesh, const Cluster& cluster);

// The axes within a host, if reducing gradients in two levels is faster here than in one.
AxisSet choose_host_axes(const Mesh& mesh, const Cluster& cluster);

}  // namespace redco
