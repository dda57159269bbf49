#include "core/schedule/recompute.h"

#include "core/ir/ops/sources.h"

namespace redco {
namespace {

// Values that are not activations cost nothing to keep, or are kept for the whole step anyway.
std::vector<bool> find_activations(const Graph& graph) {
  std::vector<bool> from_input(graph.values.size());
  std::vector<bool> is_activation(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool reads_input = std::ranges::any_of(node.inputs, [&](ValueId input) { return from_input[input]; });
    for (const ValueId output : node.outputs) {
      from_input[output] = reads_input || node.op.is<Input>();
      is_activation[output] = reads_input;
    }
  }
  return is_activation;
}

std::vector<bool> find_dropped(const Graph& graph, const std::vector<Recompute>& blocks) {
  const std::vector<bool> is_activation = find_activations(graph);
  std::vector<bool> is_kept(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.site.phase != Phase::backward) continue;
    for (const ValueId input : node.inputs) is_kept[input] = true;
  }
  std::vector<bool> is_dropped(graph.values.size());
  for (const Node& node : graph.nodes) {
    const Recompute mode = blocks[node.site.block];
    if (node.site.phase != Phase::forward || mode == Recompute::none) continue;
    const bool is_cheap = !node.op.has_flops() && std::ranges::all_of(node.inputs, [&](ValueId id) {
      return is_kept[id] || !is_activation[id];
    });
    for (const ValueId output : node.outputs) {
      is_dropped[output] = is_activation[output] && (mode >= Recompute::full || is_cheap);
    }
  }
  return is_dropped;
}

class Recomputation {
 public:
  Recomputation(const Graph& graph, const std::vector<Recompute>& blocks)
      : graph_(graph),
        is_dropped_(find_dropped(graph, blocks)),
        result_(without_nodes(graph)),
        first_(graph.values.size()),
        again_(graph.values.size()) {}

  Graph run() && {
    for (const Node& node : graph_.nodes) copy(node, node.site, first_);
    for (const Result& result : graph_.results) result_.results.push_back({result.name, first_[result.value].id});
    return std::move(result_);
  }

 private:
  void copy(const Node& node, Site site, std::vector<Value>& copies) {
    std::vector<Value> inputs;
    for (const ValueId input : node.inputs) {
      const Node& producer = graph_.producer(input);
      const bool is_made_again =
          site.phase == Phase::backward && is_dropped_[input] && producer.site.block == site.block;
      if (is_made_again && !again_[input]) copy(producer, site, again_);
      inputs.push_back(is_made_again ? again_[input] : first_[input]);
    }
    result_.site = site;
    const std::vector<Value> outputs = result_.add_like(graph_, node, inputs);
    for (size_t index = 0; index < outputs.size(); ++index) copies[node.outputs[index]] = outputs[index];
  }

  const Graph& graph_;
  std::vector<bool> is_dropped_;
  Graph result_;
  std::vector<Value> first_;
  std::vector<Value> again_;
};

}  // namespace

std::vector<Recompute> recompute_of_blocks(const Graph& graph, const Strategy& strategy) {
  std::vector<Recompute> modes;
  for (int block = 0; block < std::ssize(graph.blocks); ++block) modes.push_back(recompute_of(graph, strategy, block));
  return modes;
}

Graph recompute(const Graph& graph, const std::vector<Recompute>& blocks) { return Recomputation(graph, blocks).run(); }

}  // namespace redco
