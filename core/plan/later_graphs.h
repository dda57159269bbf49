// Compiles the graphs of a workload that follow its main one: smaller steps, the evaluation and prediction's passes.
#pragma once

#include "core/schedule/compile.h"
#include "core/workload/workload.h"

namespace redco {

// From the strategy of the largest step. `step` is built for the shape.
Strategy strategy_for_shape(Strategy strategy, const Graph& step, const StepShape& shape, Backend backend);

// `step` is the compiled main graph. The others get its layouts for the states, and its strategy as far as that suits.
std::vector<CompiledStep> compile_later_graphs(const CompiledStep& step, const Workload& workload, Backend backend);

}  // namespace redco
