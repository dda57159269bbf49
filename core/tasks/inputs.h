// The inputs and losses that tasks share: as nodes of a graph, and as fields of a batch.
#pragma once

#include "core/tasks/task.h"

namespace redco {

constexpr const char* kDecoderPrefix = "decoder_";
constexpr const char* kSegmentsInput = "segments";
constexpr const char* kLengthsInput = "lengths";
constexpr const char* kTargetsInput = "targets";
constexpr const char* kLossWeightsInput = "loss_weights";
constexpr const char* kPicksInput = "picks";  // the places in each row of the tokens that the head sees

// One stack's tokens: a model's only ones, or its decoder's.
struct Stack {
  std::string prefix;  // of the inputs' names
  int64_t rows = 0;
  int64_t length = 0;

  Shape grid() const { return {{kBatchDim, rows}, {kSequenceDim, length}}; }
  int64_t size() const { return rows * length; }
};

inline Stack main_stack(BatchShape shape) { return {"", shape.rows, shape.length}; }
inline Stack decoder_stack(BatchShape shape, int64_t length) { return {kDecoderPrefix, shape.rows, length}; }

Tokens token_inputs(Graph& graph, const Model& model, const Stack& stack, bool packed = false);
// All that `token_inputs` may read, from a row's `input_ids`, which come first. `prefix` is the stack's.
std::vector<BatchInput> token_fields(const std::string& prefix = "");
// Those, and then `more`.
std::vector<BatchInput> token_fields_and(std::vector<BatchInput> more);

// kTargetsInput, with one value where `labels` has one. By default it is the row's labels as they are.
void copy_labels(const InputSlot& slot);
BatchInput targets_field(Field labels, void (*fill)(const InputSlot& slot) = copy_labels);

// Runs a model without a decoder of its own on the main stack.
Value run_body(const Scope& root, const Model& model, BatchShape shape);

// Runs the encoder of an encoder-decoder on the main stack.
Source encode_source(const Scope& root, const Model& model, BatchShape shape);

// The mean cross-entropy of the logits whose targets are not kIgnoredLabel.
Value mean_loss(Value logits);

// -log(sigmoid(x)), which neither overflows nor has a kink at 0.
Expr logistic_loss(const Expr& x);

// What the head sees of a value for each token: all of them, or the picks as a sequence of their own.
Value head_tokens(Value of_tokens, BatchShape shape);

// The loss's block, for a task that predicts tokens.
Value token_loss(const Scope& root, const Model& model, Value hidden, BatchShape shape);

// A `measure` for such a loss.
Measures measure_perplexity(double loss, const Tally& tally, std::span<const std::string> class_names);

// So many of each row's tokens, at the places in kPicksInput, along the dimension "pick".
Value picked(Value hidden, int64_t picks);

// Outputs the logits of some of each row's tokens.
void output_picked_logits(const Scope& root, const Model& model, Value hidden, int64_t picks);

}  // namespace redco
