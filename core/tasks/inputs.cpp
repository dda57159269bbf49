#include "core/tasks/inputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/error.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/fused/cross_entropy.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"

namespace redco {
namespace {

void fill_positions(const InputSlot& slot) {
  for (int32_t example = 0; example < slot.row.examples(); ++example) {
    const auto [begin, end] = slot.row.range_of(example);
    std::iota(slot.values.begin() + begin, slot.values.begin() + end, slot.collation.first_position);
  }
}

// Examples count from 1, since 0 is the padding.
void fill_segments(const InputSlot& slot) {
  for (int32_t example = 0; example < slot.row.examples(); ++example) {
    const auto [begin, end] = slot.row.range_of(example);
    std::fill(slot.values.begin() + begin, slot.values.begin() + end, example + 1);
  }
}

void fill_lengths(const InputSlot& slot) {
  for (int32_t example = 0; example < slot.row.examples(); ++example) {
    const auto [begin, end] = slot.row.range_of(example);
    std::fill(slot.values.begin() + begin, slot.values.begin() + end, end - begin);
  }
}

void fill_token_types(const InputSlot& slot) {
  if (slot.row.pair_start > 0) std::ranges::fill(slot.values.subspan(slot.row.pair_start), 1);
}

}  // namespace

Tokens token_inputs(Graph& graph, const Model& model, const Stack& stack, bool packed) {
  const auto grid = [&](const char* name) {
    return input(graph, Symbol(stack.prefix + name), {DType::i32, stack.grid()});
  };
  Tokens tokens{.ids = grid("input_ids"), .positions = grid("positions"), .position_count = stack.length};
  // A causal mask hides the padding at a row's end by itself.
  if (packed || model.kind != ModelKind::decoder) {
    tokens.segments = grid(kSegmentsInput);
    tokens.key_segments = input(graph, Symbol(stack.prefix + kSegmentsInput),
                                {DType::i32, {{kBatchDim, stack.rows}, {kKeyDim, stack.length}}});
  }
  tokens.examples = grid(kSegmentsInput);
  tokens.lengths = grid(kLengthsInput);
  if (model.kind == ModelKind::encoder) tokens.types = grid("token_types");
  return tokens;
}

std::vector<BatchInput> token_fields(const std::string& prefix) {
  const auto copy_ids = [](const InputSlot& slot) { std::ranges::copy(slot.row.input_ids, slot.values.begin()); };
  return {{{prefix + "input_ids", FieldType::token_id}, copy_ids},
          {{prefix + "positions", FieldType::integer}, fill_positions},
          {{prefix + kSegmentsInput, FieldType::example_number}, fill_segments},
          {{prefix + kLengthsInput, FieldType::integer}, fill_lengths},
          {{prefix + "token_types", FieldType::integer}, fill_token_types}};
}

std::vector<BatchInput> token_fields_and(std::vector<BatchInput> more) {
  std::vector<BatchInput> inputs = token_fields();
  std::ranges::move(more, std::back_inserter(inputs));
  return inputs;
}

void copy_labels(const InputSlot& slot) {
  ensure(slot.row.labels.size() <= slot.values.size(), "{} labels for {} targets", slot.row.labels.size(),
         slot.values.size());
  std::ranges::copy(slot.row.labels, slot.values.begin());
}

BatchInput targets_field(Field labels, void (*fill)(const InputSlot& slot)) {
  labels.name = kTargetsInput;
  labels.padding = kIgnoredLabel;
  return {std::move(labels), fill};
}

Value run_body(const Scope& root, const Model& model, BatchShape shape) {
  Tokens tokens = token_inputs(root.graph(), model, main_stack(shape), shape.packed);
  tokens.usual_segment = shape.usual_example;
  if (tokens.segments) tokens.most_segments = shape.examples_in_row();
  if (shape.longest_example > 0) tokens.position_count = shape.longest_example;
  return model.body(root, tokens);
}

Source encode_source(const Scope& root, const Model& model, BatchShape shape) {
  return {rename(run_body(root, model, shape), kSequenceDim, "source"),
          input(root.graph(), kSegmentsInput, {DType::i32, {{kBatchDim, shape.rows}, {"source", shape.length}}})};
}

Value mean_loss(Value logits) {
  Graph& graph = *logits.graph;
  const Shape rows = without(logits.shape(), {logits.shape().back()});
  const Value losses = cross_entropy(logits, input(graph, kTargetsInput, {DType::i32, rows}));
  // The host divides by the whole batch's count, so any share of the rows gives its own share of the mean.
  return sum_to(losses * input(graph, kLossWeightsInput, {DType::f32, rows}), {});
}

Value picked(Value hidden, int64_t picks) {
  const Value places = input(*hidden.graph, kPicksInput, {DType::i32, {hidden.shape()[0], {"pick", picks}}});
  return hidden.shape().size() == places.shape().size() ? gather(hidden, kSequenceDim, places) : lookup(hidden, places);
}

Expr logistic_loss(const Expr& x) {
  const Expr is_negative = less(x, 0);
  return log1p(exp(where(is_negative, x, -x))) - where(is_negative, x, 0);
}

// The picks are split and cut into chunks like any other sequence.
Value head_tokens(Value of_tokens, BatchShape shape) {
  return shape.picks == 0 ? of_tokens : rename(picked(of_tokens, shape.picks), "pick", kSequenceDim);
}

Value token_loss(const Scope& root, const Model& model, Value hidden, BatchShape shape) {
  hidden = head_tokens(hidden, shape);
  root.graph().begin_block("lm_head", Block::Kind::loss);
  return mean_loss(model.logits(root, hidden));
}

Measures measure_perplexity(double loss, const Tally& /*tally*/, std::span<const std::string> /*class_names*/) {
  return {{"eval_perplexity", std::exp(loss)}};
}

void output_picked_logits(const Scope& root, const Model& model, Value hidden, int64_t picks) {
  root.graph().begin_block("lm_head", Block::Kind::loss);
  output(kScoresOutput, model.logits(root, picked(hidden, picks)));
}

}  // namespace redco
