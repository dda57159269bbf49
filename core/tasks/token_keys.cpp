#include "core/tasks/token_keys.h"

#include <algorithm>

#include "core/ir/ops/sources.h"
#include "core/tasks/inputs.h"

namespace redco {
namespace {

constexpr auto kAllPers = std::to_array({Per::token, Per::target_token, Per::example});

const char* keys_input_for(Per per) {
  return per == Per::token ? "token_keys" : (per == Per::target_token ? "target_keys" : "example_keys");
}

// A row's first example draws as the row itself would.
void fill_keys(Per per, const InputSlot& slot) {
  for (int32_t place = 0; place < std::ssize(slot.values) / kTokenKeyWords; ++place) {
    slot.values[place * kTokenKeyWords + 2] = static_cast<int32_t>(slot.number - slot.collation.rows_before);
    slot.values[place * kTokenKeyWords + 3] = per == Per::example && place == 0 ? -1 : place;
  }
}

// For each value, the name of the keys for its second dimension, or null. It has them from the input that it follows.
std::vector<const char*> find_keys_of_values(const Graph& graph, std::span<const BatchInput> inputs) {
  std::vector<const char*> keys(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) {
      const Shape& shape = graph.shape(output);
      if (shape.size() < 2) continue;
      if (const auto* input = node.op.get_if<Input>()) {
        const auto declared =
            std::ranges::find_if(inputs, [&](const BatchInput& each) { return each.field.name == input->name.text(); });
        if (declared != inputs.end()) keys[output] = keys_input_for(declared->field.per);
        if (input->name.text() == kPicksInput) keys[output] = kPickKeysInput;
      }
      const auto followed = std::ranges::find_if(node.inputs, [&](ValueId id) {
        return keys[id] != nullptr && (node.rules.renames || graph.shape(id)[1] == shape[1]);
      });
      if (followed != node.inputs.end()) keys[output] = keys[*followed];
    }
  }
  return keys;
}

}  // namespace

BatchInput token_key_field(Per per) {
  return {{keys_input_for(per), FieldType::integer, per, kTokenKeyWords}, std::bind_front(fill_keys, per)};
}

std::vector<BatchInput> token_key_fields(std::span<const BatchInput> inputs) {
  std::vector<BatchInput> fields;
  for (const Per per : kAllPers) {
    if (std::ranges::any_of(inputs, [&](const BatchInput& input) { return input.field.per == per; }))
      fields.push_back(token_key_field(per));
  }
  return fields;
}

void set_random_keys(Batch& batch, uint64_t step_key) {
  const HostTensor words =
      batch.inputs[kDropoutKeyInput] = {static_cast<int32_t>(step_key), static_cast<int32_t>(step_key >> 32)};
  for (auto& [name, tensor] : batch.inputs) {
    if (name != kPickKeysInput && std::ranges::count(kAllPers, name, keys_input_for) == 0) continue;
    for (size_t at = 0; at < tensor.size(); at += kTokenKeyWords) std::ranges::copy(words, &tensor[at]);
  }
}

Graph draw_by_token(const Graph& forward, std::span<const BatchInput> inputs) {
  const std::vector<const char*> keys_of = find_keys_of_values(forward, inputs);
  Graph graph = without_nodes(forward);
  std::vector<Value> values(forward.values.size());
  std::map<std::pair<std::string_view, std::string_view>, Value> keys;  // by their name, and their dimension's
  const auto keys_like = [&](ValueId drawn) {
    const Shape& shape = forward.shape(drawn);
    Value& made = keys[{keys_of[drawn], shape[1].name.text()}];
    if (!made) made = input(graph, keys_of[drawn], {DType::i32, {shape[0], shape[1], {"key_word", kTokenKeyWords}}});
    return made;
  };
  for (const Node& node : forward.nodes) {
    graph.site = node.site;
    std::vector<Value> operands;
    for (const ValueId id : node.inputs) {
      const auto* source = forward.producer(id).op.get_if<Input>();
      const bool is_step_key = source != nullptr && source->name.text() == kDropoutKeyInput;
      operands.push_back(is_step_key && keys_of[node.outputs[0]] != nullptr ? keys_like(node.outputs[0]) : values[id]);
    }
    const std::vector<Value> outputs = graph.add_like(forward, node, operands);
    for (size_t index = 0; index < outputs.size(); ++index) values[node.outputs[index]] = outputs[index];
  }
  for (const Result& result : forward.results) graph.results.push_back({result.name, values[result.value].id});
  return graph;
}

}  // namespace redco
