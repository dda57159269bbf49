// Whatever a user's own module computes. Its graph has the loss, and its columns say what the data is.
#include "core/tasks/module.h"

#include <algorithm>

#include "core/base/workers.h"
#include "core/data/dense/rows.h"
#include "core/data/examples/columns.h"
#include "core/import/lower.h"
#include "core/tasks/task.h"

namespace redco {
namespace module_task_parts {
namespace {

// Text is padded at its end, as transformers' collators do it.
void fill_from_text(const DenseField& column, const Row& row, std::span<int32_t> words) {
  const std::span used = words.first(row.input_ids.size());
  std::ranges::fill(words, column.name == "labels" ? kIgnoredLabel : 0);
  if (column.name == "attention_mask") {
    std::ranges::fill(used, column.is_integer ? 1 : word_of(1));
  } else {
    std::ranges::copy(column.name == "labels" ? row.labels : row.input_ids, used.begin());
  }
}

HostTensor rows_of_column(const DenseField& column, std::span<const Row> rows, std::span<const Range> ranges) {
  std::vector<const Row*> kept;
  for (const Range& range : ranges) {
    for (const Row& row : rows.subspan(range.begin, range.size)) kept.push_back(&row);
  }
  HostTensor words(kept.size() * column.width());
  const auto fill = [&](int index) {
    const Row& row = *kept[index];
    const std::span own = std::span(words).subspan(index * column.width(), column.width());
    row.dense != nullptr ? row.dense->fill(column, row.index, own) : fill_from_text(column, row, own);
  };
  if (rows[0].dense != nullptr && rows[0].dense->has_images(column)) {
    for_each_in_parallel(static_cast<int>(kept.size()), fill);
  } else {
    for (int index = 0; index < std::ssize(kept); ++index) fill(index);
  }
  return words;
}

// Each module names its own.
Columns no_columns(const DatasetOptions& /*options*/, Reading /*reading*/) { return {}; }

Value loss(const Scope& root, const Model& model, BatchShape shape) {
  Graph& graph = root.graph();
  add_module(graph, *model.module, shape.rows, root.is_training() ? ModuleUse::training : ModuleUse::evaluation);
  const Value loss = graph.value(graph.results.at(0).value);
  graph.results.erase(graph.results.begin());
  return loss;
}

void add_prediction(const Scope& root, const Model& model, BatchShape shape) {
  add_module(root.graph(), *model.module, shape.rows, ModuleUse::prediction);
}

}  // namespace
}  // namespace module_task_parts

Batch collate_columns(std::span<const DenseField> columns, std::span<const Row> rows, const BatchPart* part) {
  const std::vector<Range> all{{0, std::ssize(rows)}};
  Batch batch;
  for (const Row& row : rows) {
    batch.tokens += row.dense != nullptr ? 1 : std::ssize(row.input_ids);
    batch.trained_tokens += row.dense != nullptr
                                ? 1
                                : std::ranges::count_if(row.labels.subspan(row.labels.empty() ? 0 : 1),
                                                        [](int32_t label) { return label != kIgnoredLabel; });
  }
  for (const DenseField& column : columns) {
    const std::string input = column_input_of(column.name);
    if (part == nullptr || part->contains(input))
      batch.inputs[input] = module_task_parts::rows_of_column(column, rows, part == nullptr ? all : part->at(input));
    if (column.is_read_whole)
      batch.inputs[whole_input_of(column.name)] = module_task_parts::rows_of_column(column, rows, all);
  }
  return batch;
}

Task module_task() {
  return {.data = {.models = {ModelKind::module},
                   .is_default = true,
                   .labels = {"labels", FieldType::integer},
                   .columns = module_task_parts::no_columns},
          .loss = module_task_parts::loss,
          .passes = {module_task_parts::add_prediction}};
}

}  // namespace redco
