// Small steps, compiled for the CPU.
#pragma once

#include "core/schedule/compile.h"
#include "tests/harness/tiny_job.h"

namespace redco {

inline CompiledStep compile_tiny(const TinyJob& job, const Parallel& parallel) {
  const Graph step = step_of(job);
  return compile_step(step, uniform_strategy(step, parallel, Backend::cpu));
}

inline std::vector<Program> programs_of(const CompiledStep& step) {
  std::vector<Program> programs;
  for (int rank = 0; rank < step.strategy.mesh.devices(); ++rank) programs.push_back(compile_program(step, {}, rank));
  return programs;
}

// In the order of the text, with a repeated segment's once.
template <typename Work>
std::vector<Instruction*> instructions_of(Program& program) {
  std::vector<Instruction*> found;
  for (Segment& segment : program.segments) {
    for (Instruction& instruction : segment.instructions) {
      if (std::holds_alternative<Work>(instruction.work)) found.push_back(&instruction);
    }
  }
  return found;
}

}  // namespace redco
