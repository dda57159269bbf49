#include "core/tasks/rollouts.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/random.h"
#include "core/base/units.h"
#include "core/base/workers.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/order.h"
#include "core/ir/ops/random.h"
#include "core/ir/ops/sources.h"
#include "core/tasks/generation.h"
#include "core/tasks/inputs.h"

namespace redco {
namespace {

constexpr const char* kDrawKeysInput = "draw_keys";
constexpr int64_t kDrawKeyWords = 4;  // the key's halves, and zeros in the place of the pool and the lane

int64_t ring_start(const RolloutShape& shape) { return shape.prompt_places * shape.prompt_lengths[0]; }
int64_t longest_past(const RolloutShape& shape) { return shape.prompt_lengths[0] + shape.new_tokens; }

// A prompt's last token is left to each answer's first pass, so only those passes need the head.
class Rollouts {
 public:
  Rollouts(std::span<const Row> prompts, int64_t group_size, const RolloutShape& shape, const Collation& collation,
           const RunPass& run)
      : prompts_(prompts),
        group_size_(group_size),
        shape_(shape),
        collation_(collation),
        run_(run),
        order_(prompts.size()),
        pools_(shape.pools),
        readers_(shape.prompt_places),
        answers_(prompts.size() * group_size) {
    // Prompts that are read together should be of about one length.
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater{}, [&](size_t index) { return prompts[index].input_ids.size(); });
  }

  std::vector<std::vector<int32_t>> run() && {
    for (int64_t turn = 0; admitted_ < order_.size() || most_lanes() > 0; ++turn) {
      while (has_room()) admit();
      add_token(turn);
    }
    return std::move(answers_);
  }

 private:
  struct Lane {
    size_t answer;
    int64_t place;  // of its prompt
    int32_t prompt_length;
    uint64_t key;
    Decoding decoding;
    std::vector<int32_t> past;  // its slots
    int32_t token;              // to feed next
    int32_t parent = 0;         // its lane in the last pass
  };

  int64_t most_lanes() const { return std::ssize(*std::ranges::max_element(pools_, {}, &std::vector<Lane>::size)); }

  bool has_room() const {
    return admitted_ < order_.size() && std::ranges::count(readers_, 0) > 0 &&
           most_lanes() + group_size_ <= shape_.widths[0];
  }

  void start_group(size_t prompt, int64_t place, std::vector<Lane>& pool) {
    const std::span<const int32_t> ids = prompts_[prompt].input_ids;
    DecodingRules rules = collation_.decoding;
    rules.max_new_tokens = std::min(rules.max_new_tokens, collation_.max_positions - std::ssize(ids));
    std::vector<int32_t> past(ids.size() - 1);
    std::iota(past.begin(), past.end(), place * shape_.prompt_lengths[0]);
    const uint64_t group_key =
        fold(random_key(collation_.seed, RandomUse::sampling), collation_.number_of(static_cast<int64_t>(prompt)));
    for (int64_t index = 0; index < group_size_; ++index) {
      const uint64_t key = fold(group_key, index);
      pool.push_back({prompt * group_size_ + index, place, static_cast<int32_t>(ids.size()), key,
                      Decoding(rules, {ids.begin(), ids.end()}, key), past, ids.back()});
    }
    readers_[place] += group_size_;
  }

