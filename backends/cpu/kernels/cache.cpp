// The kernels of generation: CacheWrite and CachedAttention.
#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/cache.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace redco::cpu::HWY_NAMESPACE {
namespace {

// The slots that every head attends to in turn. They are so few that a group's later heads find them in the cache.
constexpr int64_t kTileSlots = kMaxLanes;

struct Tile {
  std::array<int64_t, kTileSlots> offsets;  // into the keys and the values, for the first key head
  int64_t count;
  int64_t first_distance;
};

// One head's softmax over the tiles so far, in a thread's scratch.
class Head {
 public:
  Head(float* scratch, int64_t head_dim)
      : head_dim_(head_dim),
        query_(scratch),
        sums_(query_ + round_up(head_dim, kMaxLanes)),
        highest_(sums_ + round_up(head_dim, kMaxLanes)),
        total_(highest_ + 1) {}

  void start(Elements q, const float* sink) const {
    for_vectors(head_dim_, [&](Lanes at) REDCO_INLINED {
      StoreU(load(q, at), kFloats, query_ + at.first);
      StoreU(zeros(), kFloats, sums_ + at.first);
    });
    *highest_ = sink != nullptr ? *sink : -INFINITY;
    *total_ = sink != nullptr ? 1 : 0;
  }

  HWY_INLINE float product_with(Elements key) const {
    Vector sum = zeros();
    for_vectors(head_dim_,
                [&](Lanes at) REDCO_INLINED { sum = MulAdd(LoadU(kFloats, query_ + at.first), load(key, at), sum); });
    return lane_sum(sum);
  }

  // Scores past the tile's count are minus infinity.
  HWY_INLINE void add(const Tile& tile, std::array<float, kTileSlots> scores, Elements values) const {
    Vector highest = splat(*highest_);
    for (int64_t i = 0; i < kTileSlots; i += kLanes) highest = Max(highest, LoadU(kFloats, &scores[i]));
    highest = MaxOfLanes(kFloats, highest);
    const Vector shrink = exp(splat(*highest_) - highest);
    Vector total = zeros();
    for (int64_t i = 0; i < kTileSlots; i += kLanes) {
      const Vector weights = exp(LoadU(kFloats, &scores[i]) - highest);
      StoreU(weights, kFloats, &scores[i]);
      total = total + weights;
    }
    *highest_ = GetLane(highest);
    *total_ = *total_ * GetLane(shrink) + lane_sum(total);
    for_vectors(head_dim_, [&](Lanes at) REDCO_INLINED {
      Vector sum = zeros();
      for (int64_t i = 0; i < tile.count; ++i) sum = MulAdd(splat(scores[i]), load(values + tile.offsets[i], at), sum);
      StoreU(MulAdd(LoadU(kFloats, sums_ + at.first), shrink, sum), kFloats, sums_ + at.first);
    });
  }

  void finish(Elements output) const {
    const Vector factor = splat(*total_ == 0 ? 0 : 1 / *total_);
    for_vectors(head_dim_,
                [&](Lanes at) REDCO_INLINED { store(LoadU(kFloats, sums_ + at.first) * factor, output, at); });
  }

 private:
  int64_t head_dim_;
  float *query_, *sums_, *highest_, *total_;
};

void attend(const CachedAttentionGeometry& g, const Tile& tile, int64_t index, const Head& head) {
  const Elements keys = Elements{g.keys, g.dtype} + index / g.group * g.head_dim;
  std::array<float, kTileSlots> scores;
  scores.fill(-INFINITY);
  for (int64_t i = 0; i < tile.count; ++i)
    scores[i] = capped_score(g.op.scale * head.product_with(keys + tile.offsets[i]), g.op.soft_cap);
  if (g.bias != nullptr) {
    const Elements bias = Elements{g.bias, g.dtype} + index;
    for (int64_t i = 0; i < tile.count; ++i) scores[i] += get(bias + (tile.first_distance - i) * g.kv * g.group);
  }
  head.add(tile, scores, Elements{g.values, g.dtype} + index / g.group * g.head_dim);
}

// Some heads of one query, numbered over all rows. They move through the slots together, as the cache lies in memory.
void recall_heads(const CachedAttentionGeometry& g, int64_t query, Bounds heads, float* scratch) {
  const int64_t head_floats = cached_head_floats(g.head_dim);
  const auto head = [&](int64_t index) { return Head(scratch + index * head_floats, g.head_dim); };
  const auto offset_of = [&](int64_t index) { return (query * g.kv * g.group + index) * g.head_dim; };
  const int32_t* seen = g.seen + query * g.places;
  const int64_t listed = std::find_if(seen, seen + g.places, [](int32_t slot) { return slot < 0; }) - seen;

  for (int64_t i = heads.begin; i < heads.end; ++i)
    head(i).start(Elements{g.q, g.dtype} + offset_of(i), g.op.has_sinks ? g.sinks + i : nullptr);
  for (int64_t place = first_in_window(g.op, listed); place < listed; place += kTileSlots) {
    Tile tile{.count = std::min(kTileSlots, listed - place), .first_distance = listed - 1 - place};
    for (int64_t i = 0; i < tile.count; ++i) {
      tile.offsets[i] = (query / g.queries * g.slots + seen[place + i]) * g.kv * g.head_dim;
    }
    for (int64_t i = heads.begin; i < heads.end; ++i) attend(g, tile, i, head(i));
  }
  for (int64_t i = heads.begin; i < heads.end; ++i) head(i).finish(Elements{g.output, g.dtype} + offset_of(i));
}

}  // namespace

void run_cache_write(const CacheWrite& /*op*/, const KernelCall& call, int threads) {
  const CacheWriteGeometry g = cache_write_geometry(call);
  parallel_runs(threads, g.x.rows, g.x.columns, [&](int64_t row, Bounds range) {
    copy(row_of(g.x, row), row_of(g.cache, row) + *g.first_slot * g.slot_width, range);
  });
}

void run_cached_attention(const CachedAttention& /*op*/, const KernelCall& call, int threads) {
  const CachedAttentionGeometry g = cached_attention_geometry(call);
  const int64_t queries = g.batch * g.queries;
  const int64_t heads = g.kv * g.group;
  // A query's heads are parted only as far as it takes to give each thread work.
  const int64_t parts = std::min(heads, ceil_div(threads, queries));
  const int64_t unit = parts <= g.kv ? g.group : 1;
  auto* scratch = reinterpret_cast<float*>(call.workspace);
  parallel_pieces(threads, queries * parts, [&](int64_t piece, int thread) {
    recall_heads(g, piece / parts, piece_of(heads, parts, piece % parts, unit),
                 scratch + thread * heads * cached_head_floats(g.head_dim));
  });
}

}  // namespace redco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace redco::cpu {
REDCO_EXPORT_KERNEL(CacheWrite, run_cache_write)
REDCO_EXPORT_KERNEL(CachedAttention, run_cached_attention)
}  // namespace redco::cpu
#endif
