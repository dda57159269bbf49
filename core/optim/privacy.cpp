#include "core/optim/privacy.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <utility>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/random.h"
#include "core/ir/ops/sources.h"

namespace redco {
namespace {

// Replays the end of the backward pass, from where it sums over the rows, with the rows kept apart.
class RowGradients {
 public:
  RowGradients(Graph& graph, const JobSpec& spec) : graph_(graph), spec_(spec), is_pooled_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      const auto has_rows = [&](ValueId id) { return has_dim(graph.shape(id), kBatchDim); };
      const bool reads_pooled = std::ranges::any_of(node.inputs, [&](ValueId id) { return is_pooled_[id]; });
      const bool needs_all_rows = std::ranges::count(node.rules.whole, Symbol(kBatchDim)) > 0;
      if (node.op.is<Assign>() || needs_all_rows || (reads_pooled && std::ranges::any_of(node.outputs, has_rows)))
        refuse(node);
      for (const ValueId id : node.outputs) {
        is_pooled_[id] = !has_rows(id) && (reads_pooled || std::ranges::any_of(node.inputs, has_rows) ||
                                           has_dim(graph.shape(id), kWholeBatchDim));
        if (has_rows(id)) batch_ = dim_named(graph.shape(id), kBatchDim);
      }
    }
  }

  const Dim& batch() const { return batch_; }

  // Each row's term of it.
  Value of(Value gradient) {
    if (const auto known = done_.find(gradient.id); known != done_.end()) return known->second;
    const Node node = graph_.producer(gradient.id);
    const Shape shape = concat({batch_}, gradient.shape());
    Inputs inputs;
    for (const ValueId id : is_pooled_[gradient.id] ? node.inputs : std::vector<ValueId>()) {
      const bool is_term = is_pooled_[id] || node.op.is<Add>();
      if (is_pooled_[id] && graph_.producer(id).site.phase != Phase::backward) refuse(node);
      inputs.push_back(is_term ? of(graph_.value(id)) : graph_.value(id));
    }
    graph_.site = node.site;
    // A term that no row has a part in, as from a penalty on the weights, is shared among them.
    return done_[gradient.id] = inputs.empty() ? pointwise(graph_, gradient / batch_.size, {DType::f32, shape})
                                               : replay(node, inputs, shape);
  }

 private:
  [[noreturn]] void refuse(const Node& node) const {
    fail_input(
        "{}privacy needs each row's gradient to depend on that row alone, and {} mixes rows, in a {} of its part '{}'. "
        "Use GroupNorm in the place of BatchNorm, keep no running statistics, and make the loss a plain mean over the "
        "rows: divide by a mask's sum within each row.",
        spec_.at("privacy.noise_multiplier"), spec_.model.path, node.op.name(), graph_.blocks[node.site.block].name);
  }

  Value replay(const Node& node, const Inputs& inputs, const Shape& shape) {
    if (node.op.is<Contract>()) return contract(inputs[0], inputs[1], shape);
    if (node.op.is<Reduce>()) return sum_to(inputs[0], shape);
    if (node.op.is<Add>()) return add(inputs);
    if (const auto* op = node.op.get_if<Scatter>()) {
      const Value ids = op->frozen_row < 0 ? inputs[1] : Value(where(equal(inputs[1], op->frozen_row), -1, inputs[1]));
      return scatter(inputs[0], shape, without(shape, inputs[0].shape()).at(0).name, ids);
    }
    const auto has_rows = [&](ValueId id) { return has_dim(graph_.shape(id), kBatchDim); };
    if (node.outputs.size() != 1 || std::ranges::any_of(node.inputs, has_rows) || node.op.is_fused() ||
        node.op.has_flops())
      refuse(node);
    return graph_.add(node.op, inputs, {DType::f32, shape});
  }

  Graph& graph_;
  const JobSpec& spec_;
  std::vector<bool> is_pooled_;  // whether several rows have a part in each element
  Dim batch_;
  std::map<ValueId, Value> done_;
};

