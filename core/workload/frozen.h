// Passes over a forward graph that freeze some of its weights, and hold frozen ones in four bits.
#pragma once

#include "core/ir/graph.h"
#include "core/models/model.h"
#include "core/spec/spec.h"

namespace redco {

// Those that `model.freeze` names. For a training graph, a name that matches nothing is bad input.
void freeze_parameters(Graph& forward, const Model& model, const JobSpec& spec, bool is_training);

// By `model.nf4`: the frozen weights of linear layers but the heads, and of experts.
Graph quantize_frozen(const Graph& forward, const Model& model);

}  // namespace redco
