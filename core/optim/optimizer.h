// The rest of a training step, from the loss on: gradients, their norm, clipping and the update.
#pragma once

#include "core/ir/graph.h"
#include "core/spec/spec.h"

namespace redco {

// The scalars that the host supplies, and those that it reads back.
constexpr const char* kLearningRateInput = "learning_rate";
constexpr const char* kStepInput = "step";
constexpr const char* kLossResult = "loss";
constexpr const char* kGradientNormResult = "grad_norm";

void minimize(Value loss, const JobSpec& spec);

}  // namespace redco
