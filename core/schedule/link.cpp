#include "core/schedule/link.h"

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/workers.h"
#include "core/schedule/memory_plan.h"

namespace redco {
namespace {

// Adds the shard to `first` if that lacks it.
BufferId find_home(Program& first, const StateShard& shard, const Buffer& buffer) {
  const auto same = std::ranges::find_if(
      first.states, [&](const StateShard& other) { return other.state == shard.state && other.box == shard.box; });
  if (same != first.states.end()) {
    ensure(same->dtype == shard.dtype, "two programs hold state {} in different types", shard.state);
    return same->buffer;
  }
  ensure(!shard.is_trained, "two programs split state {} differently", shard.state);
  first.buffers.push_back(buffer);
  return first.states.emplace_back(shard).buffer = static_cast<BufferId>(first.buffers.size()) - 1;
}

void adopt_groups(Program& first, Program& program) {
  std::vector<GroupId> ids;
  for (const std::vector<int>& members : program.groups) {
    ids.push_back(static_cast<GroupId>(std::ranges::find(first.groups, members) - first.groups.begin()));
    if (ids.back() == std::ssize(first.groups)) first.groups.push_back(members);
  }
  program.groups = first.groups;
  for (Segment& segment : program.segments) {
    for (Instruction& instruction : segment.instructions) {
      if (auto* collect = std::get_if<Collect>(&instruction.work)) collect->group = ids[collect->group];
    }
  }
}

// Caches lie in the order of their states, so programs that have the same ones agree on their places.
void share_caches(std::span<Program* const> programs) {
  std::map<int, std::pair<StateShard, Buffer>> all;
  for (const Program* program : programs) {
    for (const StateShard& shard : program->states) {
      const Buffer& buffer = program->buffers[shard.buffer];
      if (!buffer.is_cache()) continue;
      const auto& [first, held] = all.try_emplace(shard.state, shard, buffer).first->second;
      ensure(first.box == shard.box && first.dtype == shard.dtype, "two programs hold cache {} differently",
             shard.state);
    }
  }
  for (Program* program : programs) {
    for (const auto& [state, cache] : all) find_home(*program, cache.first, cache.second);
  }
}

int64_t persistent_bytes(const Program& program, bool on_host) {
  int64_t bytes = 0;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.persists && !buffer.is_cache() && buffer.on_host == on_host)
      bytes += round_up(buffer.bytes, kBufferAlignment);
  }
  return bytes;
}

// The states lie at the start of an arena, and all else follows them.
void relocate(Program& program, Program& first) {
  const int64_t shift = persistent_bytes(first, false) - persistent_bytes(program, false);
  const int64_t host_shift = persistent_bytes(first, true) - persistent_bytes(program, true);
  for (Buffer& buffer : program.buffers) buffer.offset += buffer.on_host ? host_shift : shift;
  for (const StateShard& shard : program.states) {
    Buffer& buffer = program.buffers[shard.buffer];
    if (!buffer.is_cache()) buffer.offset = first.buffers[find_home(first, shard, buffer)].offset;
  }
  program.arena_bytes += shift;
  program.host_bytes += host_shift;
  const int64_t excess = std::max<int64_t>(0, program.arena_bytes - first.arena_bytes);
  first.arena_bytes += excess;
  first.peak_bytes_by_use[static_cast<size_t>(Use::activations)] += excess;
  first.host_bytes = std::max(first.host_bytes, program.host_bytes);
}

}  // namespace

std::vector<Program> link_programs(const CompiledStep& step, std::span<const CompiledStep> later, Target target,
                                   int rank) {
  std::vector<Program> programs(1 + later.size());
  const auto count = static_cast<int>(programs.size());
  const auto compiled = [&](int index) -> const CompiledStep& { return index == 0 ? step : later[index - 1]; };
  for_each_in_parallel(count,
                       [&](int index) { programs[index] = compile_instructions(compiled(index), target, rank); });
  std::vector<Program*> sharing;
  for (int index = 1; index < count; ++index) {
    if (compiled(index).shares_caches) sharing.push_back(&programs[index]);
  }
  share_caches(sharing);
  for_each_in_parallel(count - 1, [&](int before) { plan_memory(programs[before + 1]); });
  Program& first = programs[0];
  const std::span others = std::span(programs).subspan(1);
  for (Program& program : others) {
    adopt_groups(first, program);
    for (const StateShard& shard : program.states) {
      if (!program.buffers[shard.buffer].is_cache()) find_home(first, shard, program.buffers[shard.buffer]);
    }
  }
  plan_memory(first);
  for (Program& program : others) relocate(program, first);
  return programs;
}

}  // namespace redco
