#include "core/workload/lora.h"

#include <algorithm>
#include <cmath>
#include <regex>
#include <set>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/base/text.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/dropout.h"
#include "core/ir/ops/fused/experts.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/store/adapter.h"

namespace redco {
namespace {

bool ends_with_name(std::string_view path, std::string_view name) {
  return path == name || path.ends_with(fmt::format(".{}", name));
}

// Whether a module above the tensor has this name. As in PEFT, "classifier" takes in DistilBERT's pre_classifier.
bool lies_in(std::string_view tensor, std::string_view module) {
  const char* before = module == kClassHeads[0] ? "" : ".";
  return fmt::format(".{}", tensor).find(fmt::format("{}{}.", before, module)) != std::string::npos;
}

// What PyTorch would call an nn.Linear: a product with a weight that nothing else reads.
struct Linear {
  std::string path;
  bool is_head = false;
};

struct DownProduct {
  Value input;  // after dropout
  Value a;
  Value product;  // of the two, scaled
};

// The rows of a table that are trained, as [token, features].
struct TokenRows {
  Value value;
  std::string module;
  Dim vocab;
};

size_t table_input(const Node& node) { return node.op.is<Gather>() ? 0 : 1; }

class Adaptation {
 public:
  Adaptation(const Graph& forward, const Model& model, const JobSpec& spec, bool is_training)
      : forward_(forward),
        users_(find_users(forward)),
        model_(model),
        spec_(spec),
        lora_(spec.lora),
        dropout_(is_training ? static_cast<float>(lora_.lora_dropout.value_or(0)) : 0),
        rank_{"rank", lora_.r.value_or(0)},
        tokens_(lora_.trainable_token_indices.value_or(std::vector<int64_t>())),
        graph_(without_nodes(forward)),
        values_(forward.values.size()) {}

  Graph run() && {
    for (const Node& node : forward_.nodes) {
      graph_.site = node.site;
      std::vector<Value> inputs;
      for (const ValueId input : node.inputs) inputs.push_back(values_[input]);
      const TokenRows* rows = token_rows_read_by(node);
      // With more rows than features, it is cheaper to add them to a copy of the table than to add their own product.
      const bool has_many_rows = rows != nullptr && rows->value.shape()[0].size > rows->value.shape()[1].size;
      if (has_many_rows) inputs[table_input(node)] = with_rows(inputs[table_input(node)], *rows);
      const std::vector<Value> outputs =
          node.op.is<Experts>() ? std::vector{adapt_experts(node, inputs)} : graph_.add_like(forward_, node, inputs);
      for (size_t index = 0; index < outputs.size(); ++index) values_[node.outputs[index]] = outputs[index];
      if (forward_.state_of(node) != nullptr) freeze_or_keep(node);
      if (rows != nullptr && !has_many_rows) values_[node.outputs[0]] = outputs[0] + token_rows_term(node, *rows);
      if (const std::optional<Linear> linear = as_linear(node); linear && is_targeted(*linear)) {
        if (rows != nullptr) refuse_rows_in(linear->path);
        values_[node.outputs[0]] = adapt_linear(node, linear->path, outputs[0]);
      }
    }
    for (const Result& result : forward_.results) graph_.results.push_back({result.name, values_[result.value].id});
    refuse_unmatched_names();
    return std::move(graph_);
  }

 private:
  bool is_saved_whole(std::string_view tensor) {
    const auto holds_it = [&](const std::string& module) { return lies_in(tensor, module) && note_match(module); };
    return std::ranges::count_if(lora_.modules_to_save, holds_it) > 0;
  }

  bool note_match(const std::string& name) {
    matched_.insert(name);
    return true;
  }

  void freeze_or_keep(const Node& node) {
    StateInfo& state = graph_.states[node.op.get<State>().index];
    if (!state.stored) return;
    const std::string tensor = model_.name_once_loaded(state.stored->tensor);
    // Running statistics go on changing, as under PEFT, so the adapter must hold them.
    if (state.kind == StateKind::statistic) {
      state.stored->tensor = std::string(kAdapterPrefix) + tensor;
      return;
    }
    if (state.is_frozen || !is_saved_whole(tensor)) {
      state.is_frozen = state.is_base = true;
      if (tensor == model_.embedding || (tensor == kHeadTensor && lora_.trains_head_rows)) add_token_rows(node, tensor);
      return;
    }
    if (users_[node.outputs[0]].size() > 1) {
      fail_input("{}'{}' is tied to another module, and PEFT would untie it; leave it out of modules_to_save",
                 spec_.at("lora.modules_to_save"), state.name);
    }
    state.stored->tensor = std::string(kAdapterPrefix) + tensor;
  }

