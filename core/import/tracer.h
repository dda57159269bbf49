// Runs an exported program's calls on steps instead of numbers. What PyTorch changes in place becomes pure steps here.
#pragma once

#include "core/import/aten.h"

namespace redco::pt2 {

// What an input of the graph is. It is asked for only if a call reads it.
using InputSource = std::function<Tensor(const GraphInput& input)>;

// Gives the trace its outputs. Returns the last value of each input that is changed, by its name in the module.
// `blocks` has the block of each call.
std::map<std::string, Tensor> trace_program(const ExportedProgram& program, const TraceSettings& settings,
                                            const InputSource& source, std::span<const int> blocks, Trace& trace);

}  // namespace redco::pt2
