// Cuts an imported graph into the blocks that it is planned by, after the modules that its calls were made in.
#pragma once

#include "core/import/program.h"
#include "core/import/trace.h"
#include "core/ir/graph.h"

namespace redco::pt2 {

// The layers are the numbered children of lists such as nn.ModuleList, if they have parameters.
std::vector<Block> find_blocks(const ExportedProgram& program);

// For each call. The program may be another export of the module whose blocks these are.
std::vector<int> blocks_of_calls(const ExportedProgram& program, const std::vector<Block>& blocks);

// The product that makes the logits of a cross-entropy over tokens, or -1. The loss's block starts there.
int find_head(const Trace& trace);

}  // namespace redco::pt2
