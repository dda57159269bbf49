#include "core/shard/sweeps.h"

#include <algorithm>
#include <span>
#include <utility>

namespace redco {
namespace {

using Nodes = std::span<const NodeId>;

// Copies the graph a stretch at a time. Each stretch has a loop of its own, and takes what earlier ones made as given.
class Sweeper {
 public:
  Sweeper(ShardedGraph& sharded, AxisSet loop, int Placement::*sweep)
      : sharded_(sharded),
        graph_(sharded.graph),
        loop_(loop),
        sweep_(sweep),
        facts_(graph_.nodes.size()),
        latest_(graph_.values.size()) {}

  void run(const std::vector<Nodes>& stretches) && {
    std::vector<int> lasts;
    for (const Nodes stretch : stretches) lasts.push_back(find_earliest(stretch, static_cast<int>(lasts.size())));
    if (lasts.size() == 1 && lasts[0] == 0) return;
    ShardedGraph result{without_nodes(graph_), sharded_.mesh};
    for (int index = 0, number = 0; index < std::ssize(stretches); ++index) {
      choose_sweeps(stretches[index], lasts[index]);
      for (int sweep = 0; sweep <= lasts[index]; ++sweep, ++number) {
        for (const NodeId id : members_of(stretches[index], sweep)) append_copy(id, number, result);
      }
    }
    for (const Result& each : graph_.results) result.graph.results.push_back({each.name, latest_[each.value]});
    sharded_ = std::move(result);
  }

 private:
  static constexpr int kWhereNeeded = -1;

  struct Facts {
    int stretch = -1;
    int earliest = 0;    // the first sweep at whose start all the totals that it depends on are known
    bool feeds = false;  // its stretch's loop
    int sweep = 0;
    bool is_needed = false;  // by the sweep that is being listed
  };

  bool is_in_loop(NodeId id) const { return !(sharded_.placements[id].loops & loop_).empty(); }

  // Whether each iteration has its own outputs, where the node that ends a loop has one for all.
  bool varies(NodeId id) const {
    return is_in_loop(id) && !(sharded_.loops_of(graph_.nodes[id].outputs.at(0)) & loop_).empty();
  }

  // Those in the node's own stretch.
  template <typename Visit>
  void for_each_producer(NodeId id, const Visit& visit) {
    for (const ValueId input : graph_.nodes[id].inputs) {
      const NodeId producer = graph_.values[input].producer;
      if (facts_[producer].stretch == facts_[id].stretch) visit(producer, facts_[producer]);
    }
  }

  // Returns the stretch's last sweep.
  int find_earliest(Nodes stretch, int index) {
    int last = 0;
    for (const NodeId id : stretch) {
      Facts& own = facts_[id] = {.stretch = index};
      for_each_producer(id, [&](NodeId producer, const Facts& made) {
        const bool is_total = is_in_loop(producer) && !varies(producer);
        own.earliest = std::max(own.earliest, made.earliest + (is_total ? 1 : 0));
      });
      last = std::max(last, is_in_loop(id) ? own.earliest : 0);
    }
    return last;
  }

  // What the loop needs is made as early as it can be. All else waits for the last sweep, which has to recompute the
  // forward pass in any case.
  void choose_sweeps(Nodes stretch, int last) {
    for (size_t index = stretch.size(); index-- > 0;) {
      const NodeId id = stretch[index];
      if (facts_[id].feeds || is_in_loop(id)) for_each_producer(id, [](NodeId, Facts& made) { made.feeds = true; });
    }
    for (const NodeId id : stretch) {
      Facts& own = facts_[id];
      own.sweep = last;
      if (is_in_loop(id)) {
        if (own.feeds) own.sweep = varies(id) ? kWhereNeeded : own.earliest;
      } else if (follows_producer(graph_.nodes[id])) {
        for_each_producer(id, [&](NodeId, const Facts& made) { own.sweep = made.sweep; });
      } else if (own.feeds) {
        own.sweep = std::max(own.earliest - 1, 0);
      }
    }
  }

  std::vector<NodeId> members_of(Nodes stretch, int sweep) {
    std::vector<NodeId> members;
    for (size_t index = stretch.size(); index-- > 0;) {
      const NodeId id = stretch[index];
      if (!std::exchange(facts_[id].is_needed, false) && facts_[id].sweep != sweep) continue;
      members.push_back(id);
      for_each_producer(id, [](NodeId, Facts& made) { made.is_needed = made.sweep == kWhereNeeded; });
    }
    std::ranges::reverse(members);
    return members;
  }

  void append_copy(NodeId id, int sweep, ShardedGraph& result) {
    const NodeId copy = result.order.emplace_back(static_cast<NodeId>(result.graph.nodes.size()));
    Node& node = result.graph.nodes.emplace_back(graph_.nodes[id]);
    result.placements.emplace_back(sharded_.placements[id]).*sweep_ = sweep;
    for (ValueId& input : node.inputs) input = latest_[input];
    for (ValueId& output : node.outputs) {
      result.graph.values.push_back({graph_.type(output), copy});
      result.layouts.push_back(sharded_.layouts[output]);
      output = latest_[output] = static_cast<ValueId>(result.layouts.size()) - 1;
    }
  }

  ShardedGraph& sharded_;
  const Graph& graph_;
  AxisSet loop_;
  int Placement::*sweep_;
  std::vector<Facts> facts_;
  std::vector<ValueId> latest_;  // each value's last copy
};

// The loss has a loop over chunks, and so has each pass of a chunked layer, in each sweep of the loops around them.
std::vector<Nodes> find_chunked_stretches(const ShardedGraph& sharded) {
  const Graph& graph = sharded.graph;
  std::vector<Nodes> stretches;
  auto begin = sharded.order.begin();
  bool has_loop = false;
  Site owner;
  for (auto at = begin; at != sharded.order.end(); ++at) {
    const Placement& placement = sharded.placements[*at];
    const Site site = graph.nodes[*at].site;
    const Site own = graph.blocks[site.block].kind == Block::Kind::layer ? site : Site{-1};
    const bool is_chunked = placement.loops.has(kChunkAxis);
    if (placement.sweep != sharded.placements[*begin].sweep || (is_chunked && has_loop && owner != own)) {
      stretches.emplace_back(std::exchange(begin, at), at);
      has_loop = false;
    }
    if (is_chunked) owner = own;
    has_loop |= is_chunked;
  }
  stretches.emplace_back(begin, sharded.order.end());
  return stretches;
}

}  // namespace

void add_sweeps(ShardedGraph& sharded) {
  // A node in the loop over chunks runs within the other two, and is recomputed with them.
  if (sharded.mesh.size({kMicroBatchAxis, kLaneAxis}) > 1)
    Sweeper(sharded, kTimeAxes, &Placement::sweep).run({sharded.order});
  if (sharded.mesh.size({kChunkAxis}) > 1)
    Sweeper(sharded, {kChunkAxis}, &Placement::chunk_sweep).run(find_chunked_stretches(sharded));
}

}  // namespace redco
