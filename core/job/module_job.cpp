#include "core/job/module_job.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/text.h"
#include "core/import/module.h"
#include "core/job/job_data.h"
#include "core/store/pt2_archive.h"
#include "core/store/safetensors.h"
#include "core/tasks/module.h"

namespace redco {
namespace {

void import_again(const ModuleSettings& wanted, Model& model, ModuleSettings& settings) {
  if (std::exchange(settings, wanted) != wanted) model = model_of_module(wanted);
}

std::vector<DenseField> columns_of(const Model& model, bool is_for_prediction) {
  return is_for_prediction ? require_columns_for_prediction(*model.module) : model.module->columns;
}

}  // namespace

Model model_of_module(const ModuleSettings& settings) {
  Model model{.kind = ModelKind::module,
              .module = import_module(settings),
              .vocab_size = INT32_MAX,
              .max_positions = INT32_MAX};
  for (const ModuleWeight& weight : model.module->weights) {
    for (const std::string& other : std::span(weight.names).subspan(1))
      model.tied_names.emplace(weight.names[0], other);
  }
  for (const DenseField& column : model.module->columns) {
    if (column.name != kTextColumns[0] || column.sizes.size() != 1) continue;
    for (const IdRange& range : column.ranges) model.vocab_size = std::min(model.vocab_size, range.count);
    if (!column.is_dynamic[0]) model.max_positions = column.sizes[0];
  }
  return model;
}

ModelSources open_module_sources(const JobSpec& spec, AdapterConfig& adapter) {
  const auto open = [&](const Path& path, const char* key) {
    if (!is_file(path)) fail_input("{}there is no file {}", spec.at(key), path.string());
    if (!is_exported_module(path) && path.extension() != ".safetensors")
      fail_input("{}{} is no .safetensors file. Save the state_dict with safetensors.torch.save_file.", spec.at(key),
                 path.string());
    return std::make_shared<ModelSource>(path, "", HubSettings{}, /*is_state_dict=*/true);
  };
  const Path& weights = spec.model.weights;
  ModelSources sources{open(spec.model.path, "model")};
  if (!weights.empty() && holds_adapter(weights)) {
    adapter = read_adapter_config(weights);
    return {open(adapter.base_model, "model.weights"), std::make_shared<ModelSource>(weights, "", HubSettings{})};
  }
  if (!weights.empty()) sources.base = open(is_folder(weights) ? weights / kWeightsName : weights, "model.weights");
  adapter = {sources.base->folder()};
  return sources;
}

DenseOptions dense_options(const JobSpec& spec, std::vector<DenseField> fields, std::span<const Path> paths,
                           const HubSettings& hub) {
  return {.paths = local_paths(paths, DataUse::training, hub),
          .fields = std::move(fields),
          .columns = spec.dataset.columns,
          .encoding = spec.dataset.encoding,
          .cache_dir = spec.cache_dir / "rows"};
}

DenseData open_for_module(const JobSpec& spec, std::span<const Path> paths, bool is_for_prediction, Model& model,
                          ModuleSettings& settings, const JobIo& io) {
  DenseOptions options = dense_options(spec, columns_of(model, is_for_prediction), paths, io.hub);
  ModuleSettings wanted = settings;
  wanted.row_sizes = find_row_sizes(options);
  import_again(wanted, model, settings);
  options.fields = columns_of(model, is_for_prediction);
  DenseData data = open_dense_data(options, io.notify);
  wanted.masks_have_gaps |= data.facts.masks_have_gaps;
  import_again(wanted, model, settings);
  return data;
}

Dataset open_dense_dataset(const JobSpec& spec, const DataRequest& request, Model& model, ModuleSettings& settings,
                           const JobIo& io) {
  const DatasetSpec& dataset = spec.dataset;
  DenseData training = open_for_module(spec, dataset.paths, /*is_for_prediction=*/false, model, settings, io);
  if (dataset.eval_paths.empty()) return {std::move(training), std::nullopt, dataset.eval_fraction.value_or(0)};
  DenseOptions options = dense_options(spec, model.module->columns, dataset.eval_paths, io.hub);
  options.class_names = training.facts.class_names;
  DenseData held_out = open_dense_data(options, io.notify);
  ModuleSettings wanted = settings;
  wanted.masks_have_gaps |= held_out.facts.masks_have_gaps;
  import_again(wanted, model, settings);
  if (request.is_held_out_alone) return {std::move(held_out), std::nullopt, 0};
  return {std::move(training), std::move(held_out), 0};
}

void fit_module_to_text(int64_t length, Model& model, ModuleSettings& settings) {
  const std::vector<DenseField>& columns = model.module->columns;
  ModuleSettings wanted = settings;
  for (const DenseField& column : columns) {
    const bool is_known = std::ranges::count(kTextColumns, column.name) > 0 && column.sizes == columns[0].sizes &&
                          column.sizes.size() == 1;
    if (!is_known || std::ranges::count(columns, "labels", &DenseField::name) == 0 ||
        (!column.is_integer && column.name != "attention_mask")) {
      fail_input(
          "{}: with a tokenizer, forward must take input_ids, labels and perhaps attention_mask, each [batch, tokens], "
          "and no more. Only the labels show which tokens are padding.",
          settings.file.string());
    }
    if (column.is_dynamic[0]) wanted.row_sizes[column.name] = {std::max<int64_t>(length, 2)};
  }
  import_again(wanted, model, settings);
}

std::vector<int64_t> batch_sizes_of(int64_t rows, int64_t batch_size) {
  std::vector<int64_t> sizes{rows < batch_size ? 0 : batch_size, rows % batch_size};
  std::erase(sizes, 0);
  return sizes;
}

std::vector<int64_t> step_sizes_of(const JobSpec& spec, int64_t rows) {
  if (!spec.privacy.is_on() || !spec.dataset.shuffle) return batch_sizes_of(rows, spec.global_batch_size);
  // By Bernstein's inequality, a step samples more than the largest with a chance below e^-28, or 1e-12.
  const auto mean = static_cast<double>(spec.global_batch_size);
  std::vector<int64_t> sizes;
  for (const double excess : {std::sqrt(56 * mean) + 19, std::sqrt(mean)})
    sizes.push_back(std::min(rows, static_cast<int64_t>(mean + excess) + 1));
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

WorkloadShapes module_shapes(const JobSpec& spec, int64_t trained_rows, int64_t evaluated_rows) {
  WorkloadShapes shapes;
  if (const std::vector<int64_t> sizes = step_sizes_of(spec, trained_rows); trained_rows > 0) {
    shapes.steps = {{{sizes[0], 1}}};
    shapes.short_steps = {sizes.begin() + 1, sizes.end()};
  }
  if (const std::vector<int64_t> sizes = batch_sizes_of(evaluated_rows, spec.global_batch_size); evaluated_rows > 0) {
    shapes.evaluation = {sizes[0], 1};
    shapes.short_evaluations = {sizes.begin() + 1, sizes.end()};
  }
  return shapes;
}

RowSource open_module_queries(LoadedJob& job, const Path& input, const JobIo& io) {
  require_columns_for_prediction(*job.model.module);
  if (reads_dense_rows(job.spec)) {
    const auto rows =
        open_for_module(job.spec, {&input, 1}, /*is_for_prediction=*/true, job.model, job.config.module, io).rows;
    return {rows->count(), [rows](int64_t index) { return Row{.dense = rows.get(), .index = index}; }};
  }
  const auto read = std::make_shared<const Queries>(read_queries(job, input, io.notify));
  const auto length_of = [](const Query& query) { return std::ssize(query.input_ids); };
  fit_module_to_text(length_of(std::ranges::max(read->queries, {}, length_of)), job.model, job.config.module);
  return {std::ssize(read->queries), [read](int64_t index) {
            return Row{read->queries[index].input_ids, read->queries[index].input_ids};
          }};
}

}  // namespace redco
