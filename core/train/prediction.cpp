#include "core/train/prediction.h"

#include <algorithm>

#include "core/tasks/spelling.h"

namespace redco {

// Each batch has the earliest row that is left, and the next ones of its shape. So few answers wait for their turn.
void predict_rows(const Task& task, std::span<const PredictionShape> shapes, int64_t count,
                  const std::function<Row(int64_t)>& row_at, Collation collation, const RunForward& run,
                  const std::function<void(int64_t, const Prediction&)>& take) {
  const auto shape_of = [&](const Row& row) { return shape_for_length(shapes, std::ssize(row.input_ids)); };
  std::vector<int64_t> looked_at(shapes.size());  // for each shape, the rows that it has been through
  std::map<int64_t, Prediction> waiting;
  for (int64_t earliest = 0; earliest < count; ++earliest) {
    if (!waiting.contains(earliest)) {
      const size_t shape = shape_of(row_at(earliest));
      collation.shape = shapes[shape].shape;
      collation.row_numbers.clear();
      std::vector<Row> rows;
      for (int64_t& index = looked_at[shape]; index < count && std::ssize(rows) < collation.shape.rows; ++index) {
        if (shape_of(row_at(index)) != shape) continue;
        rows.push_back(row_at(index));
        collation.row_numbers.push_back(collation.rows_before + index);
      }
      const auto run_pass = [&](int pass, const Batch& batch) {
        return run({ProgramKind::prediction, static_cast<int>(shape), pass}, batch).scores();
      };
      std::vector<Prediction> predictions = task.predict(rows, collation, run_pass);
      for (size_t row = 0; row < rows.size(); ++row)
        waiting.emplace(collation.row_numbers[row] - collation.rows_before, std::move(predictions[row]));
    }
    take(earliest, waiting.extract(earliest).mapped());
  }
}

void predict_queries(const LoadedJob& job, const Queries& queries, const RunForward& run,
                     const std::function<void(const std::string& line)>& write) {
  Collation collation = collation_of(job, job.data.shape);
  collation.mask_token = queries.mask_token;
  std::vector<int32_t>& end_tokens = collation.decoding.end_tokens;
  if (queries.end_token && end_tokens.empty()) end_tokens.push_back(*queries.end_token);
  if (queries.end_of_turn_token) end_tokens.push_back(*queries.end_of_turn_token);
  const Task& task = task_of(job.task());
  std::optional<Tokenizer> tokenizer;
  if (task.data.labels.type == FieldType::token_id && !std::ranges::all_of(queries.queries, &Query::gives_ids)) {
    tokenizer.emplace(job.text.tokenizer);
  }
  const Spelling spelling{tokenizer ? &*tokenizer : nullptr, job.config.class_names, end_tokens};
  const auto row_at = [&](int64_t index) {
    const Query& query = queries.queries[index];
    return Row{.input_ids = query.input_ids, .pair_start = query.pair_start, .image = query.image};
  };
  predict_rows(task, job.shapes.prediction, std::ssize(queries.queries), row_at, collation, run,
               [&](int64_t index, const Prediction& prediction) {
                 const Query& query = queries.queries[index];
                 write(answered_line(query, task.answer(query, prediction, spelling)));
               });
}

}  // namespace redco
