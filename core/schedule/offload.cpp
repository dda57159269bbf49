#include "core/schedule/offload.h"

#include <map>

namespace redco {
namespace {

void mark_host_buffers(Program& program) {
  for (const StateShard& shard : program.states) program.buffers[shard.buffer].on_host = shard.is_trained;
  for (const Segment& segment : program.segments) {
    for (const Instruction& instruction : segment.instructions) {
      const auto* launch = std::get_if<Launch>(&instruction.work);
      if (launch == nullptr || !std::holds_alternative<Update>(launch->call.op)) continue;
      for (size_t index = Update::kScalarCount; index < launch->inputs.size(); ++index) {
        program.buffers[launch->inputs[index].buffer].on_host = true;
      }
    }
  }
}

struct Visit {
  BufferId copy = 0;
  bool needs_contents = false;
  bool is_written = false;
};

}  // namespace

void offload(Program& program) {
  mark_host_buffers(program);
  for (Segment& segment : program.segments) {
    std::vector<Instruction> staged;
    for (Instruction& instruction : segment.instructions) {
      std::map<BufferId, Visit> visits;
      for_each_operand(instruction, [&](Ref& ref, Access access) {
        const Buffer home = program.buffers[ref.buffer];
        if (!home.on_host) return;
        const auto [entry, is_new] =
            visits.try_emplace(ref.buffer, Visit{static_cast<BufferId>(program.buffers.size())});
        if (is_new) program.buffers.push_back({home.bytes, home.use});
        Visit& visit = entry->second;
        visit.needs_contents = visit.needs_contents || access != Access::write || ref.bytes < home.bytes;
        visit.is_written = visit.is_written || access != Access::read;
        ref.buffer = visit.copy;
      });
      const NodeId node = instruction.node;
      const auto move = [&](BufferId from, BufferId to) {
        const int64_t bytes = program.buffers[from].bytes;
        staged.push_back({Move{{from, 0, bytes}, {to, 0, bytes}}, Stream::copy, node});
      };
      for (const auto& [home, visit] : visits) {
        if (visit.needs_contents) move(home, visit.copy);
      }
      staged.push_back(std::move(instruction));
      for (const auto& [home, visit] : visits) {
        if (visit.is_written) move(visit.copy, home);
      }
    }
    segment.instructions = std::move(staged);
  }
}

}  // namespace redco