  // Reads one more prompt into each pool.
  void admit() {
    const int64_t place = std::ranges::find(readers_, 0) - readers_.begin();
    const auto [index, length] =
        narrowest(shape_.prompt_lengths, std::ssize(prompts_[order_[admitted_]].input_ids) - 1);
    Batch batch;
    batch.add(kFirstSlotInput, 1, static_cast<int32_t>(place * shape_.prompt_lengths[0]));
    HostTensor& ids = batch.add("input_ids", shape_.pools * length);
    HostTensor& positions = batch.add("positions", shape_.pools * length);
    HostTensor& lengths = batch.add(kLengthsInput, shape_.pools * length);
    HostTensor& last_places = batch.add(kPicksInput, shape_.pools);
    for (int64_t pool = 0; pool < shape_.pools && admitted_ < order_.size(); ++pool) {
      const std::span<const int32_t> prompt = prompts_[order_[admitted_]].input_ids;
      const auto read = static_cast<int32_t>(prompt.size()) - 1;
      std::copy_n(prompt.begin(), read, &ids[pool * length]);
      std::iota(&positions[pool * length], &positions[pool * length] + read, collation_.first_position);
      std::fill_n(&lengths[pool * length], read, read + 1);
      last_places[pool] = read - 1;
      start_group(order_[admitted_++], place, pools_[pool]);
    }
    run_(static_cast<int>(shape_.widths.size()) + index, batch);
  }

  // An answer has at most `new_tokens` passes, so the ring never overwrites a slot that is still seen.
  Batch token_batch(int64_t turn, int64_t width) {
    const auto first_slot = static_cast<int32_t>(ring_start(shape_) + turn % shape_.new_tokens * shape_.widths[0]);
    const int64_t count = shape_.pools * width;
    Batch batch;
    batch.add(kFirstSlotInput, 1, first_slot);
    HostTensor& ids = batch.add("input_ids", count);
    HostTensor& positions = batch.add("positions", count);
    HostTensor& lengths = batch.add(kLengthsInput, count);
    HostTensor& parents = batch.add(kParentsInput, count);
    HostTensor& seen = batch.add(kSeenInput, count * longest_past(shape_), -1);
    HostTensor& keys = batch.add(kDrawKeysInput, count * kDrawKeyWords);
    for (int64_t pool = 0; pool < shape_.pools; ++pool) {
      for (int32_t index = 0; index < std::ssize(pools_[pool]); ++index) {
        Lane& lane = pools_[pool][index];
        const int64_t at = pool * width + index;
        ids[at] = lane.token;
        positions[at] = collation_.first_position + static_cast<int32_t>(lane.past.size());
        lengths[at] = lane.prompt_length;
        parents[at] = std::exchange(lane.parent, index);
        const uint64_t key = fold(lane.key, lane.past.size());
        keys[at * kDrawKeyWords] = static_cast<int32_t>(key);
        keys[at * kDrawKeyWords + 1] = static_cast<int32_t>(key >> 32);
        lane.past.push_back(first_slot + index);
        std::ranges::copy(lane.past, &seen[at * longest_past(shape_)]);
      }
    }
    return batch;
  }

  void add_token(int64_t turn) {
    const auto [pass, width] = narrowest(shape_.widths, most_lanes());
    const std::vector<float> scores = run_(pass, token_batch(turn, width));
    if (!shape_.temperature) draw_on_host(scores, width);
    for (int64_t pool = 0; pool < shape_.pools; ++pool) {
      for (Lane& lane : pools_[pool]) {
        if (shape_.temperature) lane.decoding.take(static_cast<int32_t>(scores[pool * width + lane.parent]));
        lane.token = lane.decoding.next_tokens()[0];
        if (!lane.decoding.is_done()) continue;
        answers_[lane.answer] = lane.decoding.result();
        --readers_[lane.place];
      }
      std::erase_if(pools_[pool], [](const Lane& lane) { return lane.decoding.is_done(); });
    }
  }

  void draw_on_host(std::span<const float> scores, int64_t width) {
    for_each_in_parallel(static_cast<int>(shape_.pools * width), [&](int at) {
      std::vector<Lane>& pool = pools_[at / width];
      if (at % width < std::ssize(pool))
        pool[at % width].decoding.advance(scores.subspan(at * collation_.vocab_size, collation_.vocab_size));
    });
  }

  // Of falling sizes, the last that is enough, after its index.
  static std::pair<int, int64_t> narrowest(std::span<const int64_t> sizes, int64_t needed) {
    const auto index = static_cast<int>(std::ranges::count_if(sizes, [&](int64_t size) { return size >= needed; })) - 1;
    return {index, sizes[index]};
  }

