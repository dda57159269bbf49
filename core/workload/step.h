// The graphs of a job, for one device.
#pragma once

#include "core/ir/graph.h"
#include "core/models/model.h"
#include "core/spec/spec.h"
#include "core/tasks/batch.h"
#include "core/tasks/rollouts.h"
#include "core/workload/frozen_models.h"

namespace redco {

// Of a mixture's training step: the tokens of a layer's busiest expert over those of its mean one, averaged over the
// layers.
constexpr const char* kExpertImbalanceResult = "expert_imbalance";

// The spec gives the task, any adapters, the optimizer and the precision.
Graph build_training_step(const Model& model, BatchShape shape, const JobSpec& spec,
                          const FrozenModel* teacher = nullptr);

// Whether a forward graph runs on the weights of a training step, or on ones that never change.
enum class WeightsAre : uint8_t { in_training, fixed };

// The forward pass alone, whose result is the loss.
Graph build_evaluation(const Model& model, BatchShape shape, const JobSpec& spec, WeightsAre weights,
                       const FrozenModel* teacher = nullptr);

// The evaluation's scores alone, by the weights that training began with.
Graph build_reference(const Model& model, BatchShape shape, const JobSpec& spec);

Graph build_rollout_pass(const Model& model, const RolloutShape& shape, int pass, const JobSpec& spec,
                         WeightsAre weights);

// A graph for each of the task's prediction passes.
std::vector<Graph> build_prediction(const Model& model, BatchShape shape, const JobSpec& spec, WeightsAre weights);

// The batch that a graph takes. Only `rows` and `length` are set, the second to 1 if it has no tokens.
BatchShape batch_shape_of(const Graph& step);

// For each block, the FLOPs of its products, forward and backward.
std::vector<double> flops_of_blocks(const Graph& step);

}  // namespace redco
