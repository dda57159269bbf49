#include "core/schedule/program.h"

#include <fmt/ranges.h>

#include <numeric>

#include "core/base/overloaded.h"

namespace redco {
namespace {

std::string to_string(const Program& program, const Ref& ref) {
  const Buffer& buffer = program.buffers[ref.buffer];
  return fmt::format("{}@{:x}", buffer.on_host ? "host" : "", buffer.offset + ref.offset);
}

std::string to_string(const Program& program, const std::vector<TensorView>& views, const std::vector<Ref>& refs) {
  constexpr size_t kMostShown = 8;
  std::string text;
  for (size_t index = 0; index < std::min(views.size(), kMostShown); ++index) {
    std::vector<int64_t> sizes;
    for (const Extent& extent : views[index].extents) sizes.push_back(extent.size);
    text += fmt::format(" {}{}[{}]{}", views[index].accumulate ? "+" : "", name_of(views[index].dtype),
                        fmt::join(sizes, " "), to_string(program, refs[index]));
  }
  return views.size() > kMostShown ? fmt::format("{} and {} more", text, views.size() - kMostShown) : text;
}

std::string to_string(const Program& program, const Exchange& exchange) {
  std::string text = "exchange";
  for (const auto& [peer, data] : exchange.sends) {
    text += fmt::format(" {}B{} to {};", data.bytes, to_string(program, data), peer);
  }
  for (const auto& [peer, data] : exchange.receives) {
    text += fmt::format(" {}B{} from {};", data.bytes, to_string(program, data), peer);
  }
  text.pop_back();
  return text;
}

std::string to_string(const Program& program, const Instruction& instruction) {
  return std::visit(
      Overloaded{
          [&](const Launch& launch) {
            return to_string(launch.call->op) + to_string(program, launch.call->inputs, launch.inputs) +
                   (launch.outputs.empty() ? "" : " ->") + to_string(program, launch.call->outputs, launch.outputs);
          },
          [&](const Feed& feed) {
            return fmt::format("feed {} -> {}", feed.input.text(), to_string(program, feed.target));
          },
          [&](const Fetch& fetch) {
            return fmt::format("fetch {} -> {}", to_string(program, fetch.source), fetch.result.text());
          },
          [&](const Move& move) {
            return fmt::format("move {}B{} -> {}", move.source.bytes, to_string(program, move.source),
                               to_string(program, move.target));
          },
          [&](const Collect& collect) {
            return fmt::format("{} of {}B of {} in {} tensor{}, among {}", name_of(collect.kind), collect.bytes(),
                               name_of(collect.dtype), collect.parts.size(), collect.parts.size() == 1 ? "" : "s",
                               fmt::join(program.groups[collect.group], ","));
          },
          [&](const Exchange& exchange) { return to_string(program, exchange); },
          [](const Record& record) { return fmt::format("record {}", record.event); },
          [](const Wait& wait) { return fmt::format("wait {}", wait.event); },
      },
      instruction.work);
}

template <typename Visit>
void visit_operands(Instruction& instruction, const Visit& visit) {
  const auto touch = [&](Ref& ref, Access access) {
    if (ref.bytes > 0) visit(ref, access);
  };
  std::visit(Overloaded{
                 [&](Launch& launch) {
                   for (size_t index = 0; index < launch.inputs.size(); ++index) {
                     touch(launch.inputs[index], launch.call->inputs[index].is_mutated ? Access::update : Access::read);
                   }
                   for (size_t index = 0; index < launch.outputs.size(); ++index) {
                     touch(launch.outputs[index],
                           launch.call->outputs[index].accumulate ? Access::update : Access::write);
                   }
                   touch(launch.workspace, Access::write);
                 },
                 [&](Feed& feed) { touch(feed.target, Access::write); },
                 [&](Fetch& fetch) { touch(fetch.source, Access::read); },
                 [&](Move& move) {
                   touch(move.source, Access::read);
                   touch(move.target, Access::write);
                 },
                 [&](Collect& collect) {
                   for (Collect::Part& part : collect.parts) {
                     touch(part.source, Access::read);
                     touch(part.target, Access::write);
                   }
                 },
                 [&](Exchange& exchange) {
                   for (Exchange::Part& send : exchange.sends) touch(send.data, Access::read);
                   for (Exchange::Part& receive : exchange.receives) touch(receive.data, Access::write);
                 },
                 [](const Record&) {},
                 [](const Wait&) {},
             },
             instruction.work);
}

}  // namespace

int64_t Collect::bytes() const {
  int64_t count = 0;
  for (const Part& part : parts) count += std::reduce(part.counts.begin(), part.counts.end());
  return count * element_bytes(dtype);
}

BufferId first_in_place(const Program& program, BufferId id) {
  while (program.buffers[id].replaces >= 0) id = program.buffers[id].replaces;
  return id;
}

void for_each_operand(Instruction& instruction, const std::function<void(Ref&, Access)>& visit) {
  visit_operands(instruction, visit);
}

void for_each_operand(const Instruction& instruction, const std::function<void(const Ref&, Access)>& visit) {
  visit_operands(const_cast<Instruction&>(instruction), visit);
}

std::string_view name_of(CollectiveKind kind) {
  constexpr std::array kNames = {"all_reduce", "reduce_scatter", "all_gather"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string to_string(const Program& program) {
  constexpr std::array kStreams = {"compute", "network", "copy", "hosts", "back"};
  std::string text = fmt::format("rank {}, in an arena of {} bytes\n", program.rank, program.arena_bytes);
  for (const Segment& segment : program.segments) {
    text +=
        segment.repeats == 1 ? "once:\n" : fmt::format("{} times, {} rows apart:\n", segment.repeats, segment.row_step);
    for (const Instruction& instruction : segment.instructions) {
      text += fmt::format("  {:8}{}\n", kStreams.at(static_cast<size_t>(instruction.stream)),
                          to_string(program, instruction));
    }
  }
  return text;
}

}  // namespace redco