  void add_token_rows(const Node& table, const std::string& tensor) {
    if (tokens_.empty()) return;
    const Shape& shape = forward_.shape(table.outputs[0]);
    const std::string module = tensor.substr(0, tensor.rfind('.'));
    const std::string name = module + std::string(kTokenRowsSuffix);
    const Value rows = add_matrix(name, {{"token", std::ssize(tokens_)}, shape[1]}, forward_.state_of(table)->start,
                                  {name, {std::ssize(tokens_), shape[1].size}});
    token_rows_[table.outputs[0]] = {rows, module, shape[0]};
  }

  const TokenRows* token_rows_read_by(const Node& node) const {
    if (!node.op.is<Gather>() && !node.op.is<Contract>()) return nullptr;
    const auto found = token_rows_.find(node.inputs[table_input(node)]);
    return found == token_rows_.end() ? nullptr : &found->second;
  }

  // Each block that reads the table gets its own copy of the constant, so that it can shard it in its own way.
  Value token_constant(const TokenRows& rows, const TensorType& type, FormulaInit formula) {
    const std::string name = fmt::format("{}:tokens of {}", rows.module, graph_.blocks[graph_.site.block].name);
    Value& constant = token_constants_[name];
    if (!constant) {
      constant = state(graph_, {.name = name, .kind = StateKind::constant, .start = std::move(formula)}, type.shape,
                       type.dtype);
    }
    return constant;
  }

  // What the rows add to a lookup in their table, or to a product with it.
  Value token_rows_term(const Node& reader, const TokenRows& rows) {
    const auto is_token = [tokens = tokens_](std::span<const int64_t> at) {
      return tokens[at[1]] == at[0] ? 1.0F : 0.0F;
    };
    const Value one_hot = token_constant(rows, {DType::f32, {rows.vocab, rows.value.shape()[0]}}, {is_token});
    const Value operand = values_[reader.inputs[1 - table_input(reader)]];
    if (reader.op.is<Gather>()) return contract(lookup(one_hot, operand), rows.value);
    return contract(contract(operand, rows.value), one_hot);
  }

  Value with_rows(Value table, const TokenRows& rows) {
    std::map<int64_t, float> places;
    for (const int64_t token : tokens_) places.emplace(token, static_cast<float>(places.size()));
    const auto place_of = [places](std::span<const int64_t> at) {
      return places.contains(at[0]) ? places.at(at[0]) : -1;
    };
    return table + lookup(rows.value, token_constant(rows, {DType::i32, {rows.vocab}}, {place_of}));
  }

  [[noreturn]] void refuse_rows_in(const std::string& path) const {
    fail_input(
        "{}some tokens' rows of '{}' are trained, and PEFT cannot adapt it as well. Leave it out, or move it to "
        "lora.modules_to_save.",
        spec_.at("lora.target_modules"), path);
  }

  std::optional<Linear> as_linear(const Node& node) {
    if (!node.op.is<Contract>() || users_[node.inputs[1]].size() > 1) return std::nullopt;
    const StateInfo* weight = forward_.state_of(forward_.producer(node.inputs[1]));
    if (weight == nullptr || !weight->stored || weight->is_bare || weight->stored->tensor_sizes.size() != 2)
      return std::nullopt;
    const std::string tensor = model_.name_once_loaded(weight->stored->tensor);
    if (is_saved_whole(tensor)) return std::nullopt;
    Linear linear{tensor.substr(0, tensor.rfind('.')), has_dim(forward_.shape(node.outputs[0]), kVocabDim)};
    module_names_.insert(linear.path.substr(linear.path.rfind('.') + 1));
    return linear;
  }

  bool is_targeted(const Linear& linear) {
    const auto names_it = [&](const std::string& name) {
      if (name == LoraSpec::kAllLinear) return !linear.is_head && note_match(name);
      return (ends_with_name(linear.path, name) || matches_pattern(linear.path)) && note_match(name);
    };
    return std::ranges::count_if(lora_.target_modules, names_it) > 0 && is_in_chosen_layer(linear.path);
  }

