#include "core/schedule/offload.h"

#include <map>
#include <utility>

#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/shard/sharded_graph.h"

namespace redco {
namespace {

// Loads that are under way take the device's memory, so they may be only so many of a layer's largest. That is most of
// a layer, which is what a backward pass needs to find ready when it recomputes.
constexpr int64_t kLargestBuffersAhead = 3;

void mark_gradients(Program& program, const Graph& graph, const Strategy& strategy) {
  for (const Segment& segment : program.segments) {
    for (const Instruction& instruction : segment.instructions) {
      const Node& node = graph.nodes[instruction.node];
      if (node.site.phase != Phase::update || node.op.is<Reshard>() || !strategy.offload_of(node.site.block).gradients)
        continue;
      for_each_operand(instruction, [&](const Ref& ref, Access) {
        program.buffers[ref.buffer].on_host |= program.buffers[ref.buffer].use == Use::gradients;
      });
    }
  }
}

// A block's gradient may be written over its input, and so reach the block before. What more blocks than those two
// read, such as the tokens' positions, stays on the device.
void mark_activations(Program& program, const Graph& graph, const Strategy& strategy) {
  struct Uses {
    bool is_forward = false;
    std::set<int> backward_blocks;
  };
  std::vector<Uses> uses(program.buffers.size());
  for (const Segment& segment : program.segments) {
    for (const Instruction& instruction : segment.instructions) {
      const Site site = running_site(graph, graph.nodes[instruction.node].site);
      for_each_operand(instruction, [&](const Ref& ref, Access) {
        Uses& own = uses[first_in_place(program, ref.buffer)];
        own.is_forward |= site.phase == Phase::forward;
        if (site.phase == Phase::backward) own.backward_blocks.insert(site.block);
      });
    }
  }
  for (BufferId id = 0; id < std::ssize(uses); ++id) {
    Buffer& buffer = program.buffers[id];
    const auto& [is_forward, blocks] = uses[first_in_place(program, id)];
    if (buffer.use != Use::activations || buffer.persists || !is_forward || blocks.empty() || blocks.size() > 2)
      continue;
    buffer.on_host = strategy.offload_of(*blocks.rbegin()).activations;
  }
}

// A stretch of one segment for which a buffer of the host's has a copy on the device.
struct Stay {
  BufferId home = 0;
  BufferId copy = 0;
  size_t first = 0, last = 0;  // instructions
  int visit = 0;               // in which it begins
  Phase phase = Phase::forward;
  bool needs_contents = false;
  bool is_written = false;
};

class Stager {
 public:
  Stager(Program& program, const Graph& graph, bool fetches_ahead)
      : program_(program),
        graph_(graph),
        fetches_ahead_(fetches_ahead),
        stays_left_(program.buffers.size()),
        is_made_(program.buffers.size()) {}

  void run() && {
    std::vector<std::vector<Stay>> stays;
    std::vector<std::vector<int>> visits;
    for (Segment& segment : program_.segments) {
      visits.push_back(number_visits(segment.instructions));
      stays.push_back(redirect_to_copies(segment.instructions, visits.back()));
    }
    for (size_t index = 0; index < stays.size(); ++index)
      add_moves(program_.segments[index], stays[index], visits[index]);
  }

 private:
  Site site_of(const Instruction& instruction) const {
    return running_site(graph_, graph_.nodes[instruction.node].site);
  }

  // A visit is a run of one block's kernels in one pass. Traffic for other blocks may run beside it.
  std::vector<int> number_visits(const std::vector<Instruction>& instructions) const {
    std::vector<int> visits;
    std::optional<Site> site;
    int visit = 0;
    for (const Instruction& instruction : instructions) {
      const Node& node = graph_.nodes[instruction.node];
      const bool computes = instruction.stream == Stream::compute && !node.op.is<Reshard>() && !node.inputs.empty();
      // The update has no use for a tensor once it has passed it.
      const bool is_update = site_of(instruction).phase == Phase::update;
      if (is_update || (computes && std::exchange(site, site_of(instruction)) != site_of(instruction))) ++visit;
      visits.push_back(visit);
    }
    return visits;
  }

  // A weight or a gradient stays for one visit, and an activation for one pass.
  std::vector<Stay> redirect_to_copies(std::vector<Instruction>& instructions, const std::vector<int>& visits) {
    std::vector<Stay> stays;
    std::map<BufferId, size_t> latest;
    for (size_t now = 0; now < instructions.size(); ++now) {
      const Site site = site_of(instructions[now]);
      for_each_operand(instructions[now], [&](Ref& ref, Access access) {
        const Buffer home = program_.buffers[ref.buffer];
        if (!home.on_host) return;
        const auto [entry, is_first] = latest.try_emplace(ref.buffer, stays.size());
        if (is_first || (home.use == Use::activations ? stays[entry->second].phase != site.phase
                                                      : stays[entry->second].visit != visits[now])) {
          entry->second = stays.size();
          stays.push_back(
              {ref.buffer, static_cast<BufferId>(program_.buffers.size()), now, now, visits[now], site.phase});
          program_.buffers.push_back({home.bytes, home.use});
          ++stays_left_[ref.buffer];
        }
        Stay& stay = stays[entry->second];
        stay.last = now;
        stay.needs_contents |= stay.first == now && (access != Access::write || ref.bytes < home.bytes);
        stay.is_written |= access != Access::read;
        if (graph_.blocks[site.block].kind == Block::Kind::layer) largest_bytes_ = std::max(largest_bytes_, home.bytes);
        ref.buffer = stay.copy;
      });
    }
    return stays;
  }

