#include "core/workload/frozen.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/dequantize.h"
#include "core/ir/ops/fused/experts.h"
#include "core/ir/ops/sources.h"
#include "core/store/adapter.h"

namespace redco {
namespace {

// Whether the pattern matches the tensor's name, or some of its parts in a row.
bool names_part_of(const std::string& pattern, const std::string& tensor) {
  return fnmatch(fmt::format("*.{}.*", pattern).c_str(), fmt::format(".{}.", tensor).c_str(), 0) == 0;
}

std::vector<std::string> names_of_tensor(const Model& model, const std::string& tensor) {
  std::vector<std::string> names{tensor, model.name_once_loaded(tensor)};
  for (auto [tied, end] = model.tied_names.equal_range(tensor); tied != end; ++tied) names.push_back(tied->second);
  return names;
}

// If the tensor is the first stack of a layer's experts: what single experts' files call one half of it.
std::vector<std::string> names_of_half(const Model& model, const std::string& tensor,
                                       std::initializer_list<const char*> words) {
  constexpr std::string_view kExperts = ".experts.";
  std::vector<std::string> names;
  if (!model.name_once_loaded(tensor).ends_with("experts.gate_up_proj")) return names;
  for (const std::string& name : names_of_tensor(model, tensor)) {
    for (const char* word : words)
      names.push_back(fmt::format("{}{}*.{}.weight", name.substr(0, name.find(kExperts)), kExperts, word));
  }
  return names;
}

// A multimodal model's list may spell the way to its layers as an earlier transformers did.
bool is_skipped(const Nf4Settings& settings, const std::string& tensor) {
  return std::ranges::any_of(settings.skipped_modules, [&](const std::string& module) {
    const size_t layers =
        module.find("language_model") == std::string::npos ? std::string::npos : module.find("layers.");
    return names_part_of(layers == std::string::npos ? module : module.substr(layers), tensor);
  });
}

bool is_quantized(const Graph& graph, const Node& node, const std::vector<NodeId>& users, const Model& model,
                  const Nf4Settings& settings) {
  const StateInfo* state = graph.state_of(node);
  if (state == nullptr || !state->is_frozen || !state->stored || users.empty()) return false;
  const std::string name = model.name_once_loaded(state->stored->tensor);
  if (name.starts_with(kAdapterPrefix) || is_skipped(settings, name) ||
      std::ranges::any_of(kClassHeads, [&](std::string_view head) { return names_part_of(std::string(head), name); }) ||
      (!model.never_quantized.empty() && names_part_of(model.never_quantized, name)))
    return false;
  const ValueId weight = node.outputs[0];
  return std::ranges::all_of(users, [&](NodeId id) {
    const Node& user = graph.nodes[id];
    if (user.op.is<Experts>())
      return settings.includes_experts &&
             (user.inputs[Experts::kInPosition] == weight || user.inputs[Experts::kOutPosition] == weight);
    return user.op.is<Contract>() && user.inputs[1] == weight && !state->is_bare &&
           state->stored->tensor_sizes.size() == 2 && !has_dim(graph.shape(weight), kVocabDim);
  });
}

// transformers turns a matrix of [in, out] into [out, in] before it quantizes it.
Nf4State place_among_blocks(const StoredAs& stored, const Shape& shape, const Model& model,
                            const Nf4Settings& settings) {
  Nf4State nf4{.shape = shape,
               .has_byte_scales = settings.has_byte_scales,
               .is_transposed = model.stores_inputs_first && stored.tensor_sizes.size() == 2,
               .offset = stored.offset,
               .strides = stored.strides};
  if (!nf4.is_transposed) return nf4;
  const int64_t rows = stored.tensor_sizes[0];
  const int64_t columns = stored.tensor_sizes[1];
  nf4.offset = stored.offset % columns * rows + stored.offset / columns;
  for (int64_t& stride : nf4.strides) stride = stride >= columns ? stride / columns : stride * rows;
  return nf4;
}

// The codes take the weight's place among the states.
Value add_quantized(Graph& graph, const State& held, Nf4State nf4) {
  const Dequantize op{steadiest_dim(nf4.shape).name, nf4.offset, nf4.strides};
  const Dequantize::Shapes shapes = op.shapes_for(nf4.shape);
  graph.states[held.index].nf4 = nf4;
  const StateInfo weight = graph.states[held.index];
  Inputs inputs{graph.add(held, {}, {DType::i8, shapes.codes})};
  const auto add_part = [&](Nf4State::Part part, const char* suffix, const Shape& shape, DType dtype) {
    StateInfo info = weight;
    info.name += suffix;
    info.is_buffer = true;
    nf4.part = part;
    info.nf4 = nf4;
    inputs.push_back(state(graph, std::move(info), shape, dtype));
  };
  add_part(Nf4State::Part::scales, ":scales", shapes.scales, nf4.has_byte_scales ? DType::i8 : DType::f32);
  if (nf4.has_byte_scales) add_part(Nf4State::Part::group_scales, ":group_scales", shapes.group_scales, DType::f32);
  return graph.add(op, inputs, {DType::f32, nf4.shape});
}

}  // namespace

void freeze_parameters(Graph& forward, const Model& model, const JobSpec& spec, bool is_training) {
  std::vector<std::string> all;
  std::set<std::string> matched;
  const auto is_named = [&](const std::vector<std::string>& names) {
    return std::ranges::count_if(spec.model.freeze, [&](const std::string& pattern) {
             if (std::ranges::none_of(names, std::bind_front(names_part_of, pattern))) return false;
             matched.insert(pattern);
             return true;
           }) > 0;
  };
  is_named(model.carried_prefixes);
  for (StateInfo& state : forward.states) {
    if (!state.stored || spec.model.freeze.empty()) continue;
    const std::string& tensor = all.emplace_back(state.stored->tensor);
    const bool is_whole = is_named(names_of_tensor(model, tensor));
    const bool has_gate = is_named(names_of_half(model, tensor, {"gate_proj", "w1"}));
    const bool has_up = is_named(names_of_half(model, tensor, {"up_proj", "w3"}));
    if (!is_whole && has_gate != has_up)
      fail_input("{}the experts' gate and up matrices are one parameter, '{}'; freeze both or neither",
                 spec.at("model.freeze"), tensor);
    if ((is_whole || has_gate) && state.is_trained()) state.is_frozen = state.is_base = true;
  }
  if (!is_training || spec.model.freeze.empty()) return;
  for (const std::string& pattern : spec.model.freeze) {
    if (matched.contains(pattern)) continue;
    const std::optional<std::string> near = nearest_word(pattern, all);
    fail_input(
        "{}'{}' matches no parameter; {}", spec.at("model.freeze"), pattern,
        near ? "did you mean '" + *near + "'?" : "`redco plan --explain` lists them, and * stands for any text.");
  }
  if (std::ranges::none_of(forward.states, &StateInfo::is_trained))
    fail_input("{}every parameter is frozen, so there is nothing to train; name fewer", spec.at("model.freeze"));
}

Graph quantize_frozen(const Graph& forward, const Model& model) {
  if (!model.nf4) return forward;
  const std::vector<std::vector<NodeId>> users = find_users(forward);
  Graph graph = without_nodes(forward);
  std::vector<Value> values(forward.values.size());
  for (const Node& node : forward.nodes) {
    graph.site = node.site;
    if (!node.outputs.empty() && is_quantized(forward, node, users[node.outputs[0]], model, *model.nf4)) {
      const StoredAs stored = forward.state_of(node)->stored.value_or(StoredAs{});
      values[node.outputs[0]] = add_quantized(
          graph, node.op.get<State>(), place_among_blocks(stored, forward.shape(node.outputs[0]), model, *model.nf4));
      continue;
    }
    Inputs inputs;
    for (const ValueId input : node.inputs) inputs.push_back(values[input]);
    const std::vector<Value> outputs = graph.add_like(forward, node, inputs);
    for (size_t index = 0; index < outputs.size(); ++index) values[node.outputs[index]] = outputs[index];
  }
  for (const Result& result : forward.results) graph.results.push_back({result.name, values[result.value].id});
  return graph;
}

}  // namespace redco
