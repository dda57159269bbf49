// The FLOPs of a training step on any tokens, scaled from the graph of the largest step.
#pragma once

#include "core/ir/graph.h"
#include "core/ir/ops/fused/attention.h"
#include "core/workload/step_shapes.h"

namespace redco {

class StepFlops {
 public:
  StepFlops(const Graph& step, BatchShape shape);

  // Each is for one token.
  double of_products() const { return products_; }
  double of_head() const { return head_; }
  double of_attention(double example_length) const;

  // Of a mean batch, without its padding.
  double mean_of(const BatchSample& sample) const;

 private:
  double products_ = 0;
  double head_ = 0;
  std::vector<std::pair<AttentionMask, double>> attention_;  // for each key that is seen
};

}  // namespace redco
