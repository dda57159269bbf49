#include "core/schedule/events.h"

#include <utility>

namespace redco {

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

}  // namespace redco
