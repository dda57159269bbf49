#include "core/schedule/fuse.h"

#include <utility>

#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/expression.h"
#include "core/ir/ops/fused/dropout.h"

namespace redco {
namespace {

class Fuser {
 public:
  explicit Fuser(ShardedGraph& sharded)
      : sharded_(sharded),
        graph_(sharded.graph),
        users_(sharded.find_users()),
        is_gradient_(find_parameter_gradients(graph_)),
        is_absorbed_(graph_.nodes.size()) {}

  void run() && {
    for (const NodeId id : sharded_.order) {
      if (graph_.nodes[id].op.is<Pointwise>()) absorb_pointwise_inputs(id);
      const Node& sum = graph_.nodes[id];
      if (!sum.op.is<Add>() || sum.inputs.size() != 2) continue;
      const ValueId first = sum.inputs[0];
      const ValueId second = sum.inputs[1];
      if (takes_bias(id, first, second)) {
        absorb(id, first, second);
      } else if (takes_residual(id, first, second)) {
        absorb_residual(id, first, second);
      } else if (takes_residual(id, second, first)) {
        absorb_residual(id, second, first);
      }
    }
    std::erase_if(sharded_.order, [&](NodeId id) { return is_absorbed_[id]; });
    put_thin_terms_first();
  }

 private:
  // A sum's first product writes it, and the others add to it. Adding doubles the time of a thin product, such as
  // LoRA's, and costs a large one next to nothing. So the large ones wait until just before their sum.
  void put_thin_terms_first() {
    constexpr int64_t kMostThinDepth = 192;
    constexpr int64_t kThinness = 4;
    std::vector<std::vector<NodeId>> put_off(graph_.nodes.size());
    std::vector<bool> is_put_off(graph_.nodes.size());
    for (const NodeId id : sharded_.order) {
      const Node& sum = graph_.nodes[id];
      if (!sum.op.is<Add>() || is_gradient_[sum.outputs[0]]) continue;
      const auto depth_of = [&](ValueId term) {
        const Node& maker = graph_.producer(term);
        if (!is_single_product(maker) || maker.site != sum.site || !serves_only(id, term)) return INT64_MAX;
        return element_count(shared(graph_.shape(maker.inputs[0]), graph_.shape(maker.inputs[1])));
      };
      const int64_t thinnest = depth_of(std::ranges::min(sum.inputs, {}, depth_of));
      for (const ValueId term : sum.inputs) {
        if (thinnest > kMostThinDepth || depth_of(term) == INT64_MAX || depth_of(term) < kThinness * thinnest) continue;
        is_put_off[put_off[id].emplace_back(graph_.values[term].producer)] = true;
      }
    }
    for (const NodeId id : std::exchange(sharded_.order, {})) {
      std::ranges::copy(put_off[id], std::back_inserter(sharded_.order));
      if (!is_put_off[id]) sharded_.order.push_back(id);
    }
  }

  bool serves_only(NodeId sum, ValueId term) const {
    return users_[term].size() == 1 && std::ranges::count(graph_.results, term, &Result::value) == 0 &&
           sharded_.placements[graph_.values[term].producer] == sharded_.placements[sum];
  }

  // The fused op rounds where the two did, so fusion changes no bit.
  void absorb_pointwise_inputs(NodeId id) {
    Node& node = graph_.nodes[id];
    const Shape& shape = graph_.shape(node.outputs[0]);
    for (const ValueId input : std::vector(node.inputs)) {
      const Node& maker = graph_.producer(input);
      const DType dtype = graph_.type(input).dtype;
      if (!maker.op.is<Pointwise>() || !serves_only(id, input) || maker.site != node.site || dtype == DType::i8 ||
          graph_.shape(input).size() != shape.size() ||
          std::ranges::any_of(maker.inputs, [&](ValueId each) { return may_change(each); })) {
        continue;
      }
      const Expr made = expression_of(maker, -1, 0);
      const std::optional<CompiledExpr> fused =
          compile(expression_of(node, input, dtype == DType::bf16 ? round_to_bf16(made) : made));
      if (!fused) continue;
      is_absorbed_[graph_.values[input].producer] = true;
      node.op = fused->op;
      node.inputs.clear();
      for (const Value each : fused->inputs) node.inputs.push_back(each.id);
      node.rules = node.op.rules(graph_.signature(node));
    }
  }

  // With `replacement` in the place of the input `replaced`.
  Expr expression_of(const Node& node, ValueId replaced, const Expr& replacement) const {
    std::vector<Expr> inputs;
    for (const ValueId input : node.inputs)
      inputs.push_back(input == replaced ? replacement : Expr(graph_.value(input)));
    return expressions_of(node.op.get<Pointwise>(), inputs, graph_, graph_.shape(node.outputs[0])).back();
  }

  // A state must not be read later than it was, since its update may lie between.
  bool may_change(ValueId value) const {
    const Node& maker = graph_.producer(value);
    return maker.rules.returns_input ? may_change(maker.inputs[0]) : graph_.state_of(maker) != nullptr;
  }

  bool is_single_product(const Node& node) const {
    return node.op.is<Contract>() &&
           shared(shared(graph_.shape(node.inputs[0]), graph_.shape(node.inputs[1])), graph_.shape(node.outputs[0]))
               .empty();
  }

  Shape columns_of(const Node& contract) const {
    return without(graph_.shape(contract.inputs[1]), graph_.shape(contract.inputs[0]));
  }

  bool takes_bias(NodeId sum, ValueId term, ValueId bias) const {
    const Node& maker = graph_.producer(term);
    return is_single_product(maker) && maker.inputs.size() == 2 && sharded_.layouts[term].partial.empty() &&
           serves_only(sum, term) && graph_.shape(bias) == columns_of(maker) &&
           graph_.shape(bias) != graph_.shape(term);
  }

  // A residual with no other use needs no fusion, since the sum can be made in its buffer. A partial term may come from
  // an empty shard, for which no kernel runs.
  bool takes_residual(NodeId sum, ValueId term, ValueId residual) const {
    const Node& maker = graph_.producer(term);
    if (!serves_only(sum, term) || users_[residual].size() == 1 || maker.site != graph_.nodes[sum].site ||
        graph_.shape(residual) != graph_.shape(term) || is_gradient_[term] || !sharded_.layouts[term].partial.empty()) {
      return false;
    }
    if (maker.op.is<Dropout>()) return maker.inputs.size() == 2;
    return is_single_product(maker) && !maker.rules.accumulating.empty() &&
           graph_.type(term).dtype == graph_.type(maker.inputs[0]).dtype && graph_.shape(term) != columns_of(maker);
  }

  // The sum becomes the term's maker, with one more input.
  void absorb(NodeId id, ValueId term, ValueId other) {
    Node& sum = graph_.nodes[id];
    const Node& maker = graph_.producer(term);
    sum.op = maker.op;
    sum.rules = maker.rules;
    sum.inputs = maker.inputs;
    sum.inputs.push_back(other);
    is_absorbed_[graph_.values[term].producer] = true;
  }

  void absorb_residual(NodeId id, ValueId term, ValueId residual) {
    absorb(id, term, residual);
    Node& node = graph_.nodes[id];
    node.rules.accumulating = {};
    node.rules.takes_padded_rows = false;
    node.rules.overwrites.push_back({0, static_cast<int>(node.inputs.size()) - 1});
  }

  ShardedGraph& sharded_;
  Graph& graph_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<bool> is_gradient_;
  std::vector<bool> is_absorbed_;
};

}  // namespace

void fuse(ShardedGraph& sharded) { Fuser(sharded).run(); }

}  // namespace redco
