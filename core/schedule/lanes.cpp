#include "core/schedule/lanes.h"

#include <cmath>

namespace redco {
namespace {

using Position = BundleSpan::iterator;

// What a lane runs before it gives way to the next.
struct Leg {
  BundleSpan body;  // its products, and the urgent collectives after them
  // More urgent collectives, with nothing between them that is worth hiding under. Under sequence parallelism, this is
  // the norm and the gather that follow a scatter.
  BundleSpan tail;
};

class Interleaver {
 public:
  Interleaver(const ShardedGraph& sharded, const Agenda& agenda, BundleSpan bundles)
      : sharded_(sharded), agenda_(agenda), bundles_(bundles), chunked_(chunked_part(sharded, bundles)) {}

  // A tail runs in the middle of the next body, so that there are products both before and after it.
  std::vector<LaneRun> run() const {
    std::vector<LaneRun> runs;
    LaneRun tail;
    for (const Leg& leg : find_legs()) {
      for (int lane = 0; lane < sharded_.mesh.lanes(); ++lane) {
        const auto middle = tail.bundles.empty() ? leg.body.end() : middle_of(leg.body);
        runs.insert(runs.end(), {{lane, {leg.body.begin(), middle}}, tail, {lane, {middle, leg.body.end()}}});
        tail = {lane, leg.tail};
      }
    }
    runs.push_back(tail);
    std::erase_if(runs, [](const LaneRun& each) { return each.bundles.empty(); });
    return runs;
  }

 private:
  const Node& node_of(const Bundle* bundle) const { return sharded_.graph.nodes[bundle->front()]; }
  bool may_cut_before(Position at) const { return at <= chunked_.begin() || at >= chunked_.end(); }

  // Just after the next run of urgent collectives.
  Position next_wait(Position at) const {
    const auto urgent = [&](const Bundle* bundle) { return is_urgent(sharded_, agenda_, *bundle); };
    do {
      ++at;
    } while (at != bundles_.end() && (!urgent(at[-1]) || urgent(*at) || !may_cut_before(at)));
    return at;
  }

  std::vector<Leg> find_legs() const {
    std::vector<Leg> legs;
    for (auto begin = bundles_.begin(), end = begin; begin != bundles_.end(); begin = end) {
      end = next_wait(begin);
      const bool has_products =
          std::any_of(begin, end, [&](const Bundle* each) { return node_of(each).op.has_flops(); });
      if (has_products || legs.empty()) {
        legs.push_back({{begin, end}, {end, end}});
      } else {
        legs.back().tail = {legs.back().tail.begin(), end};
      }
    }
    return legs;
  }

  // The cut that leaves the most even FLOPs on its two sides.
  Position middle_of(BundleSpan body) const {
    std::vector<double> before{0};
    for (const Bundle* bundle : body) {
      const Node& node = node_of(bundle);
      before.push_back(before.back() + (node.op.has_flops() ? node.op.flops(sharded_.graph.signature(node)) : 0));
    }
    const auto imbalance = [&](Position at) { return std::abs(2 * before[at - body.begin()] - before.back()); };
    auto middle = body.begin();
    for (auto at = body.begin(); at != body.end(); ++at) {
      if (may_cut_before(at) && imbalance(at) < imbalance(middle)) middle = at;
    }
    return middle;
  }

  const ShardedGraph& sharded_;
  const Agenda& agenda_;
  BundleSpan bundles_;
  BundleSpan chunked_;
};

}  // namespace

std::vector<LaneRun> interleave_lanes(const ShardedGraph& sharded, const Agenda& agenda, BundleSpan bundles) {
  if (sharded.mesh.lanes() == 1) return {{0, bundles}};
  return Interleaver(sharded, agenda, bundles).run();
}

BundleSpan chunked_part(const ShardedGraph& sharded, BundleSpan bundles) {
  const auto is_chunked = [&](const Bundle* bundle) {
    return sharded.placements[bundle->front()].loops.has(kChunkAxis);
  };
  const auto begin = std::ranges::find_if(bundles, is_chunked);
  return {begin, std::max(begin, std::find_if(bundles.rbegin(), bundles.rend(), is_chunked).base())};
}

BundleSpan first_chunk_sweep(const ShardedGraph& sharded, BundleSpan bundles) {
  const BundleSpan all = chunked_part(sharded, bundles);
  const auto next = std::ranges::find_if(all, [&](const Bundle* bundle) {
    const Placement& placement = sharded.placements[bundle->front()];
    return placement.loops.has(kChunkAxis) && placement.chunk_sweep != sharded.placements[all[0]->front()].chunk_sweep;
  });
  return chunked_part(sharded, {all.begin(), next});
}

}  // namespace redco