  // As in PEFT, a module's layer is the first number in its path.
  bool is_in_chosen_layer(const std::string& path) {
    if (!lora_.layers_to_transform) return true;
    static const std::regex kNumber(R"(\.(\d{1,9})\.)");
    std::smatch found;
    if (!std::regex_search(path, found, kNumber)) return false;
    return std::ranges::count(*lora_.layers_to_transform, *seen_layers_.insert(std::stoll(found[1])).first) > 0;
  }

  // PEFT takes the names that a single expert's layers once had, too.
  bool is_stack_targeted(const std::string& stack) {
    if (is_saved_whole(stack) || !is_in_chosen_layer(stack)) return false;
    if (lora_.use_dora == true && !lora_.target_parameters.empty())
      fail_input("{}PEFT has no DoRA for stacks of experts; remove lora.target_parameters or lora.use_dora",
                 spec_.at("lora.use_dora"));
    if (lora_.use_dora == true) {
      skips_experts_ = true;
      return false;
    }
    const size_t last = stack.rfind('.') + 1;
    const bool is_first = stack.ends_with("gate_up_proj");
    module_names_.insert(stack.substr(last));
    const auto is_module = [&](const std::string& name) {
      const bool is_former =
          is_first ? name == "gate_proj" || name == "up_proj" || name == "w1" || name == "w3" : name == "w2";
      return (name == LoraSpec::kAllLinear || is_former || ends_with_name(stack, name) || matches_pattern(stack)) &&
             note_match(name);
    };
    const auto is_parameter = [&](const std::string& name) { return ends_with_name(stack, name) && note_match(name); };
    return std::ranges::count_if(lora_.target_modules, is_module) +
               std::ranges::count_if(lora_.target_parameters, is_parameter) >
           0;
  }

  Value adapt_experts(const Node& node, Inputs inputs) {
    const auto stack_at = [&](int position) {
      return model_.name_once_loaded(forward_.state_of(forward_.producer(node.inputs[position]))->name);
    };
    const std::string in = stack_at(Experts::kInPosition);
    Experts op = node.op.get<Experts>();
    op.adapts_in = is_stack_targeted(in);
    op.adapts_out = is_stack_targeted(stack_at(Experts::kOutPosition));
    const Shape hidden{inputs[0].shape().back()};
    const Dim expert = inputs[Experts::kInPosition].shape()[0];
    const auto other_dims = [&](int position) { return without(inputs[position].shape(), {expert, hidden[0]}); };
    const std::string module = in.substr(0, in.rfind('.'));
    if (op.adapts_in)
      add_expert_pair(op.adapts_out ? module + std::string(kInnerWrapperSuffix) : module, expert, hidden,
                      other_dims(Experts::kInPosition), inputs);
    if (op.adapts_out) add_expert_pair(module, expert, other_dims(Experts::kOutPosition), hidden, inputs);
    return graph_.add(op, inputs, inputs[0].type());
  }

  // PEFT keeps A as [expert * rank, in] and B as [out, rank * expert], and has no dropout for them.
  void add_expert_pair(const std::string& module, const Dim& expert, const Shape& in, const Shape& out,
                       Inputs& inputs) {
    const std::string a = module + std::string(kLoraASuffix);
    const std::string b = module + std::string(kLoraBSuffix);
    const int64_t ranks = expert.size * rank_.size;
    const Value down = add_matrix(a, concat({expert, rank_}, in), start_of_a(in), {a, {ranks, element_count(in)}});
    inputs.push_back(scale(down, factor()));
    const Value up = add_matrix(b, concat(out, {rank_, expert}), ConstantInit{0}, {b, {element_count(out), ranks}});
    inputs.push_back(broadcast(up, concat(concat({expert}, out), {rank_})));
    has_expert_pairs_ = true;
  }

  // With the variance of PEFT's uniform draw.
  static NormalInit start_of_a(const Shape& in) { return {1 / std::sqrt(3 * static_cast<float>(element_count(in)))}; }
  float factor() const { return static_cast<float>(lora_.scale()); }

