// Puts the probes together: what each option of each kind of block costs at least, within one outline.
#pragma once

#include <span>

#include "core/plan/probe.h"
#include "core/plan/repeats.h"
#include "core/plan/space.h"

namespace redco {

// A probe has one layer where the step has many, so a few small kernels and buffers are counted too often. A bound
// takes these shares of what the probes add up to.
constexpr double kSureShare = 0.99;
constexpr double kSureShareOfBytes = 0.985;

inline int64_t share_of(int64_t bytes, double share) {
  return static_cast<int64_t>(static_cast<double>(bytes) * share);
}

// The least time of a pass, by several arguments. Each adds up over blocks, and the largest of the sums holds.
struct PassTime {
  double own = 0;      // what no other block can hide
  double traffic = 0;  // its stream's work, and likewise for the next three
  double copies = 0;
  double between_hosts = 0;
  double copies_back = 0;

  double seconds() const { return std::max({own, traffic, copies, between_hosts, copies_back}); }
  PassTime& operator+=(const PassTime& other) {
    return *this = {own + other.own, traffic + other.traffic, copies + other.copies,
                    between_hosts + other.between_hosts, copies_back + other.copies_back};
  }
};

struct PassTimes {
  // For a usual micro-batch. The weights' gradients are part of `backward` unless the schedule puts them off.
  PassTime forward;
  PassTime backward;
  PassTime weights;
  // On the first stage, two passes also do what is done once in a step. The second replaces `backward` or `weights`.
  PassTime first_forward;
  PassTime last_gradients;
  // Later stages do that apart, while the pipeline fills and drains.
  PassTime opening;
  PassTime closing;
  PassTime update;
  PassTime whole_step;  // only the work of the two side streams

  PassTimes& operator+=(const PassTimes& other);
};

struct BlockCost {
  BlockParallel parallel;
  PassTimes times;
  double wait_seconds = 0;  // in a sketch: what a micro-batch is expected to wait for traffic, beyond `times`
  WeightBytes weight_bytes;
  // As in ActivationCost, for the largest micro-batch.
  int64_t saved_bytes = 0;
  int64_t deferred_bytes = 0;
  int64_t working_bytes = 0;
  int64_t output_bytes = 0;
  double least_share = 1;      // of those, in the smallest micro-batch
  int64_t reserved_bytes = 0;  // by a device that runs the block
  bool has_backward_pass = true;
  bool is_layer = false;
};

struct KindCosts {
  std::vector<BlockCost> options;
  int count = 0;  // of its blocks
  bool is_layer = false;
  bool is_tied = false;  // it shares a parameter with another kind
  BlockPins pins;        // from the user's tactics
};

struct OutlineCosts {
  const Cluster* cluster = nullptr;
  Outline outline;
  double optimism = 1;          // the share of their expected times that the activations' work is given
  bool is_sketch = false;       // it then stands for all its outlines, and costs no more than any of them
  std::span<const int> blocks;  // the kind of each
  std::vector<KindCosts> kinds;
  std::vector<int> fixed_first_blocks;  // as in AssignmentProblem
  int largest_micro_batches = 1;        // how many have the size of the first
  int64_t tied_elements = 0;            // of a trained table that the first block and the last share
};

// In one direction.
Link link_between_stages(const OutlineCosts& costs, int stage, int other);

// Without the options that these pins rule out. A pin that has no effect on an option does not rule it out.
OutlineCosts narrowed(OutlineCosts costs, const BlockPins& pins);

// A sketch is first priced roughly, from probes of one size that all sketches share.
enum class Detail : uint8_t { rough_sketch, sketch, outline };

// What the work on activations alone says of a mesh, for the whole batch and summed over all the blocks.
struct MeshWork {
  double least_seconds = 0;  // in micro-batches of any size
  double expected_seconds = 0;
  double saved_bytes = 0;  // on a device, without recomputation
};

// Searches on one cluster share this, and so their probes.
class CostModel {
 public:
  // `block_pins` has an entry for each block, or is empty.
  CostModel(const Graph& step, const Cluster& cluster, std::span<const BlockPins> block_pins = {});

  const Cluster& cluster() const { return prober_.cluster(); }
  int block_count() const { return static_cast<int>(blocks_.size()); }
  int kind_count() const { return static_cast<int>(kinds_.size()); }

  OutlineCosts costs_of(const Outline& given, const ParallelPins& pins, Detail detail);

  std::vector<MeshWork> work_of(std::span<const Outline> meshes, const ParallelPins& pins);

  int64_t trained_state_bytes() const { return trained_state_bytes_; }  // with the optimizer's
  int64_t frozen_bytes() const { return frozen_bytes_; }
  int64_t gradient_bytes() const { return gradient_bytes_; }

 private:
  CostModel(const Graph& step, FoldedStep folded, const Cluster& cluster, std::span<const BlockPins> block_pins);

  ActivationSetting rough_setting(const Outline& outline, const BlockParallel& block) const;
  const std::vector<int>& balanced_cuts(int parts);

  int64_t rows_;
  int64_t length_;
  bool context_splits_weights_;
  int64_t tied_elements_ = 0;
  int64_t trained_state_bytes_ = 0;
  int64_t frozen_bytes_ = 0;
  int64_t gradient_bytes_ = 0;
  Prober prober_;
  std::vector<int> blocks_;         // the kind of each
  std::vector<KindCosts> kinds_;    // without options
  std::vector<int> folded_blocks_;  // for each kind, its block in the folded step
  std::map<int, std::vector<int>> balanced_cuts_;
};

}  // namespace redco