// The logarithm of the mean of (1 - rate + rate * ratio)^order, where `ratio` is that of a unit shift of the noise.
double log_moment(double order, double rate, double sigma) {
  constexpr double kTails = 12;
  constexpr double kPointsInSigma = 8;
  const double spacing = sigma * std::min(sigma, 1.0) / kPointsInSigma;
  std::vector<double> terms;
  for (int64_t point = 0; static_cast<double>(point) * spacing < order + 2 * kTails * sigma; ++point) {
    const double z = static_cast<double>(point) * spacing - kTails * sigma;
    const double without = std::log1p(-rate);
    const double with = std::log(rate) + (2 * z - 1) / (2 * sigma * sigma);
    terms.push_back(order * (std::max(with, without) + std::log1p(std::exp(-std::abs(with - without)))) -
                    z * z / (2 * sigma * sigma));
  }
  const double largest = std::ranges::max(terms);
  double total = 0;
  for (const double term : terms) total += std::exp(term - largest);
  return largest + std::log(total * spacing / (sigma * std::sqrt(2 * std::numbers::pi)));
}

}  // namespace

std::vector<Value> make_private(const std::vector<Value>& parameters, const std::vector<Value>& gradients,
                                const JobSpec& spec) {
  Graph& graph = *parameters.at(0).graph;
  RowGradients rows(graph, spec);
  const Dim batch = rows.batch();
  std::vector<Value> all(gradients.size());
  std::vector<Value> squares;
  for (size_t index = gradients.size(); index-- > 0;) {
    if (!gradients[index]) continue;
    const Value own = all[index] = rows.of(gradients[index]);
    graph.site = graph.producer(own.id).site;
    squares.push_back(sum_to(own * own, {batch}));
  }
  // The loss is a mean, so a row's own gradient is its term times the number of rows.
  graph.site = {0, Phase::backward};
  const Value factor = minimum(1, spec.max_grad_norm / (sqrt(add(squares)) * batch.size + 1e-6)) * batch.size *
                       input(graph, kIsSampledInput, {DType::i32, {batch}});
  const Value expected = input(graph, kExpectedRowsInput, {DType::f32, {}});
  const Value key = input(graph, kNoiseKeyInput, {DType::i32, {{"half", 2}}});
  for (size_t index = all.size(); index-- > 0;) {
    if (!all[index]) continue;
    const Node& held = graph.producer(parameters[index].id);
    const uint64_t site = hash_bytes(graph.state_of(held)->name);
    const Site update{held.site.block, Phase::update};
    const Shape shape = parameters[index].shape();
    graph.site = {0, Phase::backward};
    const Value clipped = sum_to(all[index] * factor, shape);
    graph.site = update;
    const Expr normal =
        sqrt(-2 * log(1 - uniform(key, site, shape))) * cos(2 * std::numbers::pi * uniform(key, site + 1, shape));
    all[index] = (clipped + spec.privacy.noise_multiplier.value_or(0) * spec.max_grad_norm * normal) / expected;
  }
  return all;
}

PrivacyLedger::PrivacyLedger(const PrivacySpec& spec) : spec_(spec) {
  for (int tenths = 11; tenths < 110; ++tenths) orders_.push_back(tenths / 10.0);
  for (int order = 12; order < 64; ++order) orders_.push_back(order);
  spent_.resize(orders_.size());
}

void PrivacyLedger::add(int64_t steps, double sampling_rate) {
  // With so little noise sampling hardly helps, and its integral would take long.
  constexpr double kLeastSigma = 0.1;
  const double sigma = spec_.noise_multiplier.value_or(0);
  if (std::exchange(latest_rate_, sampling_rate) != sampling_rate) {
    of_one_step_.clear();
    for (const double order : orders_)
      of_one_step_.push_back(sampling_rate >= 1 || sigma < kLeastSigma
                                 ? order / (2 * sigma * sigma)
                                 : log_moment(order, sampling_rate, sigma) / (order - 1));
  }
  for (size_t index = 0; index < spent_.size() && steps > 0; ++index)
    spent_[index] += static_cast<double>(steps) * of_one_step_[index];
}

// By Balle and others, 2020.
double PrivacyLedger::epsilon() const {
  double least = HUGE_VAL;
  for (size_t index = 0; index < spent_.size(); ++index) {
    const double order = orders_[index];
    least = std::min(least, spent_[index] -
                                std::log(spec_.delta.value_or(PrivacySpec::kDefaultDelta) * order) / (order - 1) +
                                std::log1p(-1 / order));
  }
  return std::max(least, 0.0);
}

}  // namespace redco
