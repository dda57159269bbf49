#include "core/schedule/bundle.h"

#include <iterator>
#include <limits>
#include <unordered_set>

#include "core/base/random.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/movement.h"

namespace redco {
namespace {

bool takes_many_tensors(const Node& node) {
  return (communicates(node) && reshard_kind(node) != Reshard::Kind::exchange) || node.rules.common_inputs;
}

// Whether it works out a new tensor, or changes a state, in a kernel of its own.
bool is_heavy(const Graph& graph, const Node& node) {
  if (node.inputs.empty() || node.rules.common_inputs || node.rules.rearranges) return false;
  return node.outputs.empty() || !graph.shape(node.outputs[0]).empty();
}

}  // namespace

Bundler::Bundler(const ShardedGraph& sharded, const Agenda& agenda, bool merges)
    : sharded_(sharded),
      agenda_(agenda),
      merges_(merges),
      users_(sharded.find_users()),
      depths_(sharded.graph.nodes.size(), -1) {}

std::vector<BlockWork> Bundler::by_block(const std::vector<NodeId>& ids) {
  const Graph& graph = sharded_.graph;
  const auto layer_of = [&](NodeId id) {
    const int block = graph.nodes[id].site.block;
    return graph.blocks[block].kind == Block::Kind::layer ? block : -1;
  };
  const std::vector<bool> is_closing = find_closing(ids);
  std::vector<BlockWork> blocks;
  for (auto at = ids.begin(); at != ids.end();) {
    BlockWork& block = blocks.emplace_back();
    block.is_layer = layer_of(*at) >= 0;
    std::vector<NodeId> opening;
    std::vector<NodeId> closing;
    for (const int layer = layer_of(*at); at != ids.end() && layer_of(*at) == layer; ++at) {
      if (agenda_.is_weight[graph.nodes[*at].outputs[0]]) {
        opening.push_back(*at);
      } else if (is_closing[at - ids.begin()]) {
        closing.push_back(*at);
      } else {
        block.middle.push_back({*at});
      }
    }
    block.opening = by_depth(opening);
    block.closing = by_depth(closing);
  }
  return blocks;
}

std::vector<Bundle> Bundler::for_update(const std::vector<NodeId>& ids) {
  std::vector<Bundle> bundles;
  for (auto begin = ids.begin(); begin != ids.end();) {
    const auto heavy =
        std::find_if(begin, ids.end(), [&](NodeId id) { return is_heavy(sharded_.graph, sharded_.graph.nodes[id]); });
    std::ranges::move(by_depth({begin, heavy}), std::back_inserter(bundles));
    if (heavy == ids.end()) break;
    bundles.push_back({*heavy});
    begin = heavy + 1;
  }
  return bundles;
}

std::vector<Bundle> Bundler::by_depth(const std::vector<NodeId>& ids) {
  std::vector<std::pair<Key, NodeId>> keyed;
  for (const NodeId id : ids) {
    depths_[id] = 0;
    for (const ValueId input : sharded_.graph.nodes[id].inputs) {
      depths_[id] = std::max(depths_[id], depths_[sharded_.graph.values[input].producer] + 1);
    }
    keyed.emplace_back(key_of(id), id);
  }
  for (const NodeId id : ids) depths_[id] = -1;

  std::ranges::stable_sort(keyed, [](const auto& a, const auto& b) { return a.first.tied() < b.first.tied(); });
  std::vector<Bundle> bundles;
  for (size_t index = 0; index < keyed.size(); ++index) {
    const auto& [key, id] = keyed[index];
    if (!merges_ || index == 0 || key.tied() != keyed[index - 1].first.tied() ||
        !takes_many_tensors(sharded_.graph.nodes[id]))
      bundles.emplace_back();
    bundles.back().push_back(id);
  }
  return bundles;
}

// For each of `ids`, whether it completes a gradient that none of the others needs. The sum over the loss's chunks
// stays where it is, so that their loop does not grow.
std::vector<bool> Bundler::find_closing(const std::vector<NodeId>& ids) const {
  std::vector<bool> is_closing(ids.size());
  std::unordered_set<NodeId> staying;
  for (size_t index = ids.size(); index-- > 0;) {
    const Node& node = sharded_.graph.nodes[ids[index]];
    is_closing[index] =
        follows_producer(node) && agenda_.is_gradient[node.outputs[0]] &&
        !sharded_.placements[ids[index]].loops.has(kChunkAxis) &&
        std::ranges::none_of(users_[node.outputs[0]], [&](NodeId user) { return staying.contains(user); });
    if (!is_closing[index]) staying.insert(ids[index]);
  }
  return is_closing;
}

Bundler::Key Bundler::key_of(NodeId id) const {
  const Graph& graph = sharded_.graph;
  const Node& node = graph.nodes[id];
  const Placement& placement = sharded_.placements[id];
  // A state changes only after all have read it.
  const int depth = is_state_update(node) ? std::numeric_limits<int>::max() : depths_[id];
  Key key{depth, placement.stage, node.op.name(), placement.loops, agenda_.awaited_loops[id]};
  if (const std::optional<Reshard::Kind> kind = reshard_kind(node)) {
    key.axes = sharded_.axes_of(node);
    key.details = {static_cast<size_t>(*kind), static_cast<size_t>(graph.type(node.inputs[0]).dtype),
                   static_cast<size_t>(sharded_.layouts[node.inputs[0]].reduction)};
  } else if (node.rules.common_inputs) {
    key.details[0] = std::hash<std::string>()(node.op.attributes());
    for (int input = 0; input < *node.rules.common_inputs; ++input)
      key.details[1] = fold(key.details[1], node.inputs[input]);
    // Outputs can be merged only as the terms of one sum.
    if (node.outputs.empty()) return key;
    const std::vector<NodeId>& users = users_[node.outputs[0]];
    const bool is_term = users.size() == 1 && graph.nodes[users[0]].op.is<Add>() &&
                         graph.shape(graph.nodes[users[0]].outputs[0]) == graph.shape(node.outputs[0]);
    key.details[2] = is_term ? users[0] : id;
  }
  return key;
}

std::vector<Bundle> order_plainly(const std::vector<BlockWork>& blocks) {
  std::vector<Bundle> ordered;
  for (const BlockWork& block : blocks) {
    for (const auto* part : {&block.opening, &block.middle, &block.closing}) {
      ordered.insert(ordered.end(), part->begin(), part->end());
    }
  }
  return ordered;
}

}  // namespace redco
