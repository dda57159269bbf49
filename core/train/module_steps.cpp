#include "core/train/module_steps.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/base/json.h"
#include "core/base/random.h"
#include "core/base/text.h"
#include "core/data/dense/rows.h"
#include "core/import/lower.h"
#include "core/import/module.h"
#include "core/job/module_job.h"
#include "core/optim/optimizer.h"
#include "core/tasks/module.h"
#include "core/tasks/token_keys.h"

namespace redco {
namespace {

// Its random draws follow the seed and its first row, so that two evaluations can be compared.
Batch batch_from(const LoadedJob& job, std::span<const DenseField> columns, const RowSource& source, int64_t first,
                 int64_t count, uint64_t turn = 0) {
  std::vector<Row> rows;
  for (int64_t index = first; index < first + count; ++index) rows.push_back(source.at(index));
  Batch batch = collate_columns(columns, rows);
  set_random_keys(batch, fold(fold(random_key(job.spec.seed, RandomUse::sampling), turn), first));
  return batch;
}

Array array_of(const DenseField& field, const NamedOutputs& outputs) {
  const std::vector<float>& values = outputs.at(field.name);
  const float* high = field.is_integer ? outputs.at(high_output_of(field.name)).data() : nullptr;
  const NumberType* type = find_number_type(&NumberType::name, field.is_integer ? "I64" : "F32");
  const auto bytes = std::make_shared<std::string>(values.size() * type->bytes, '\0');
  for (size_t index = 0; index < values.size(); ++index)
    type->store(high != nullptr ? double{high[index]} * kHighUnit + values[index] : values[index],
                &(*bytes)[index * type->bytes]);
  std::vector<int64_t> sizes = field.sizes;
  sizes.insert(sizes.begin(), std::ssize(values) / field.width());
  return {type, sizes, row_major_strides(sizes), {*bytes, bytes}};
}

void append_nested(const Array& array, size_t dim, int64_t first, std::string& json) {
  if (dim == array.sizes.size()) {
    const double value = array.at(first);
    const bool is_real = array.type->kind == NumberType::Kind::real;
    json += !std::isfinite(value)
                ? "null"
                : (is_real ? fmt::to_string(static_cast<float>(value)) : fmt::to_string(std::llround(value)));
    return;
  }
  json += '[';
  for (int64_t index = 0; index < array.sizes[dim]; ++index)
    append_nested(array, dim + 1, first + index * array.strides[dim], json += index > 0 ? ", " : "");
  json += ']';
}

void for_each_prediction(const LoadedJob& job, const RowSource& rows, const RunForward& run, uint64_t turn,
                         const std::function<void(NamedOutputs&)>& take) {
  const std::vector<DenseField> columns = require_columns_for_prediction(*job.model.module);
  const std::vector<PredictionShape>& shapes = job.shapes.prediction;
  for (int64_t first = 0, count = 0; first < rows.count; first += count) {
    count = std::min(job.spec.global_batch_size, rows.count - first);
    const auto shape = std::ranges::find(shapes, count, [](const PredictionShape& each) { return each.shape.rows; });
    ForwardResults results = run({ProgramKind::prediction, static_cast<int>(shape - shapes.begin())},
                                 batch_from(job, columns, rows, first, count, turn));
    take(results.outputs);
  }
}

Arrays arrays_of(const LoadedJob& job, const NamedOutputs& outputs) {
  Arrays arrays;
  for (const DenseField& field : predicted_fields(*job.model.module)) arrays[field.name] = array_of(field, outputs);
  return arrays;
}

}  // namespace

Measures evaluate_module(const LoadedJob& job, const RowSource& rows, const RunForward& run,
                         const EvaluationProgress& progress) {
  const std::vector<int64_t>& others = job.shapes.short_evaluations;
  std::map<std::string, double> means;
  for (int64_t first = 0, count = 0; first < rows.count; first += count) {
    if (!progress(first, rows.count)) return {};
    count = std::min(job.spec.global_batch_size, rows.count - first);
    const auto other = std::ranges::find(others, count);
    const ProgramName program{ProgramKind::evaluation,
                              other == others.end() ? 0 : 1 + static_cast<int>(other - others.begin())};
    for (const auto& [name, value] :
         run(program, batch_from(job, job.model.module->columns, rows, first, count)).scalars)
      means["eval_" + name] += value * static_cast<double>(count) / static_cast<double>(rows.count);
  }
  Measures measures(means.begin(), means.end());
  std::stable_partition(measures.begin(), measures.end(), [](const auto& each) { return each.first == "eval_loss"; });
  return measures;
}

void predict_module(const LoadedJob& job, const RowSource& rows, const RunForward& run,
                    const std::function<void(const Arrays&)>& take) {
  for_each_prediction(job, rows, run, 0, [&](NamedOutputs& outputs) { take(arrays_of(job, outputs)); });
}

Arrays predict_all_rows(const LoadedJob& job, const RowSource& rows, const RunForward& run, uint64_t turn) {
  NamedOutputs all;
  for_each_prediction(job, rows, run, turn, [&](NamedOutputs& outputs) {
    for (const auto& [name, values] : outputs) all[name].insert(all[name].end(), values.begin(), values.end());
  });
  return arrays_of(job, all);
}

std::string row_as_json(const Arrays& arrays, int64_t row, const Row& query) {
  std::vector<std::string> members;
  for (const auto& [name, file] :
       query.dense == nullptr ? std::map<std::string, std::string>() : query.dense->images_of(query.index)) {
    if (!arrays.contains(name))
      members.push_back(fmt::format("{}: {}", dump_json(nlohmann::json(name)), dump_json(nlohmann::json(file))));
  }
  for (const auto& [name, array] : arrays)
    append_nested(array, 1, row * array.strides[0], members.emplace_back(fmt::format("\"{}\": ", name)));
  return "{" + join(members, ", ") + "}";
}

// Without sampling, each epoch that has begun has used each row once.
void note_spending(PrivacyLedger& ledger, const BatchOrder& order, int64_t steps_before, int64_t steps) {
  if (order.shuffle)
    return ledger.add(steps - steps_before,
                      static_cast<double>(order.global_batch_size) / static_cast<double>(order.rows));
  ledger.add(ceil_div(steps, steps_per_epoch(order)) - ceil_div(steps_before, steps_per_epoch(order)), 1);
}

}  // namespace redco
