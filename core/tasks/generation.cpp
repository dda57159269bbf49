#include "core/tasks/generation.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "core/base/random.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/order.h"
#include "core/ir/ops/sources.h"
#include "core/tasks/collate.h"
#include "core/tasks/inputs.h"

namespace redco {
namespace {

constexpr const char* kSourceSeenInput = "source_seen";

// The sizes of the stack that generates, and of its KV cache.
struct GenerationSizes {
  Stack prompts;
  Stack beams;
  int64_t places;  // of one beam's past
  int64_t slots;

  GenerationSizes(BatchShape shape, bool has_source)
      : prompts(has_source ? decoder_stack(shape, 1) : main_stack(shape)),
        beams{prompts.prefix, shape.rows, shape.beams},
        places(prompts.length + shape.target_length),
        slots(prompts.length + shape.target_length * shape.beams) {}
};

Value seen_input(Graph& graph, const char* name, const Stack& stack, int64_t places) {
  return input(graph, name, {DType::i32, concat(stack.grid(), {{"place", places}})});
}

Value run_stacks(const Scope& root, const Model& model, BatchShape shape, bool reads_prompts) {
  Graph& graph = root.graph();
  const bool has_source = model.kind == ModelKind::encoder_decoder;
  const GenerationSizes sizes(shape, has_source);
  const Tokens tokens = cached_tokens(graph, model, reads_prompts ? sizes.prompts : sizes.beams,
                                      {sizes.places, sizes.slots, shape.beams}, reads_prompts);
  if (!has_source) return model.body(root, tokens);
  // The later passes find the source in the caches, so their encoder is removed as dead code.
  Source source = encode_source(root, model, shape);
  source.caching = {shape.length, reads_prompts ? tokens.caching.first_slot : Value{},
                    reads_prompts ? Value{} : seen_input(graph, kSourceSeenInput, sizes.beams, shape.length)};
  return model.decoder(root, tokens, source);
}

void output_next(const Scope& root, const Model& model, Value hidden, BatchShape shape) {
  root.graph().begin_block("lm_head", Block::Kind::loss);
  const Value logits = model.logits(root, hidden);
  output(kScoresOutput, shape.chooses_tokens ? Value(to_real(argmax(logits, kVocabDim))) : logits);
}

// One row's search, with the slots that each of its beams sees.
class Search {
 public:
  Search(std::span<const int32_t> prompt, const Collation& collation, uint64_t key)
      : rules_(within_positions(collation, std::ssize(prompt))),
        decoding_(rules_, {prompt.begin(), prompt.end()}, key),
        pasts_(1, std::vector<int32_t>(prompt.size())),
        prompt_length_(static_cast<int32_t>(prompt.size())) {
    std::iota(pasts_[0].begin(), pasts_[0].end(), 0);
  }
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;

  Decoding& decoding() { return decoding_; }
  int32_t prompt_length() const { return prompt_length_; }

  const std::vector<std::vector<int32_t>>& extend_pasts(int32_t first_slot) {
    std::vector<std::vector<int32_t>> pasts;
    for (const int32_t parent : decoding_.parents()) pasts.emplace_back(pasts_[parent]).push_back(first_slot++);
    return pasts_ = std::move(pasts);
  }

 private:
  static DecodingRules within_positions(const Collation& collation, int64_t prompt_length) {
    DecodingRules rules = collation.decoding;
    rules.max_new_tokens = std::clamp<int64_t>(collation.max_positions - prompt_length, 1, rules.max_new_tokens);
    return rules;
  }