  std::span<const Row> prompts_;
  int64_t group_size_;
  const RolloutShape& shape_;
  const Collation& collation_;
  const RunPass& run_;

  std::vector<size_t> order_;
  size_t admitted_ = 0;
  std::vector<std::vector<Lane>> pools_;
  std::vector<int64_t> readers_;  // for each place of a prompt, the answers under way that see it, in all the pools
  std::vector<std::vector<int32_t>> answers_;
};

}  // namespace

RolloutShape choose_rollout_shape(const Model& model, const RolloutNeeds& needs, const DecodingRules& rules) {
  constexpr int64_t kUsualSlots = 1 << 16;  // of a pool's ring
  constexpr int64_t kMostUsualLanes = 256;
  constexpr int64_t kFewestLanes = 4;  // a pass with fewer is as slow, since it reads all the weights
  constexpr int64_t kShortestPrompt = 32;
  const int64_t most_lanes = needs.most_lanes.value_or(std::min(kUsualSlots / rules.max_new_tokens, kMostUsualLanes));
  const int64_t devices = std::min(needs.devices, needs.prompts);
  const int64_t turns = ceil_div(needs.prompts, devices);
  const int64_t groups = std::clamp<int64_t>(most_lanes / needs.group_size, 1, turns);
  RolloutShape shape{.pools = devices,
                     .prompt_places = std::min(turns, 2 * groups),
                     .new_tokens = rules.max_new_tokens,
                     .widths = {groups * needs.group_size},
                     .prompt_lengths = {std::max<int64_t>(needs.longest_prompt - 1, 1)}};
  if (rules.is_plain_sampling()) shape.temperature = rules.temperature;
  for (const int64_t part : {2, 4}) {
    if (const int64_t length = shape.prompt_lengths[0] / part; length >= kShortestPrompt)
      shape.prompt_lengths.push_back(length);
  }
  // A pass replaces all the recurrent states of a row, so each group must have its own.
  if (model.is_recurrent) {
    shape.pools = std::min(devices * groups, needs.prompts);
    shape.prompt_places = 1;
    shape.widths = {needs.group_size};
    return shape;
  }
  for (const int64_t sixteenths : {12, 8, 4, 2, 1}) {
    const int64_t width = ceil_div(shape.widths[0] * sixteenths, 16);
    if (width >= kFewestLanes && width < shape.widths.back()) shape.widths.push_back(width);
  }
  return shape;
}

void add_rollout_pass(const Scope& root, const Model& model, const RolloutShape& shape, int pass) {
  Graph& graph = root.graph();
  const bool reads_prompts = pass >= std::ssize(shape.widths);
  const Stack stack{"", shape.pools,
                    reads_prompts ? shape.prompt_lengths[pass - shape.widths.size()] : shape.widths[pass]};
  const CacheSizes sizes{.places = longest_past(shape),
                         .slots = ring_start(shape) + shape.new_tokens * shape.widths[0],
                         .beams = shape.widths[0]};
  const Value hidden = model.body(root, cached_tokens(graph, model, stack, sizes, reads_prompts));
  graph.begin_block("lm_head", Block::Kind::loss);
  if (reads_prompts) return;
  const Value logits = model.logits(root, hidden);
  if (!shape.temperature) return output(kScoresOutput, logits);
  const Value keys = input(graph, kDrawKeysInput, {DType::i32, concat(stack.grid(), {{"word", kDrawKeyWords}})});
  output(kScoresOutput, to_real(argmax(logits / *shape.temperature + gumbel(keys, 0, logits.shape()), kVocabDim)));
}

std::vector<std::vector<int32_t>> roll_out(std::span<const Row> prompts, int64_t group_size, const RolloutShape& shape,
                                           const Collation& collation, const RunPass& run) {
  return Rollouts(prompts, group_size, shape, collation, run).run();
}

}  // namespace redco
