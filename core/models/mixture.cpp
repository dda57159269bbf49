#include "core/models/mixture.h"

#include <cmath>
#include <utility>

#include "core/ir/ops/contract.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/order.h"
#include "core/ir/ops/sources.h"

namespace redco {
namespace {

Value normalized(Value weights, const Shape& tokens) { return weights / (sum_to(weights, tokens) + 1e-20); }

// Minus infinity outside the groups whose two best scores add up to the most.
Value within_best_groups(Value scores, const Router& router, const Shape& tokens) {
  if (router.kept_groups == router.groups) return scores;
  Graph& graph = *scores.graph;
  const Dim group{"route_group", router.groups};
  const Dim member{"member", router.route.size / router.groups};
  const Value grouped = window(scores, router.route.name, {.position = group, .tap = member, .stride = member.size});
  const Value best_two = gather(grouped, member.name, top_k(grouped, member.name, {"best", 2}));
  const Value kept = top_k(sum_to(best_two, concat(tokens, {group})), group.name, {"kept", router.kept_groups});
  const Value is_kept = sum_to(equal(kept, iota(graph, router.route) / member.size), scores.shape());
  return where(less(0, is_kept), scores, -HUGE_VAL);
}

void tally_routing(const Scope& scope, const Router& router, Value logits, Value ids, const Tokens& tokens) {
  Graph& graph = scope.graph();
  RouterTally& tally = scope.routers();
  const Expr is_token = less(0, tokens.examples);
  const Value choices =
      scatter(pointwise(graph, is_token, {DType::f32, ids.shape()}), logits.shape(), router.route.name, ids);
  tally.loads.push_back(sum_to(choices, {router.route}));
  if (!tally.wants_balance) return;
  tally.choices_of_token = router.choice.size;
  const Value probabilities = router.uses_sigmoid ? normalized(sigmoid(logits), tokens.ids.shape())
                                                  : masked_softmax(logits, router.route.name).probabilities;
  tally.choices = tally.choices ? tally.choices + choices : choices;
  tally.probabilities = tally.probabilities ? tally.probabilities + probabilities : probabilities;
}

// That of the Switch Transformer (Fedus and others, 2021), over all the layers, as transformers has it for one example.
Value balance_loss(const RouterTally& tally, const Tokens& tokens) {
  Graph& graph = *tally.choices.graph;
  const Dim route = tally.choices.shape().back();
  const Shape examples{tokens.ids.shape()[0], {"example", std::max<int64_t>(tokens.most_segments, 1)}};
  const Value example = tokens.examples - 1;
  const auto shares = [&](Value terms) {
    return normalized(scatter(terms, concat(examples, {route}), examples[1].name, example), examples);
  };
  const Value weights = input(graph, kExampleWeightsInput, {DType::f32, examples});
  const Value chosen = shares(tally.choices);
  return sum_to(
      chosen * shares(tally.probabilities) * weights * static_cast<double>(route.size * tally.choices_of_token), {});
}

}  // namespace

Routing Router::choose(const Scope& scope, Value logits, const Tokens& tokens) const {
  const Shape grid = tokens.ids.shape();
  Routing routing;
  if (uses_sigmoid) {
    const Value scores = sigmoid(logits);
    const Value biased = stop_gradient(scores) + Expr((scope / "e_score_correction_bias").buffer(route, 0));
    routing.ids = top_k(within_best_groups(biased, *this, grid), route.name, choice);
    routing.weights = gather(scores, route.name, routing.ids);
    routing.weights = scale(renormalizes ? normalized(routing.weights, grid) : routing.weights, weight_scale);
  } else {
    routing.ids = top_k(logits, route.name, choice);
    routing.weights = renormalizes ? masked_softmax(gather(logits, route.name, routing.ids), choice.name).probabilities
                                   : gather(masked_softmax(logits, route.name).probabilities, route.name, routing.ids);
  }
  if (scope.is_training()) tally_routing(scope, *this, logits, routing.ids, tokens);
  return routing;
}

Value ExpertLayer::operator()(const Scope& scope, Value x, const Routing& routing) const {
  const Dim half{"half", 2};
  const auto stacked = [&](const Scope& named, const Shape& rows, const Shape& columns, const Init& start) {
    const Shape shape = concat(concat({expert}, rows), columns);
    StoredAs stored{named.path(), {expert.size, element_count(rows)}, 0, dense_strides(shape)};
    if (!columns.empty()) stored.tensor_sizes.push_back(element_count(columns));
    return named.parameter_part("", shape, start, std::move(stored));
  };
  const Shape wide = op.inputs_first ? Shape{ffn, half} : Shape{half, ffn};
  const NormalInit start{deviation};
  const Value in = op.inputs_first ? stacked(scope / in_name, {hidden}, wide, start)
                                   : stacked(scope / in_name, wide, {hidden}, start);
  const Value out = op.inputs_first ? stacked(scope / out_name, {ffn}, {hidden}, start)
                                    : stacked(scope / out_name, {hidden}, {ffn}, start);
  const Value bias = op.biased ? stacked(scope / (in_name + "_bias"), wide, {}, ConstantInit{0}) : Value{};
  const Value y = scope.graph().add(op, {x, routing.ids, routing.weights, in, out, bias}, x.type());
  if (!op.biased) return y;
  // The second bias is added outside the op, where the ranks that split an expert do not each add it.
  const Dim route{"route", expert.size};
  const Shape weights = concat(without(x.shape(), {hidden}), {route});
  const Value biases = (scope / (out_name + "_bias")).as_bare().parameter({route, hidden}, ConstantInit{0});
  return y + contract(scatter(routing.weights, weights, route.name, routing.ids), biases);
}

std::vector<std::pair<std::string, std::string>> ExpertLayer::renamed_parts() const {
  return {{in_name, "experts.gate_up_proj"}, {out_name, "experts.down_proj"}};
}

Value Mixture::operator()(const Scope& scope, Value x, const Tokens& tokens) const {
  const Scope gate = (scope / router_name).as_bare();
  const Value logits = linear(gate, x, {experts.hidden}, {router.route}, {experts.deviation, has_router_bias});
  return experts(scope, x, router.choose(gate, logits, tokens));
}

Mixture read_mixture(const Config& config, Decoder& decoder, const MixtureDefaults& defaults) {
  constexpr int64_t kMostExperts = 1 << 16;
  const int64_t count = config.size(defaults.count_key, defaults.count);
  const int64_t choices = config.size(defaults.choices_key, defaults.choices);
  if (count > kMostExperts) config.refuse(defaults.count_key, "but redco takes at most 65,536 experts.");
  if (choices > count) config.refuse(defaults.choices_key, "which is more than there are experts.");
  decoder.router_aux_loss_coef = config.number("router_aux_loss_coef", defaults.aux_loss_coef);
  const FeedForward& dense = decoder.feed_forward;
  return {.router = {.route = {"route", count}, .choice = {"choice", choices}},
          .experts = {
              .hidden = dense.hidden,
              .expert = {kExpertDim, count},
              .ffn = {"ffn", defaults.ffn > 0 ? config.size("moe_intermediate_size", defaults.ffn) : dense.ffn.size},
              .op = {.function = dense.activation, .count = count},
              .deviation = dense.style.deviation}};
}

void sum_up_routers(const Scope& scope, const Tokens& tokens) {
  RouterTally& tally = scope.routers();
  if (tally.loads.empty()) return;
  if (tally.wants_balance) tally.balance_loss = balance_loss(tally, tokens);
  // The loads are whole only once all the micro-batches have run.
  Graph& graph = scope.graph();
  const Site site = graph.site;
  graph.site.phase = Phase::update;
  std::vector<Value> ratios{fill(graph, 0, {DType::f32, {}})};
  for (const Value load : tally.loads) {
    graph.site.block = graph.producer(load.id).site.block;
    const Value most = max_to(load, {});
    ratios.push_back(most / maximum(mean_to(load, {}), 1e-20));
  }
  graph.site.block = site.block;
  tally.imbalance = add(ratios) / static_cast<double>(tally.loads.size());
  graph.site = site;
}

}  // namespace redco
