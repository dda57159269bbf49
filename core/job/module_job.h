// What differs for a job whose model is a user's own module: where its graph and its data come from, and its shapes.
#pragma once

#include "core/job/facts.h"
#include "core/job/job.h"

namespace redco {

Model model_of_module(const ModuleSettings& settings);

// Its weights: those of `model.weights` if the job has that, which may be an adapter, and else its own.
ModelSources open_module_sources(const JobSpec& spec, AdapterConfig& adapter);

// With a tokenizer, a module's rows are those of causal_lm. Otherwise they are dense.
inline bool reads_dense_rows(const JobSpec& spec) { return spec.model.is_module() && !spec.tokenizer; }

DenseOptions dense_options(const JobSpec& spec, std::vector<DenseField> fields, std::span<const Path> paths,
                           const HubSettings& hub);

// Opens dense data for some of a module's columns, and imports the module again if its graph depends on what is found.
DenseData open_for_module(const JobSpec& spec, std::span<const Path> paths, bool is_for_prediction, Model& model,
                          ModuleSettings& settings, const JobIo& io);

// Likewise, for the job's rows to train and to evaluate on.
Dataset open_dense_dataset(const JobSpec& spec, const DataRequest& request, Model& model, ModuleSettings& settings,
                           const JobIo& io);

// Likewise for text, whose rows are padded to this length unless the module was exported with one.
void fit_module_to_text(int64_t length, Model& model, ModuleSettings& settings);

// The numbers of rows in the batches of so many, from the largest.
std::vector<int64_t> batch_sizes_of(int64_t rows, int64_t batch_size);

// Those of training. With privacy, each step samples its rows, and takes the first of these, from the smallest, that
// holds them.
std::vector<int64_t> step_sizes_of(const JobSpec& spec, int64_t rows);

// Either count may be 0.
WorkloadShapes module_shapes(const JobSpec& spec, int64_t trained_rows, int64_t evaluated_rows);

// The rows of a file to predict for.
RowSource open_module_queries(LoadedJob& job, const Path& input, const JobIo& io);

}  // namespace redco
