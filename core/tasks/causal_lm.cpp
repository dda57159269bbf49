#include "core/tasks/causal_lm.h"

#include "core/base/error.h"

namespace redco::causal_lm {

Value loss(Graph& graph, const Model& model, BatchShape shape) {
  const Shape grid{{"batch", shape.rows}, {"seq", shape.length}};
  const Scope root(graph);
  Tokens tokens{input(graph, "input_ids", {DType::i32, grid}), input(graph, "positions", {DType::i32, grid})};
  if (shape.packed) tokens.segments = input(graph, "segments", {DType::i32, grid});
  const Value hidden = model.body(root, tokens);

  graph.begin_block("lm_head", Block::Kind::loss);
  const Value logits = model.logits(root, hidden);
  const Value losses = cross_entropy(logits, input(graph, "targets", {DType::i32, grid}));
  // The host divides by the whole batch's token count, so any share of the rows gives its own share of the mean.
  return sum_to(losses * input(graph, "loss_weights", {DType::f32, grid}), {});
}

Batch collate(std::span<const Row> rows, BatchShape shape) {
  const int64_t size = shape.rows * shape.length;
  Batch batch;
  HostTensor& ids = batch.inputs["input_ids"] = HostTensor(size);
  HostTensor& positions = batch.inputs["positions"] = HostTensor(size);
  HostTensor& targets = batch.inputs["targets"] = HostTensor(size, kIgnoredLabel);
  HostTensor& weights = batch.inputs["loss_weights"] = HostTensor(size);
  HostTensor segments(size);

  ensure(std::ssize(rows) <= shape.rows, "{} rows in a batch of {}", rows.size(), shape.rows);
  for (int64_t index = 0; index < std::ssize(rows); ++index) {
    const Row& row = rows[index];
    const int64_t length = std::ssize(row.input_ids);
    ensure(length <= shape.length, "a row of {} tokens in a batch of length {}", length, shape.length);
    ensure(shape.packed || row.later_starts.empty(), "a packed row in a batch that is not");
    for (int32_t example = 0; example < row.examples(); ++example) {
      const auto [begin, end] = row.range_of(example);
      for (int32_t token = begin; token < end; ++token) {
        const int64_t at = index * shape.length + token;
        ids[at] = row.input_ids[token];
        positions[at] = token - begin;
        segments[at] = example + 1;
        if (token + 1 < end) targets[at] = row.labels[token + 1];
        if (targets[at] != kIgnoredLabel) ++batch.trained_tokens;
      }
    }
    batch.tokens += length;
  }
  for (int64_t at = 0; at < size; ++at) {
    if (targets[at] != kIgnoredLabel) weights[at] = word_of(1 / static_cast<float>(batch.trained_tokens));
  }
  if (shape.packed) batch.inputs["segments"] = std::move(segments);
  return batch;
}

}  // namespace redco::causal_lm
