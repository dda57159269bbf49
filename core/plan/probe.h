// What each kind of block costs in a given layout, read from the program that a folded step compiles to.
//
// Work on activations does not depend on how many data ranks there are, and work on weights does not depend on the
// rows. Probing the two apart takes a few hundred programs, where their combinations would take many thousands.
#pragma once

#include <map>
#include <set>

#include "core/cost/cluster.h"
#include "core/plan/parallel.h"

namespace redco {

struct ActivationSetting {
  int context = 1;
  int tensor = 1;
  int64_t rows = 1;  // on one device
  bool sequence = false;
  Recompute recompute = Recompute::none;

  auto operator<=>(const ActivationSetting&) const = default;
};

// For one micro-batch, forward and backward.
struct ActivationCost {
  double compute_seconds = 0;
  double traffic_seconds = 0;
  int64_t saved_bytes = 0;    // for the backward pass
  int64_t working_bytes = 0;  // the most beyond those
  int64_t output_bytes = 0;   // what it hands to the next block
};

struct WeightSetting {
  int data = 1;
  int context = 1;
  int tensor = 1;
  int zero = 0;
  bool offload = false;

  auto operator<=>(const WeightSetting&) const = default;
};

struct WeightCost {
  double turn_compute_seconds = 0;  // these two are for each micro-batch
  double turn_traffic_seconds = 0;
  double step_compute_seconds = 0;
  double step_traffic_seconds = 0;
  int64_t resident_bytes = 0;
  int64_t gradient_bytes = 0;
  int64_t borrowed_bytes = 0;  // of a tied weight and its gradient, if its owner is on another stage
  int64_t working_bytes = 0;
  int64_t host_bytes = 0;
};

struct WeightProbe {
  std::vector<WeightCost> blocks;
  int64_t reserved_bytes = 0;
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

// The axes within a host, if reducing gradients in two levels is faster here than in one.
AxisSet choose_host_axes(const Mesh& mesh, const Cluster& cluster);

}  // namespace redco
