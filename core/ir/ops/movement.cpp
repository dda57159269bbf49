#include "core/ir/ops/movement.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/error.h"
#include "core/ir/graph.h"
#include "core/ir/ops/arithmetic.h"

namespace redco {
namespace {

OpRules rules_of_view() {
  return {.linear = {0},
          .returns_input = true,
          .narrow_inputs = {0},
          .narrow_outputs = {0},
          .follows_inputs = true,
          .rearranges = true};
}

}  // namespace

bool Rename::fits(const Signature& signature) const {
  return signature.has_counts(1, 1) &&
         std::ranges::equal(signature.inputs[0], signature.outputs[0], {}, &Dim::size, &Dim::size);
}

OpRules Rename::rules(const Signature& /*signature*/) const {
  OpRules rules = rules_of_view();
  rules.renames = true;
  return rules;
}

Gradients Rename::gradient(const Backward& node) const {
  const Value dy = node.output_gradients[0];
  return {dy.graph->add(Rename{}, {dy}, node.inputs[0].type())};
}

// It does not compare the runs' sizes, since the planner changes the number of rows in a finished graph.
bool Reshape::fits(const Signature& signature) const {
  return signature.has_counts(1, 1) &&
         shared(signature.inputs[0], signature.outputs[0]) == shared(signature.outputs[0], signature.inputs[0]);
}

OpRules Reshape::rules(const Signature& signature) const {
  const Shape& from = signature.inputs[0];
  const Shape& to = signature.outputs[0];
  OpRules rules = rules_of_view();
  rules.whole = names_of(concat(without(from, to), without(to, from)));
  return rules;
}

Gradients Reshape::gradient(const Backward& node) const {
  return {reshape(node.output_gradients[0], node.inputs[0].shape())};
}

OpRules StopGradient::rules(const Signature& /*signature*/) const {
  OpRules rules = rules_of_view();
  rules.constant_inputs = {0};
  return rules;
}

bool Copy::fits(const Signature& signature) const {
  return signature.has_counts(1, 1) && is_within(signature.inputs[0], signature.outputs[0]) &&
         signature.integer_inputs.has(0) == signature.integer_outputs.has(0);
}

OpRules Copy::rules(const Signature& /*signature*/) const {
  return {.linear = {0},
          .accumulating = {0},
          .any_inputs = {0},
          .any_outputs = {0},
          .narrowed_by = {0},
          .rearranges = true};
}

Gradients Copy::gradient(const Backward& node) const {
  const Value x = node.inputs[0];
  return {cast(sum_to(node.output_gradients[0], x.shape()), x.dtype())};
}

bool Select::fits(const Signature& signature) const {
  if (!signature.has_counts(1, 1) || !has_dim(signature.inputs[0], dim)) return false;
  const Dim selected = dim_named(signature.inputs[0], dim);
  Shape result = without(signature.inputs[0], {selected});
  if (run.size > 0) result.insert(result.begin() + find_dim(signature.inputs[0], dim), run);
  return index + std::max<int64_t>(run.size, 1) <= selected.size && result == signature.outputs[0];
}

OpRules Select::rules(const Signature& signature) const {
  OpRules rules = Copy().rules(signature);
  rules.whole = {dim};
  if (run.size > 0) rules.whole.push_back(run.name);
  return rules;
}

Gradients Select::gradient(const Backward& node) const {
  const Value dy = node.output_gradients[0];
  return {dy.graph->add(SelectGrad{*this}, {dy}, node.inputs[0].type())};
}

std::string Select::attributes() const { return fmt::format("{}={}", dim.text(), index); }

Gradients SelectGrad::gradient(const Backward& node) const {
  const Value dy = node.output_gradients[0];
  return {dy.graph->add(select, {dy}, node.inputs[0].type())};
}

bool Assign::fits(const Signature& signature) const {
  return signature.has_counts(2, 0) && signature.inputs[0] == signature.inputs[1] &&
         signature.integer_inputs.has(0) == signature.integer_inputs.has(1);
}

OpRules Reshard::rules(const Signature& /*signature*/) const {
  return {.narrow_inputs = {0}, .narrow_outputs = {0}, .follows_inputs = true, .rearranges = true};
}

std::string Reshard::attributes() const { return std::string(name_of(kind)); }

std::string_view name_of(Reshard::Kind kind) {
  constexpr std::array kNames = {"all_reduce", "reduce_scatter", "all_gather", "exchange",
                                 "slice",      "accumulate",     "assemble",   "send"};
  return kNames.at(static_cast<size_t>(kind));
}

Value rename(Value x, Symbol from, Symbol to) { return rename(x, {dim_named(x.shape(), from)}, {Dim{to}}); }

Value rename(Value x, const Shape& from, const Shape& to) {
  TensorType type = x.type();
  for (Dim& dim : type.shape) {
    if (const int position = find_dim(from, dim.name); position >= 0) dim.name = to.at(position).name;
  }
  return type.shape == x.shape() ? x : x.graph->add(Rename{}, {x}, type);
}

Value reshape(Value x, const Shape& shape) {
  ensure(element_count(x.shape()) == element_count(shape), "[{}] cannot be [{}]", to_string(x.shape()),
         to_string(shape));
  return x.shape() == shape ? x : x.graph->add(Reshape{}, {x}, {x.dtype(), shape});
}

Value stop_gradient(Value x) { return x.graph->add(StopGradient{}, {x}, x.type()); }

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_integer(x.dtype()) || is_integer(dtype)) return pointwise(*x.graph, x, {dtype, x.shape()});
  return x.graph->add(Copy{}, {x}, {dtype, x.shape()});
}

Value broadcast(Value x, const Shape& shape) {
  return x.shape() == shape ? x : x.graph->add(Copy{}, {x}, {x.dtype(), shape});
}

Value select(Value x, Symbol dim, int64_t index) {
  return x.graph->add(Select{dim, index}, {x}, {x.dtype(), without(x.shape(), {dim_named(x.shape(), dim)})});
}

Value stack(const std::vector<Value>& parts, Symbol dim) {
  Graph& graph = *parts.at(0).graph;
  const TensorType type{parts[0].dtype(), concat({{dim, std::ssize(parts)}}, parts[0].shape())};
  std::vector<Value> terms;
  for (const Value part : parts) terms.push_back(graph.add(SelectGrad{{dim, std::ssize(terms)}}, {part}, type));
  return terms.size() == 1 ? terms[0] : graph.add(Add{}, terms, type);
}

Value narrow(Value x, const Dim& run, int64_t first) {
  TensorType type = x.type();
  const Dim whole = std::exchange(type.shape.back(), run);
  return x.graph->add(Select{whole.name, first, run}, {x}, type);
}

Value widen(Value x, const Dim& whole, int64_t first) {
  TensorType type = x.type();
  const Dim run = std::exchange(type.shape.back(), whole);
  return x.graph->add(SelectGrad{{whole.name, first, run}}, {x}, type);
}

void output(Symbol name, Value x) { x.graph->add(Output{name}, {x}, x.type()); }

void assign(Value state, Value x) {
  Graph& graph = *state.graph;
  x = broadcast(x, state.shape());
  if (is_integer(x.dtype()) || is_integer(state.dtype())) x = cast(x, state.dtype());
  // A node that changes a state lies with it.
  const Site site = std::exchange(graph.site, {graph.producer(state.id).site.block, Phase::update});
  graph.add_node(Assign{}, {state, x}, {});
  graph.site = site;
}

}  // namespace redco