  bool matches_pattern(const std::string& path) {
    if (lora_.target_modules.size() != 1) return false;
    try {
      if (!pattern_) pattern_.emplace(lora_.target_modules[0]);
    } catch (const std::regex_error&) {
      fail_input("{}'{}' is neither a module's name nor a regular expression", spec_.at("lora.target_modules"),
                 lora_.target_modules[0]);
    }
    return std::regex_match(path, *pattern_);
  }

  Value add_matrix(const std::string& name, const Shape& shape, const Init& start, StoredAs stored) {
    stored.tensor.insert(0, kAdapterPrefix);
    stored.strides = dense_strides(shape);
    return state(
        graph_, {.name = name, .start = start, .stored = std::move(stored), .decays = true, .may_be_new = true}, shape);
  }

  // The modules of one block that read what this product does, in order. Each has a dropout of its own, if there is
  // any.
  std::vector<std::string> modules_beside(const Node& product, const std::string& path, const Shape& in) {
    std::vector<std::string> paths{path};
    for (const NodeId id : users_[product.inputs[0]]) {
      const Node& other = forward_.nodes[id];
      if (dropout_ > 0 || other.site != product.site || other.inputs[0] != product.inputs[0]) continue;
      const std::optional<Linear> linear = as_linear(other);
      if (linear && is_targeted(*linear) && std::ranges::count(paths, linear->path) == 0 &&
          shared(forward_.shape(other.inputs[1]), forward_.shape(other.inputs[0])) == in) {
        paths.push_back(linear->path);
      }
    }
    return paths;
  }

  // A product as thin as x A costs what it takes to read x. So the modules that share an x share one product, and so do
  // their gradients.
  void add_down_products(const Node& product, const std::string& path, const Shape& in) {
    constexpr const char* kModuleDim = "adapter";
    Value x = values_[product.inputs[0]];
    if (dropout_ > 0) x = drop({dropout_, hash_bytes(path + ".lora_dropout")}, x, dropout_key());
    const std::vector<std::string> paths = modules_beside(product, path, in);
    std::vector<Value> matrices;
    for (const std::string& each : paths) {
      const std::string name = each + std::string(kLoraASuffix);
      matrices.push_back(
          add_matrix(name, concat({rank_}, in), start_of_a(in), {name, {rank_.size, element_count(in)}}));
    }
    const bool is_alone = paths.size() == 1;
    const Value all = scale(contract(x, is_alone ? matrices[0] : stack(matrices, kModuleDim)), factor());
    for (int64_t index = 0; index < std::ssize(paths); ++index)
      narrowed_[paths[index]] = {x, matrices[index], is_alone ? all : select(all, kModuleDim, index)};
  }

  // The parts of a fused matrix share its A, and each has its own rows of B.
  Value adapt_linear(const Node& product, const std::string& path, Value base) {
    const StateInfo& weight = *forward_.state_of(forward_.producer(product.inputs[1]));
    const StoredAs stored = weight.stored.value_or(StoredAs{});
    const Shape& shape = forward_.shape(product.inputs[1]);
    const Shape out = without(shape, forward_.shape(product.inputs[0]));
    const Shape in = without(shape, out);
    const int64_t inputs = element_count(in);
    if (!narrowed_.contains(path)) add_down_products(product, path, in);
    const DownProduct& down = narrowed_.at(path);
    const bool has_inputs_first = shape.front() == in.front();
    const int64_t outputs = stored.tensor_sizes[has_inputs_first ? 1 : 0];
    const int64_t first_row = has_inputs_first ? stored.offset : stored.offset / inputs;
    const std::string name = path + std::string(kLoraBSuffix);
    const std::string part = weight.name.substr(stored.tensor.size());
    const Value b = add_matrix(name + part, concat(out, {rank_}), ConstantInit{0},
                               {name, {outputs, rank_.size}, first_row * rank_.size});
    const Value change = contract(down.product, b);
    if (lora_.use_dora != true) return base + change;

    // Both start as the norms of the base's rows.
    const auto add_norms = [&](std::string_view suffix) {
      const std::string tensor = path + std::string(suffix);
      return add_matrix(tensor + part, out, ConstantInit{1}, {tensor, {outputs}, first_row});
    };
    const Value base_norms = add_norms(kBaseNormsSuffix);
    StateInfo& fixed = graph_.states.back();
    fixed.is_frozen = fixed.is_base = fixed.is_buffer = true;
    const Value matrix = values_[product.inputs[1]];
    const Value gain =
        add_norms(kMagnitudeSuffix) / adapted_row_norms(matrix, base_norms, stop_gradient(down.a), stop_gradient(b));
    if (dropout_ == 0) return (base + change) * gain;
    return base + Value(contract(down.input, matrix) * (gain - 1) + change * gain);
  }

