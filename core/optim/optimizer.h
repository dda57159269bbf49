// The rest of a training step, from the loss on: gradients, their norm, clipping and the update.
#pragma once

#include <optional>
#include <vector>

#include "core/ir/graph.h"
#include "core/ir/ops/fused/update.h"
#include "core/spec/spec.h"

namespace redco {

// The scalars that the host supplies, and those that it reads back.
constexpr const char* kLearningRateInput = "learning_rate";
constexpr const char* kStepInput = "step";
constexpr const char* kLossResult = "loss";
constexpr const char* kGradientNormResult = "grad_norm";

void minimize(Value loss, const JobSpec& spec);

// What an optimizer's own file works with.

struct Trained {
  Value parameter;
  Value gradient;
  StateInfo info;
  Site site;  // where its update belongs
};

struct StepScalars {
  Value gradient_factor;  // which clips the gradients. If it is a NaN, no state may change
  Value learning_rate;
  Value step;  // from 1
};

void add_update(const Trained& trained, Update::Rule rule, const StepScalars& scalars, const JobSpec& spec);

// A table's gradient as the rows that a step has read, if the job's optimizer leaves all the others as they are.
struct SparseGradient {
  Value rows, ids;
};
std::optional<SparseGradient> as_sparse(const Trained& trained, const JobSpec& spec);

// SGD, with or without momentum, and Adagrad.
void add_descent(const Trained& trained, const std::optional<SparseGradient>& sparse, const StepScalars& scalars,
                 const JobSpec& spec);

// Updates the matrices of the model's layers, and returns the other parameters.
std::vector<Trained> add_muon(const std::vector<Trained>& all, const StepScalars& scalars, const JobSpec& spec);

}  // namespace redco
