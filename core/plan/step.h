// A whole training step for one device.
#pragma once

#include "core/ir/graph.h"
#include "core/models/model.h"
#include "core/spec/spec.h"
#include "core/tasks/batch.h"

namespace redco {

// The spec gives the optimizer and the precision.
Graph build_training_step(const Model& model, BatchShape shape, const JobSpec& spec);

BatchShape batch_shape_of(const Graph& step);

// For each block, the FLOPs of its products, forward and backward.
std::vector<double> flops_of_blocks(const Graph& step);

}  // namespace redco
