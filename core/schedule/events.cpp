#include "core/schedule/events.h"

#include <deque>
#include <map>
#include <utility>

#include "core/ir/ops/movement.h"

namespace redco {
namespace {

// Packing for a collective, and adding up or offloading what it delivers, would hold the computation up if it had to
// wait between them.
bool serves_traffic(const ShardedGraph& sharded, const Instruction& instruction) {
  const Node& node = sharded.graph.nodes[instruction.node];
  return (std::holds_alternative<Launch>(instruction.work) || std::holds_alternative<Move>(instruction.work)) &&
         (communicates(node) ||
          (reshard_kind(node) == Reshard::Kind::accumulate && communicates(sharded.graph.producer(node.inputs[0]))));
}

// For each instruction of the program, the bytes that would be free once it has run.
std::vector<int64_t> find_freed_bytes(const Program& program) {
  std::vector<size_t> last_uses(program.buffers.size());
  size_t count = 0;
  for (const Segment& segment : program.segments) {
    for (const Instruction& instruction : segment.instructions) {
      ++count;
      for_each_operand(instruction, [&](const Ref& ref, Access) { last_uses[ref.buffer] = count; });
    }
  }
  std::vector<int64_t> freed(count);
  for (size_t id = 0; id < last_uses.size(); ++id) {
    if (last_uses[id] > 0 && !program.buffers[id].persists) freed[last_uses[id] - 1] += program.buffers[id].bytes;
  }
  return freed;
}

constexpr std::array kSideStreams{Stream::communication, Stream::copy, Stream::between_hosts, Stream::copy_back};

// The work of one of those that the compute stream has not waited for.
struct SideStream {
  struct Pending {
    Event event = 0;
    int64_t freed_bytes = 0;
    std::vector<BufferId> buffers;
  };
  std::deque<Pending> pending;
  int64_t issued = 0;
  int64_t held_bytes = 0;
  bool has_caught_up = false;  // with all that the compute stream has been given
  // For each buffer, the number of the last instruction here to do so, from 1.
  std::vector<int64_t> last_writes;
  std::vector<int64_t> last_touches;
};

class EventPlacer {
 public:
  EventPlacer(const Program& program, int64_t most_held_bytes) : program_(program), most_held_bytes_(most_held_bytes) {
    for (SideStream& side : sides_) side.last_writes = side.last_touches = std::vector<int64_t>(program.buffers.size());
  }

  // One on the side brings up to four events with it.
  void reserve(const std::vector<Instruction>& instructions) {
    const auto computing = std::ranges::count(instructions, Stream::compute, &Instruction::stream);
    placed_.reserve(instructions.size() + 4 * (instructions.size() - computing));
  }

  void add(Instruction&& instruction, int64_t freed_bytes) {
    for (const Stream other : kSideStreams) {
      if (other == instruction.stream) continue;
      int64_t needed = 0;
      for_each_operand(instruction, [&](const Ref& ref, Access access) {
        const std::vector<int64_t>& last = access == Access::read ? side(other).last_writes : side(other).last_touches;
        needed = std::max(needed, last[first_in_place(program_, ref.buffer)]);
      });
      if (carries_traffic(other) && carries_traffic(instruction.stream)) {
        wait_beside(instruction.stream, side(other), needed);
      } else {
        wait_for(other, needed);
      }
    }
    if (instruction.stream == Stream::compute) {
      append_to_compute(std::move(instruction));
    } else {
      append_to_side(std::move(instruction), freed_bytes);
    }
  }

  // Nothing is in flight between segments, so that one can be repeated.
  std::vector<Instruction> end_segment() {
    for (const Stream stream : kSideStreams) {
      wait_for(stream, side(stream).issued);
      side(stream).has_caught_up = false;
    }
    return std::exchange(placed_, {});
  }

 private:
  static constexpr Event kComputeEvent = 0;

  SideStream& side(Stream stream) { return sides_[static_cast<size_t>(stream) - 1]; }

  void append_to_compute(Instruction&& instruction) {
    placed_.push_back(std::move(instruction));
    for (SideStream& each : sides_) each.has_caught_up = false;
  }

  // It starts after all the computation before it, which makes any memory that the plan has freed by now safe to use.
  void append_to_side(Instruction&& instruction, int64_t freed_bytes) {
    const Stream stream = instruction.stream;
    SideStream& own = side(stream);
    while (own.held_bytes > 0 && own.held_bytes + freed_bytes > most_held_bytes_) {
      wait_for(stream, own.issued - std::ssize(own.pending) + 1);
    }
    if (!std::exchange(own.has_caught_up, true)) {
      placed_.push_back({Record{kComputeEvent}, Stream::compute});
      placed_.push_back({Wait{kComputeEvent}, stream});
    }
    if (free_events_.empty()) free_events_.push_back(++last_event_);
    SideStream::Pending& pending = own.pending.emplace_back(SideStream::Pending{free_events_.back(), freed_bytes});
    free_events_.pop_back();
    ++own.issued;
    own.held_bytes += freed_bytes;
    for_each_operand(instruction, [&](const Ref& ref, Access access) {
      const BufferId place = first_in_place(program_, ref.buffer);
      own.last_touches[place] = own.issued;
      if (access != Access::read) own.last_writes[place] = own.issued;
      pending.buffers.push_back(ref.buffer);
    });
    placed_.push_back(std::move(instruction));
    placed_.push_back({Record{pending.event}, stream});
  }

