#include "core/optim/optimizer.h"

#include <fmt/format.h>

#include <cmath>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/base/random.h"
#include "core/ir/autodiff.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/fused/update.h"
#include "core/ir/ops/sources.h"
#include "core/optim/privacy.h"

namespace redco {
namespace {

std::vector<Value> parameters_of(Graph& graph) {
  std::vector<Value> parameters;
  for (const Node& node : graph.nodes) {
    const StateInfo* state = graph.state_of(node);
    if (state != nullptr && state->is_trained()) parameters.push_back(graph.value(node.outputs[0]));
  }
  return parameters;
}

// What gradients of this norm are multiplied by to have at most the norm `limit`, of which 0 is none. It is a NaN if
// the norm is not finite, and the update is then skipped.
Value clip_factor(Value norm, double limit) {
  return where(less(norm, HUGE_VAL), limit > 0 ? minimum(1, limit / (norm + 1e-6)) : 1, NAN);
}

// Few moments save nothing worth their rounding, and short blocks nothing at all.
bool suits_byte_moments(const Shape& shape) {
  constexpr int64_t kFewestElements = 4096;
  constexpr int64_t kShortestBlock = 16;
  return shape.size() > 1 && element_count(shape) >= kFewestElements && steadiest_dim(shape).size >= kShortestBlock;
}

}  // namespace

void add_update(const Trained& trained, Update::Rule rule, const StepScalars& scalars, const JobSpec& spec) {
  Graph& graph = *trained.parameter.graph;
  const Shape shape = trained.parameter.shape();
  const Update update{.rule = rule,
                      .beta1 = spec.adam_beta1,
                      .beta2 = spec.adam_beta2,
                      .epsilon = static_cast<float>(spec.adam_epsilon),
                      .weight_decay = trained.info.decays ? static_cast<float>(spec.weight_decay) : 0};
  Inputs inputs{scalars.learning_rate, scalars.step, scalars.gradient_factor, trained.gradient, trained.parameter};
  const auto add_moments = [&](std::string_view suffix, const Shape& own, DType dtype) {
    for (int moment = 1; moment <= update.moment_count(); ++moment)
      inputs.push_back(state(
          graph, {fmt::format("{}/moment{}{}", trained.info.name, moment, suffix), StateKind::optimizer}, own, dtype));
  };
  const bool has_bytes = spec.optim == OptimizerKind::adamw_8bit && suits_byte_moments(shape);
  add_moments("", shape, has_bytes ? DType::i8 : DType::f32);
  if (!has_bytes && !(spec.has_bf16_weights && trained.info.may_lack_master())) {
    graph.add_node(update, inputs, {});
    return;
  }
  const uint64_t key = fold(random_key(spec.seed, RandomUse::updates), hash_bytes(trained.info.name));
  const CompactUpdate compact{update, steadiest_dim(shape).name, has_bytes, key, dense_strides(shape)};
  if (has_bytes) add_moments("/scales", compact.scales_shape(shape), DType::f32);
  graph.add_node(compact, inputs, {});
}

void minimize(Value loss, const JobSpec& spec) {
  Graph& graph = *loss.graph;
  const std::vector<Value> parameters = parameters_of(graph);
  std::vector<Value> gradients = differentiate(loss, parameters);
  if (std::ranges::none_of(gradients, [](Value each) { return static_cast<bool>(each); }))
    fail_input("{}the loss depends on no parameter that requires a gradient, so there is nothing to train",
               spec.at("model"));
  if (spec.privacy.is_on()) gradients = make_private(parameters, gradients, spec);
  std::map<ValueId, std::optional<SparseGradient>> sparse;  // by parameter

  std::vector<Trained> all;
  std::vector<Value> squares;
  for (size_t index = 0; index < parameters.size(); ++index) {
    if (!gradients[index]) continue;
    const Node& node = graph.producer(parameters[index].id);
    all.push_back({parameters[index], gradients[index], *graph.state_of(node), {node.site.block, Phase::update}});
    graph.site = all.back().site;
    const std::optional<SparseGradient>& rows = sparse[parameters[index].id] = as_sparse(all.back(), spec);
    squares.push_back(sum_squares(rows ? rows->rows : gradients[index]));
  }

  graph.site = {0, Phase::update};
  const Value norm = sqrt(add(squares));
  const StepScalars scalars{.gradient_factor = clip_factor(norm, spec.privacy.is_on() ? 0 : spec.max_grad_norm),
                            .learning_rate = input(graph, kLearningRateInput, {DType::f32, {}}),
                            .step = input(graph, kStepInput, {DType::i32, {}})};
  if (spec.optim == OptimizerKind::muon) all = add_muon(all, scalars, spec);
  for (const Trained& trained : all) {
    graph.site = trained.site;
    if (spec.optim == OptimizerKind::sgd || spec.optim == OptimizerKind::adagrad) {
      add_descent(trained, sparse[trained.parameter.id], scalars, spec);
    } else {
      add_update(trained, Update::Rule::adamw, scalars, spec);
    }
  }
  if (graph.results.empty()) graph.results = {{kLossResult, loss.id}};
  graph.results.push_back({kGradientNormResult, norm.id});
}

}  // namespace redco
