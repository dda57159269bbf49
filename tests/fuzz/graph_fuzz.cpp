// The input is the JSON of a .pt2 archive's graph. It is read, and traced with a weight for each of its inputs.
#include "core/base/error.h"
#include "core/import/program.h"
#include "core/import/tracer.h"
#include "tests/fuzz/target.h"

namespace redco {

void parse(std::string_view input) {
  const pt2::ExportedProgram program = pt2::read_program(input, "net.pt2", {});
  pt2::Trace trace;
  const pt2::InputSource source = [&](const pt2::GraphInput& each) {
    const auto info = program.body.tensors.find(each.tensor);
    pt2::require(info != program.body.tensors.end() && info->second.problem.empty());
    const int index = static_cast<int>(&each - program.inputs.data());
    return pt2::Tensor(trace, trace.add({pt2::Weight{index}, info->second.sizes, {}, info->second.is_integer()}));
  };
  try {
    pt2::trace_program(program, {.is_training = true}, source, std::vector<int>(program.body.calls.size()), trace);
  } catch (const pt2::Unsupported& reasons) {
    fail_input("{}", reasons.what());
  }
}

}  // namespace redco
