#include "core/workload/step_flops.h"

#include <algorithm>

namespace redco {
namespace {

double keys_seen(const AttentionMask& mask, double example_length) {
  const double sides = mask.causal ? 1 : 2;
  return sides * std::min(example_length / 2, mask.window > 0 ? static_cast<double>(mask.window) : example_length);
}

}  // namespace

StepFlops::StepFlops(const Graph& step, BatchShape shape) {
  const auto tokens = static_cast<double>(shape.rows * (shape.length + shape.target_length));
  const auto example_length = static_cast<double>(shape.usual_example > 0 ? shape.usual_example : shape.length);
  for (const Node& node : step.nodes) {
    if (!node.op.has_flops() || node.site.phase == Phase::update) continue;
    const double flops = node.op.flops(step.signature(node));
    const auto* backward = node.op.get_if<AttentionGrad>();
    if (const Attention* attention = backward != nullptr ? &backward->attention : node.op.get_if<Attention>()) {
      auto like = std::ranges::find_if(attention_, [&](const auto& each) { return each.first == attention->mask; });
      if (like == attention_.end()) like = attention_.emplace(like, attention->mask, 0);
      like->second += flops / tokens / keys_seen(attention->mask, example_length);
    } else if (step.blocks[node.site.block].kind == Block::Kind::loss) {
      head_ += flops / static_cast<double>(shape.rows * shape.head_length());
    } else {
      products_ += flops / tokens;
    }
  }
}

double StepFlops::of_attention(double example_length) const {
  double flops = 0;
  for (const auto& [mask, for_each_key] : attention_) flops += for_each_key * keys_seen(mask, example_length);
  return flops;
}

double StepFlops::mean_of(const BatchSample& sample) const {
  double flops = 0;
  for (const std::vector<RowSize>& batch : sample.batches) {
    for (const RowSize& row : batch) {
      flops += (row.tokens + row.target_tokens) * (products_ + of_attention(row.squares / std::max(row.tokens, 1))) +
               row.head_tokens * head_;
    }
  }
  return sample.scale * flops / static_cast<double>(sample.batches.size());
}

}  // namespace redco
