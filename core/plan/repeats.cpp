#include "core/plan/repeats.h"

#include <map>

#include "core/base/random.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/sources.h"
#include "core/shard/propagate.h"

namespace redco {
namespace {

// Layers are alike if they run the same ops on the same dimensions. Attributes, such as a scale, do not change the
// cost.
std::vector<uint64_t> fingerprint_blocks(const Graph& step) {
  std::vector<uint64_t> prints(step.blocks.size());
  for (const Node& node : step.nodes) {
    if (is_free_source(step, node)) continue;
    uint64_t& print = prints[node.site.block];
    print = fold(fold(print, std::hash<std::string_view>()(node.op.name())),
                 static_cast<uint64_t>(node.op.flops(step.signature(node))));
    const auto add_dims = [&](ValueId value) {
      for (const Dim& dim : step.shape(value))
        print = fold(fold(print, std::hash<std::string_view>()(dim.name.text())), dim.size);
    };
    std::ranges::for_each(node.outputs, add_dims);
    if (!node.op.is<Add>()) std::ranges::for_each(node.inputs, add_dims);
  }
  return prints;
}

// For each block, the place of the one that stands for it. Only a pattern's repeats are dropped, so that the blocks
// that stay still form a chain.
std::vector<int> find_stand_ins(const Graph& step) {
  const std::vector<uint64_t> prints = fingerprint_blocks(step);
  const auto are_alike = [&](size_t a, size_t b) {
    return prints[a] == prints[b] && step.blocks[a].kind == Block::Kind::layer &&
           step.blocks[b].kind == Block::Kind::layer;
  };
  std::vector<int> places;
  std::vector<size_t> kept;
  for (size_t block = 0; block < step.blocks.size(); ++block) {
    places.push_back(static_cast<int>(kept.size()));
    kept.push_back(block);
    for (int period = 1; 2 * period <= std::ssize(kept); ++period) {
      if (!std::equal(kept.end() - period, kept.end(), kept.end() - 2 * period, are_alike)) continue;
      kept.resize(kept.size() - period);
      for (int& place : places) place -= place >= std::ssize(kept) ? period : 0;
      break;
    }
  }
  return places;
}

}  // namespace

FoldedStep fold_repeated_layers(const Graph& step) {
  FoldedStep folded{{.states = step.states}, find_stand_ins(step)};
  Graph& graph = folded.graph;
  for (size_t block = 0; block < step.blocks.size(); ++block) {
    if (folded.kinds[block] == std::ssize(graph.blocks)) graph.blocks.push_back(step.blocks[block]);
  }

  // Each pass keeps the layer that it meets first. The others' values stand for that one's, position by position.
  std::map<std::pair<int, Phase>, std::vector<NodeId>> kept;
  std::map<std::pair<int, Phase>, size_t> seen;
  std::vector<Value> values(step.values.size());
  // A dropped layer's input is its stand-in's input, though the layer that made it stands for that same stand-in.
  std::map<std::pair<int, ValueId>, Value> block_inputs;
  const auto value_in = [&](int block, ValueId id) {
    const auto input = block_inputs.find({block, id});
    return input == block_inputs.end() ? values[id] : input->second;
  };
  for (const Node& node : step.nodes) {
    graph.site = {folded.kinds[node.site.block], node.site.phase};
    std::vector<NodeId>& kept_nodes = kept[{graph.site.block, node.site.phase}];
    const bool is_source = is_free_source(step, node);
    const size_t position = is_source ? kept_nodes.size() : seen[{node.site.block, node.site.phase}]++;
    const NodeId stand_in =
        position < kept_nodes.size() ? kept_nodes[position] : static_cast<NodeId>(graph.nodes.size());
    if (position == kept_nodes.size()) {
      std::vector<Value> inputs;
      for (const ValueId input : node.inputs) {
        const bool is_repeated_term = node.op.is<Add>() && std::ranges::count(node.inputs, input) == 1 &&
                                      std::ranges::count(inputs, values[input].id, &Value::id) != 0;
        if (!is_repeated_term) inputs.push_back(value_in(node.site.block, input));
      }
      graph.add_like(step, node, inputs);
      if (!is_source) kept_nodes.push_back(stand_in);
    } else if (node.site.phase == Phase::forward && node.inputs.size() == graph.nodes[stand_in].inputs.size()) {
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        if (step.producer(node.inputs[index]).site.block == node.site.block) continue;
        block_inputs.emplace(std::pair(node.site.block, node.inputs[index]),
                             graph.value(graph.nodes[stand_in].inputs[index]));
      }
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      values[node.outputs[index]] = graph.value(graph.nodes[stand_in].outputs[index]);
    }
  }
  for (const Result& result : step.results) graph.results.push_back({result.name, values[result.value].id});

  // Copying the dropped layers' states along would be most of a probe's work.
  graph.states.clear();
  for (Node& node : graph.nodes) {
    const auto* state = node.op.get_if<State>();
    if (state == nullptr) continue;
    graph.states.push_back(step.states[state->index]);
    node.op = State{static_cast<int>(graph.states.size()) - 1};
  }
  return folded;
}

Graph with_rows(Graph step, int64_t rows) {
  std::vector<Symbol> row_dims{Symbol(kBatchDim)};
  const auto counts_rows = [&](const Dim& dim) { return std::ranges::count(row_dims, dim.name) > 0; };
  for (const Node& node : step.nodes) {
    if (!node.rules.renames) continue;
    const Shape& from = step.shape(node.inputs[0]);
    const Shape& to = step.shape(node.outputs[0]);
    for (size_t dim = 0; dim < from.size(); ++dim) {
      if (counts_rows(from[dim]) && !counts_rows(to[dim])) row_dims.push_back(to[dim].name);
    }
  }
  for (ValueInfo& value : step.values) {
    for (Dim& dim : value.type.shape) dim.size = counts_rows(dim) ? rows : dim.size;
  }
  return step;
}

}  // namespace redco