  // Nothing is loaded before it has been made, and nothing is stored that will not be loaded again.
  void drop_idle_moves(const Segment& segment, std::vector<Stay>& stays) {
    // A loop's next round reads what came from before the loop again, unless the round makes a new one in its place.
    std::vector<bool> is_for_next_round = is_made_;
    for (size_t id = 0; id < is_made_.size(); ++id) {
      if (const BufferId replaced = program_.buffers[id].replaces; replaced >= 0) is_for_next_round[replaced] = false;
    }
    for (Stay& stay : stays) {
      const Buffer& home = program_.buffers[stay.home];
      stay.needs_contents &= home.persists || is_made_[stay.home];
      stay.is_written &=
          --stays_left_[stay.home] > 0 || home.persists || (segment.repeats > 1 && is_for_next_round[stay.home]);
      is_made_[stay.home] = true;
    }
  }

  void add_moves(Segment& segment, std::vector<Stay>& stays, const std::vector<int>& visits) {
    drop_idle_moves(segment, stays);
    std::vector<Instruction>& instructions = segment.instructions;
    std::vector<Instruction> staged;
    const auto bytes_of = [&](const Stay& stay) { return stay.needs_contents ? program_.buffers[stay.home].bytes : 0; };
    const auto move = [&](BufferId from, BufferId to, Stream stream, size_t beside) {
      const int64_t bytes = program_.buffers[from].bytes;
      staged.push_back({Move{{from, 0, bytes}, {to, 0, bytes}}, stream, instructions[beside].node});
    };

    std::multimap<size_t, const Stay*> stores;  // of the stays that have their loads, by their last instruction
    std::map<BufferId, int> stores_to_come;
    auto loaded = stays.begin();
    auto begun = stays.begin();
    int64_t bytes_ahead = 0;
    const auto may_load = [&](const Stay& stay, size_t now) {
      if (stay.first == now) return true;
      const bool is_near = stay.phase == Phase::update ? site_of(instructions[now]).phase == Phase::update
                                                       : stay.visit <= visits[now] + 1;
      return fetches_ahead_ && is_near && stores_to_come[stay.home] == 0 &&
             bytes_ahead + bytes_of(stay) <= kLargestBuffersAhead * largest_bytes_;
    };
    for (size_t now = 0; now < instructions.size(); ++now) {
      for (; begun != loaded && begun->first == now; ++begun) bytes_ahead -= bytes_of(*begun);
      for (; loaded != stays.end() && may_load(*loaded, now); ++loaded) {
        if (loaded->needs_contents) move(loaded->home, loaded->copy, Stream::copy, loaded->first);
        if (loaded->is_written) ++stores_to_come[stores.emplace(loaded->last, &*loaded)->second->home];
        if (loaded->first == now) {
          ++begun;
        } else {
          bytes_ahead += bytes_of(*loaded);
        }
      }
      staged.push_back(instructions[now]);
      for (; !stores.empty() && stores.begin()->first == now; stores.erase(stores.begin())) {
        const Stay& stay = *stores.begin()->second;
        move(stay.copy, stay.home, Stream::copy_back, now);
        --stores_to_come[stay.home];
      }
    }
    instructions = std::move(staged);
  }

  Program& program_;
  const Graph& graph_;
  bool fetches_ahead_;
  int64_t largest_bytes_ = 0;
  std::vector<int> stays_left_;  // these two are for each buffer on the host
  std::vector<bool> is_made_;
};

}  // namespace

std::set<int> find_host_states(const Graph& step, const Strategy& strategy) {
  std::set<int> states;
  for (const Node& node : step.nodes) {
    const StateInfo* state = step.state_of(node);
    if (state == nullptr || (state->kind != StateKind::parameter && state->kind != StateKind::optimizer)) continue;
    const bool is_master = state->is_trained() && step.type(node.outputs[0]).dtype == DType::f32;
    const Offload what = strategy.offload_of(node.site.block);
    if (is_master || state->kind == StateKind::optimizer ? what.state : what.weights)
      states.insert(node.op.get<State>().index);
  }
  return states;
}

void offload(Program& program, const Graph& graph, const Strategy& strategy, const std::set<int>& host_states) {
  const Offload what = strategy.offloaded();
  if (!what.any() && host_states.empty()) return;
  if (what.activations) mark_activations(program, graph, strategy);
  if (what.gradients) mark_gradients(program, graph, strategy);
  for (const StateShard& shard : program.states)
    program.buffers[shard.buffer].on_host = host_states.contains(shard.state);
  Stager(program, graph, strategy.overlap).run();
}

}  // namespace redco
