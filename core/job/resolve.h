// Settles a job's defaults from its facts: the learning rate, the lengths, the shapes of its batches and its steps.
#pragma once

#include "core/job/facts.h"
#include "core/job/job.h"

namespace redco {

// Each takes the facts that were gathered for it, and a spec whose precision the machine has settled.
LoadedJob resolve_training(const JobFacts& facts);
LoadedJob resolve_evaluation(const JobFacts& facts);

// This one has no programs yet, since their shape depends on the input and on what fits.
LoadedJob resolve_prediction(const JobFacts& facts);

std::vector<PredictionShape> shapes_for_queries(const LoadedJob& job, const Queries& queries);
// For one prompt at a time, of up to `length` tokens. The longest comes first.
std::vector<PredictionShape> shapes_for_chat(const LoadedJob& job, int64_t length);

LoadedJob with_prediction_shapes(LoadedJob job, std::vector<PredictionShape> shapes);

// With a program for each of a plan's steps.
LoadedJob with_planned_steps(LoadedJob job, std::vector<StepShape> steps);

// The last step, once the job is known to fit. It fetches and checks any pretrained weights, and settles what they
// tell: `save_dtype`, and the digest of an adapter's base. `notify` hears of a new head.
LoadedJob with_weights(LoadedJob job, const Notify& notify);

// A trained model or adapter with no job around it, and a graph that names all of its tensors.
LoadedJob load_model_alone(const JobSpec& spec, const HubSettings& hub);

}  // namespace redco