  // One level of a collective waits for the other, and the computation for neither.
  void wait_beside(Stream waiting, const SideStream& other, int64_t number) {
    const int64_t first_pending = other.issued - std::ssize(other.pending) + 1;
    if (number >= first_pending) placed_.push_back({Wait{other.pending[number - first_pending].event}, waiting});
  }

  void wait_for(Stream stream, int64_t number) {
    SideStream& other = side(stream);
    if (number <= other.issued - std::ssize(other.pending)) return;
    Wait wait;
    for (; number > other.issued - std::ssize(other.pending); other.pending.pop_front()) {
      const SideStream::Pending& oldest = other.pending.front();
      wait.event = oldest.event;
      wait.releases.insert(wait.releases.end(), oldest.buffers.begin(), oldest.buffers.end());
      other.held_bytes -= oldest.freed_bytes;
      free_events_.push_back(oldest.event);
    }
    append_to_compute({std::move(wait), Stream::compute});
  }

  const Program& program_;
  int64_t most_held_bytes_;
  std::array<SideStream, kSideStreams.size()> sides_;
  std::vector<Event> free_events_;
  Event last_event_ = kComputeEvent;
  std::vector<Instruction> placed_;
};

}  // namespace

void serialize_streams(Program& program) {
  for (Segment& segment : program.segments) {
    std::vector<Instruction> ordered;
    Stream current = Stream::compute;
    const auto switch_to = [&](Stream next) {
      if (next == current) return;
      const auto event = static_cast<Event>(current);
      ordered.push_back({Record{event}, std::exchange(current, next)});
      ordered.push_back({Wait{event}, next});
    };
    for (Instruction& instruction : segment.instructions) {
      switch_to(instruction.stream);
      ordered.push_back(std::move(instruction));
    }
    switch_to(Stream::compute);
    segment.instructions = std::move(ordered);
  }
}

std::vector<bool> find_traffic_leaving_host(const ShardedGraph& sharded, int rank, int host_size) {
  const Graph& graph = sharded.graph;
  std::vector<bool> leaves(graph.nodes.size());
  if (host_size == 0) return leaves;
  std::map<AxisSet, bool> groups;
  for (const NodeId id : sharded.order) {
    const Node& node = graph.nodes[id];
    if (reshard_kind(node) == Reshard::Kind::accumulate) leaves[id] = leaves[graph.values[node.inputs[0]].producer];
    if (!communicates(node)) continue;
    const auto [group, is_new] = groups.try_emplace(sharded.axes_of(node));
    if (is_new) {
      group->second = std::ranges::any_of(
          sharded.mesh.group(sharded.mesh.place_of(rank), group->first),
          [&](const Place& member) { return sharded.mesh.rank_of(member) / host_size != rank / host_size; });
    }
    leaves[id] = group->second;
  }
  return leaves;
}

void overlap_streams(Program& program, const ShardedGraph& sharded, int host_size) {
  const std::vector<bool> leaves_host = find_traffic_leaving_host(sharded, program.rank, host_size);
  const std::vector<int64_t> freed_bytes = find_freed_bytes(program);
  // What only unfinished traffic still holds is bounded, by a little more than one run of it leaves behind.
  int64_t largest_run = 0;
  int64_t run = 0;
  auto freed = freed_bytes.begin();
  for (Segment& segment : program.segments) {
    for (Instruction& instruction : segment.instructions) {
      if (serves_traffic(sharded, instruction)) instruction.stream = Stream::communication;
      // All of a pipeline's transfers take one stream, so that they keep their order.
      const auto* exchange = std::get_if<Exchange>(&instruction.work);
      const bool is_far =
          exchange != nullptr && exchange->crosses_stages ? host_size > 0 : leaves_host[instruction.node];
      if (instruction.stream == Stream::communication && is_far) instruction.stream = Stream::between_hosts;
      run = instruction.stream == Stream::compute ? 0 : run + *freed;
      largest_run = std::max(largest_run, run);
      ++freed;
    }
  }
  EventPlacer placer(program, largest_run + largest_run / 2);
  freed = freed_bytes.begin();
  for (Segment& segment : program.segments) {
    placer.reserve(segment.instructions);
    for (Instruction& instruction : segment.instructions) placer.add(std::move(instruction), *freed++);
    segment.instructions = placer.end_segment();
  }
}

}  // namespace redco
