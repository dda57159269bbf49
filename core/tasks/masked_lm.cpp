// Predicting the tokens that have been hidden in a text. A row has labels only if the file gives its tokens masked
// already. Otherwise the masks are drawn anew for each batch.
#include <algorithm>
#include <set>

#include "core/base/random.h"
#include "core/data/examples/column_advice.h"
#include "core/data/examples/encoder.h"
#include "core/tasks/collate.h"
#include "core/tasks/inputs.h"
#include "core/tasks/spelling.h"

namespace redco {
namespace masked_lm {
namespace {

// BERT's recipe. Of the chosen tokens that are not masked, half are replaced at random, and half stay.
constexpr float kChosenShare = 0.15F;
constexpr float kMaskedShare = 0.8F;

Columns columns(const DatasetOptions& /*options*/, Reading reading) {
  ColumnForm ids{Form::token_ids, {"input_ids"}, {}, {"labels", "attention_mask"}};
  if (reading == Reading::queries) ids.optional = {"attention_mask"};
  return {.forms = {ids, {Form::text, {"text"}}},
          .wanted = "'text' or 'input_ids', one of which masked_lm needs",
          .advise = advise_input};
}

// Notes the mask token, and the special tokens, which are never masked.
void prepare_masking(ExampleEncoder& encoder) {
  Findings& findings = encoder.findings();
  if (findings.mask_token) return;
  const DatasetOptions& options = encoder.options();
  const std::optional<int32_t> mask =
      has_tokenizer(options.tokenizer) ? encoder.tokenizer().mask_token() : std::nullopt;
  if (!mask || *mask >= options.vocab_size) {
    fail_input(
        "masked_lm needs a mask token within the model's vocabulary, and there is none; set 'tokenizer' to one that "
        "has it, or give 'input_ids' that are masked already, with 'labels'");
  }
  findings.mask_token = mask;
  const SpecialFrame& frame = findings.text_frame = encoder.tokenizer().frame();
  std::set<int32_t> special{*mask};
  for (const auto* ids : {&encoder.tokenizer().special_tokens(), &frame.before, &frame.after}) {
    special.insert(ids->begin(), ids->end());
  }
  findings.special_tokens.assign(special.begin(), special.end());
}

std::vector<Example> encode(const MatchedRecord& record, ExampleEncoder& encoder) {
  Example example = encoder.encode_input(record);
  if (!example.labels) prepare_masking(encoder);
  return only(std::move(example));
}

Example encode_query(const MatchedRecord& record, ExampleEncoder& encoder) {
  Example query = encoder.encode_input(record);
  if (has_tokenizer(encoder.options().tokenizer)) prepare_masking(encoder);
  return query;
}

void finish_passage(const TextPassage& /*passage*/, std::vector<int32_t>& /*ids*/, ExampleEncoder& encoder) {
  prepare_masking(encoder);
}

// Calls `visit` with the place of each token that is to be predicted, and the token that the model sees there.
template <typename Visit>
void for_each_hidden_token(const InputSlot& slot, const Visit& visit) {
  if (!slot.row.labels.empty()) return;
  const Collation& collation = slot.collation;
  const std::span<const int32_t> ids = slot.row.input_ids;
  const uint64_t key = fold(random_key(collation.seed, RandomUse::masking), slot.number);
  for (uint32_t place = 0; place < ids.size(); ++place) {
    const auto draw = [&](uint64_t purpose) { return random_bits(fold(key, purpose), place); };
    if (draw(0) >= drop_threshold(kChosenShare) || std::ranges::binary_search(collation.special_tokens, ids[place]))
      continue;
    if (draw(1) < drop_threshold(kMaskedShare)) {
      visit(place, collation.mask_token.value_or(0));
    } else {
      visit(place, draw(2) % 2 == 0 ? static_cast<int32_t>(draw(3) % collation.vocab_size) : ids[place]);
    }
  }
}

void fill_masked_ids(const InputSlot& slot) {
  std::ranges::copy(slot.row.input_ids, slot.values.begin());
  for_each_hidden_token(slot, [&](uint32_t place, int32_t seen) { slot.values[place] = seen; });
}

void fill_hidden_ids(const InputSlot& slot) {
  copy_labels(slot);
  for_each_hidden_token(slot,
                        [&](uint32_t place, int32_t /*seen*/) { slot.values[place] = slot.row.input_ids[place]; });
}

std::vector<BatchInput> inputs(const Collation& /*collation*/) {
  std::vector<BatchInput> all = token_fields_and({targets_field({"labels"}, fill_hidden_ids)});
  all.front().fill = fill_masked_ids;
  return all;
}

Value loss(const Scope& root, const Model& model, BatchShape shape) {
  return token_loss(root, model, run_body(root, model, shape), shape);
}

// `target_length` is the most masks that a row has.
void add_pass(const Scope& root, const Model& model, BatchShape shape) {
  output_picked_logits(root, model, run_body(root, model, shape), shape.target_length);
}

std::vector<Prediction> predict(std::span<const Row> rows, const Collation& collation, const RunPass& run) {
  const BatchShape shape = collation.shape;
  Batch batch;
  add_inputs(batch, token_fields(), rows, collation);
  HostTensor& picks = batch.add(kPicksInput, shape.rows * shape.target_length, -1);
  std::vector<Prediction> predictions;
  for (const Row& row : rows) {
    int64_t pick = std::ssize(predictions) * shape.target_length;
    for (int32_t place = 0; place < std::ssize(row.input_ids); ++place) {
      if (row.input_ids[place] == collation.mask_token) picks[pick++] = place;
    }
    predictions.push_back({{row.input_ids.begin(), row.input_ids.end()}});
  }
  const std::vector<float> scores = run(0, batch);
  for (int64_t pick = 0; pick < std::ssize(picks); ++pick) {
    if (picks[pick] < 0) continue;
    const std::span logits = std::span(scores).subspan(pick * collation.vocab_size, collation.vocab_size);
    predictions[pick / shape.target_length].tokens[picks[pick]] =
        static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  }
  return predictions;
}

}  // namespace
}  // namespace masked_lm

Task masked_lm_task() {
  return {.data = {.models = {ModelKind::encoder},
                   .columns = masked_lm::columns,
                   .encode = masked_lm::encode,
                   .encode_query = masked_lm::encode_query,
                   .finish_passage = masked_lm::finish_passage},
          .class_ending = "ForMaskedLM",
          .is_pretraining = true,
          .inputs = masked_lm::inputs,
          .loss = masked_lm::loss,
          .measure = measure_perplexity,
          .passes = {masked_lm::add_pass},
          .predict = masked_lm::predict,
          .answer = answer_with_tokens,
          .show = show_with_label_tokens};
}

}  // namespace redco