  // DoRA (Liu and others, 2024) divides by the norms of the rows of W + s B A. Multiplied out, that sum is never made.
  Expr adapted_row_norms(Value matrix, Value base_norms, Value a, Value b) const {
    const Symbol other("rank_other");
    const Value gram = contract(rename(a, rank_.name, other), a);
    const Value terms = b * (contract(a, matrix) * (2 * factor()) +
                             contract(rename(b, rank_.name, other), gram) * (factor() * factor()));
    return sqrt(maximum(base_norms * base_norms + sum_to(terms, base_norms.shape()), 1e-30));
  }

  Value dropout_key() {
    if (!dropout_key_) dropout_key_ = add_dropout_key(graph_);
    return dropout_key_;
  }

  void refuse_unmatched_names() const {
    for (const std::string& name : lora_.target_modules) {
      // An adapter's own list may be one for many models, as PEFT allows.
      if (matched_.contains(name) ||
          (spec_.where("lora.target_modules").empty() && (!narrowed_.empty() || has_expert_pairs_)))
        continue;
      fail_input("{}no linear layer of this model is called '{}'. Those that LoRA can adapt end in: {}.{}",
                 spec_.at("lora.target_modules"), name,
                 join(std::vector(module_names_.begin(), module_names_.end()), ", "),
                 skips_experts_ ? " DoRA passes over the experts." : "");
    }
    for (const int64_t layer : lora_.layers_to_transform.value_or(std::vector<int64_t>())) {
      if (seen_layers_.contains(layer) || spec_.where("lora.layers_to_transform").empty()) continue;
      fail_input("{}there is no layer {} with a module to adapt. Layers count from 0.",
                 spec_.at("lora.layers_to_transform"), layer);
    }
    for (const std::string& name : lora_.target_parameters) {
      if (matched_.contains(name)) continue;
      fail_input("{}'{}' is no stack of this model's experts. Those end in experts.gate_up_proj and experts.down_proj.",
                 spec_.at("lora.target_parameters"), name);
    }
    for (const std::string& name : lora_.modules_to_save) {
      if (matched_.contains(name) || spec_.where("lora.modules_to_save").empty() ||
          std::ranges::count(kClassHeads, name) > 0)
        continue;
      fail_input("{}no module with weights of its own is called '{}'; `redco plan --explain` lists the parameters",
                 spec_.at("lora.modules_to_save"), name);
    }
  }

  const Graph& forward_;
  std::vector<std::vector<NodeId>> users_;
  const Model& model_;
  const JobSpec& spec_;
  const LoraSpec& lora_;
  float dropout_;
  Dim rank_;
  std::vector<int64_t> tokens_;
  std::optional<std::regex> pattern_;

  Graph graph_;
  std::vector<Value> values_;
  Value dropout_key_;
  std::map<std::string, DownProduct> narrowed_;  // by module
  std::map<ValueId, TokenRows> token_rows_;      // by table
  std::map<std::string, Value> token_constants_;
  std::set<std::string> matched_;
  std::set<int64_t> seen_layers_;
  std::set<std::string> module_names_;
  bool has_expert_pairs_ = false;
  bool skips_experts_ = false;
};

}  // namespace

LoraSpec with_defaults(LoraSpec lora, bool has_class_head) {
  lora.r = lora.r.value_or(LoraSpec::kDefaultRank);
  lora.lora_alpha = lora.lora_alpha.value_or(2 * *lora.r);
  lora.lora_dropout = lora.lora_dropout.value_or(0);
  if (lora.target_modules.empty() && lora.target_parameters.empty()) lora.target_modules = {LoraSpec::kAllLinear};
  for (const std::string_view head : kClassHeads) {
    if (has_class_head && std::ranges::count(lora.modules_to_save, head) == 0) lora.modules_to_save.emplace_back(head);
  }
  return lora;
}

Graph add_adapters(const Graph& forward, const Model& model, const JobSpec& spec, bool is_training) {
  return Adaptation(forward, model, spec, is_training).run();
}

}  // namespace redco
