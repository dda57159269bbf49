// From an imported module to a forward graph, for a batch of some size.
#pragma once

#include "core/import/module.h"

namespace redco {

enum class ModuleUse : uint8_t { training, evaluation, prediction };

// A column's input, whose name no other can have, and the one that has all of a batch's rows on every rank.
inline std::string column_input_of(const std::string& column) { return "data." + column; }
inline std::string whole_input_of(const std::string& column) { return "all." + column; }

// Outputs are floats, so a prediction of integers is two: the multiples of this unit, and under its own name the rest.
constexpr int kHighUnit = 1 << 16;
inline std::string high_output_of(const std::string& name) { return name + ":high"; }

// The first two uses give the graph the module's scalars as results, with the loss first. The third outputs the
// predicted fields by their names.
void add_module(Graph& graph, const Module& module, int64_t rows, ModuleUse use);

// Lowers the module until its weights' cuts are all that its graphs ask for, and notes the columns that are read whole.
void settle_lowering(Module& module);

}  // namespace redco
