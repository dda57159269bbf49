#include "core/schedule/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/schedule/arena.h"

namespace redco {
namespace {

// Places the buffers on the host, or those on the device, and returns the bytes that they take.
int64_t place_buffers(Program& program, const std::vector<Range>& lives, bool on_host) {
  if (std::ranges::count(program.buffers, on_host, &Buffer::on_host) == 0) return 0;
  int64_t persistent_bytes = 0;
  std::vector<Allocation> allocations(program.buffers.size());
  for (BufferId id = 0; id < std::ssize(program.buffers); ++id) {
    Buffer& buffer = program.buffers[id];
    if (buffer.on_host != on_host) continue;
    const int64_t bytes = round_up(buffer.bytes, kBufferAlignment);
    if (buffer.is_cache()) continue;
    if (buffer.persists) {
      buffer.offset = persistent_bytes;
      persistent_bytes += bytes;
    } else if (lives[id].size > 0) {
      Allocation& allocation = allocations[first_in_place(program, id)];
      // Buffers take each other's place in the order in which they were made.
      ensure(allocation.lifetimes.empty() || allocation.lifetimes.back().end() <= lives[id].begin,
             "buffer {} replaces one that is still in use", id);
      allocation.bytes = std::max(allocation.bytes, bytes);
      allocation.lifetimes.push_back(lives[id]);
    }
  }
  // The passes of a generation must agree on these places, so they follow the states' own order.
  std::map<int, BufferId> caches;
  for (const StateShard& shard : program.states) {
    if (!on_host && program.buffers[shard.buffer].is_cache()) caches[shard.state] = shard.buffer;
  }
  for (const auto& [state, id] : caches) {
    program.buffers[id].offset = persistent_bytes;
    persistent_bytes += round_up(program.buffers[id].bytes, kBufferAlignment);
  }
  const std::vector<int64_t> offsets = pack_arena(allocations);
  int64_t total_bytes = persistent_bytes;
  for (BufferId id = 0; id < std::ssize(program.buffers); ++id) {
    Buffer& buffer = program.buffers[id];
    if (buffer.on_host != on_host || buffer.persists) continue;
    buffer.offset = persistent_bytes + offsets[first_in_place(program, id)];
    total_bytes = std::max(total_bytes, buffer.offset + allocations[id].bytes);
  }
  return total_bytes;
}

// What the device holds at its fullest moment. Gaps count as buffers.
std::array<int64_t, kUseCount> peak_bytes_by_use(const Program& program, const std::vector<Range>& lives) {
  if (lives.empty()) return {};
  std::vector<int64_t> held(std::ranges::max(lives, {}, &Range::end).end() + 1);
  for (size_t id = 0; id < lives.size(); ++id) {
    if (program.buffers[id].persists || program.buffers[id].on_host) continue;
    held[lives[id].begin] += program.buffers[id].bytes;
    held[lives[id].end()] -= program.buffers[id].bytes;
  }
  std::partial_sum(held.begin(), held.end(), held.begin());
  const int64_t peak = std::ranges::max_element(held) - held.begin();

  std::array<int64_t, kUseCount> bytes{};
  for (size_t id = 0; id < lives.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    const bool is_alive = buffer.persists || (lives[id].begin <= peak && peak < lives[id].end());
    if (is_alive && !buffer.on_host) bytes[static_cast<size_t>(buffer.use)] += buffer.bytes;
  }
  bytes[static_cast<size_t>(Use::buffers)] += program.arena_bytes - std::reduce(bytes.begin(), bytes.end());
  return bytes;
}

}  // namespace

std::vector<Range> find_lifetimes(const Program& program) {
  std::vector<Range> lives(program.buffers.size());
  std::vector<bool> is_replaced(program.buffers.size());
  for (const Buffer& buffer : program.buffers) {
    if (buffer.replaces >= 0) is_replaced[buffer.replaces] = true;
  }
  int64_t now = 0;
  for (const Segment& segment : program.segments) {
    const Range span{now, std::ssize(segment.instructions)};
    for (const Instruction& instruction : segment.instructions) {
      const auto keep_alive = [&](BufferId id) {
        Range& life = lives[id];
        if (life.size == 0) life.begin = now;
        // What a loop reads from before it is needed again in the next round, unless the loop makes a new one.
        const bool is_needed_again = segment.repeats > 1 && life.begin < span.begin && !is_replaced[id];
        life.size = std::max(life.size, (is_needed_again ? span.end() : now + 1) - life.begin);
      };
      for_each_operand(instruction, [&](const Ref& ref, Access) { keep_alive(ref.buffer); });
      if (const auto* wait = std::get_if<Wait>(&instruction.work)) std::ranges::for_each(wait->releases, keep_alive);
      ++now;
    }
  }
  return lives;
}

void plan_memory(Program& program) {
  const std::vector<Range> lives = find_lifetimes(program);
  program.arena_bytes = place_buffers(program, lives, /*on_host=*/false);
  program.host_bytes = place_buffers(program, lives, /*on_host=*/true);
  program.peak_bytes_by_use = peak_bytes_by_use(program, lives);
}

}  // namespace redco