  DecodingRules rules_;
  Decoding decoding_;
  std::vector<std::vector<int32_t>> pasts_;
  int32_t prompt_length_;
};

Batch prompt_batch(std::span<const Row> prompts, std::span<const Row> sources, const Collation& collation,
                   const GenerationSizes& sizes) {
  Batch batch;
  if (!sources.empty()) add_inputs(batch, token_fields(), sources, collation);
  add_inputs(batch, token_fields(sizes.prompts.prefix), prompts,
             {.shape = {sizes.prompts.rows, sizes.prompts.length}, .first_position = collation.first_position});
  batch.add(kFirstSlotInput, 1);
  HostTensor& picks = batch.add(kPicksInput, collation.shape.rows);
  for (size_t row = 0; row < prompts.size(); ++row)
    picks[row] = static_cast<int32_t>(prompts[row].input_ids.size()) - 1;
  return batch;
}

// A row whose search has ended attends to no slot.
Batch token_batch(std::deque<Search>& searches, std::span<const Row> sources, int32_t first_slot,
                  const Collation& collation, const GenerationSizes& sizes) {
  const int64_t source_length = sources.empty() ? 0 : collation.shape.length;
  Batch batch;
  batch.add(kFirstSlotInput, 1, first_slot);
  HostTensor& ids = batch.add(sizes.beams.prefix + "input_ids", sizes.beams.size());
  HostTensor& positions = batch.add(sizes.beams.prefix + "positions", sizes.beams.size());
  HostTensor& lengths = batch.add(sizes.beams.prefix + kLengthsInput, sizes.beams.size());
  HostTensor& parents = batch.add(kParentsInput, sizes.beams.size());
  HostTensor& seen = batch.add(kSeenInput, sizes.beams.size() * sizes.places, -1);
  HostTensor& source_seen = batch.add(kSourceSeenInput, sizes.beams.size() * source_length, -1);
  for (int64_t row = 0; row < std::ssize(searches); ++row) {
    if (searches[row].decoding().is_done()) continue;
    int64_t at = row * sizes.beams.length;
    std::ranges::copy(searches[row].decoding().next_tokens(), ids.begin() + at);
    std::ranges::copy(searches[row].decoding().parents(), parents.begin() + at);
    std::fill_n(lengths.begin() + at, sizes.beams.length, searches[row].prompt_length());
    for (const std::vector<int32_t>& past : searches[row].extend_pasts(first_slot)) {
      positions[at] = collation.first_position + static_cast<int32_t>(past.size()) - 1;
      std::ranges::copy(past, seen.begin() + at * sizes.places);
      const auto source = source_seen.begin() + at++ * source_length;
      if (!sources.empty()) std::iota(source, source + std::ssize(sources[row].input_ids), 0);
    }
  }
  return batch;
}

}  // namespace

Tokens cached_tokens(Graph& graph, const Model& model, const Stack& stack, CacheSizes sizes, bool reads_prompts) {
  Tokens tokens = token_inputs(graph, model, stack);
  tokens.position_count = sizes.places;
  tokens.caching = {
      .slots = sizes.slots, .first_slot = input(graph, kFirstSlotInput, {DType::i32, {}}), .beams = sizes.beams};
  if (reads_prompts) {
    tokens.caching.last_places = input(graph, kPicksInput, {DType::i32, {{kBatchDim, stack.rows}}});
  } else {
    tokens.caching.seen = seen_input(graph, kSeenInput, stack, sizes.places);
    tokens.caching.parents = input(graph, kParentsInput, {DType::i32, stack.grid()});
  }
  return tokens;
}

void add_prompt_pass(const Scope& root, const Model& model, BatchShape shape) {
  output_next(root, model, picked(run_stacks(root, model, shape, /*reads_prompts=*/true), 1), shape);
}

void add_token_pass(const Scope& root, const Model& model, BatchShape shape) {
  output_next(root, model, run_stacks(root, model, shape, /*reads_prompts=*/false), shape);
}

std::vector<Prediction> generate(std::span<const Row> prompts, std::span<const Row> sources, const Collation& collation,
                                 const RunPass& run) {
  const GenerationSizes sizes(collation.shape, !sources.empty());
  std::deque<Search> searches;
  for (const Row& prompt : prompts) {
    const uint64_t key =
        fold(random_key(collation.seed, RandomUse::sampling), collation.number_of(std::ssize(searches)));
    searches.emplace_back(prompt.input_ids, collation, key);
  }

  std::vector<float> scores = run(0, prompt_batch(prompts, sources, collation, sizes));
  for (int64_t first_slot = sizes.prompts.length;; first_slot += sizes.beams.length) {
    const size_t row_size = scores.size() / collation.shape.rows;
    bool is_done = true;
    for (size_t row = 0; row < searches.size(); ++row) {
      Decoding& decoding = searches[row].decoding();
      if (decoding.is_done()) continue;
      if (collation.shape.chooses_tokens) {
        decoding.take(static_cast<int32_t>(scores[row]));
      } else {
        decoding.advance(std::span(scores).subspan(row * row_size, row_size));
      }
      is_done = is_done && decoding.is_done();
    }
    if (is_done) break;
    if (collation.on_tokens && collation.shape.beams == 1) collation.on_tokens(searches[0].decoding().result());
    scores = run(1, token_batch(searches, sources, static_cast<int32_t>(first_slot), collation, sizes));
  }

  std::vector<Prediction> predictions;
  for (Search& search : searches) predictions.push_back({search.decoding().result()});
  return predictions;
}

}  // namespace redco
