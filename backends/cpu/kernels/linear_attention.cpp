// The steps of the delta rule, and the short convolution that goes before it.
#include <utility>

#include "core/device/delta_steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/linear_attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace redco::cpu::HWY_NAMESPACE {
namespace {

// Lines lie along the vectors' lanes, so a dot product needs no work across them. The usual state then fits the
// first-level cache.
constexpr int kVectors = 4;
constexpr int64_t kBlockLines = kVectors * kLanes;

// Some lines of one head of one row.
class LineBlock {
 public:
  LineBlock(const Recurrence& r, int64_t row, int64_t head, Bounds lines)
      : r_(r), row_(row), head_(head), lines_(lines) {
    std::fill_n(state_, r.size * kBlockLines, 0.0F);
  }

  void run() {
    for (int64_t step = 0; step < r_.length; ++step) {
      token_ = row_ * r_.length + (r_.backwards ? r_.length - 1 - step : step);
      take_step(decay_at(r_, row_, step, head_));
    }
    if (r_.last_state == nullptr) return;
    float* target = r_.last_state + ((row_ * r_.heads + head_) * r_.lines + lines_.begin) * r_.size;
    for (int64_t at = 0; at < lines_.size() * r_.size; ++at)
      target[at] = state_[at % r_.size * kBlockLines + at / r_.size];
  }

 private:
  using Block = Vector[kVectors];

  Elements at_token(const HeadVectors& vectors) const {
    if (vectors.words.data == nullptr) return {};
    return Elements{vectors.words.data, vectors.words.dtype} + start_of(vectors, token_, head_, r_.heads);
  }

  // As floats, or null.
  const float* like_state(const HeadVectors& vectors, float* room) const {
    const Elements source = at_token(vectors);
    if (!source || source.dtype == DType::f32) return reinterpret_cast<const float*>(source.data);
    copy(source, elements(room), {0, r_.size});
    return room;
  }

  Lanes lanes_of(int vector) const {
    const int64_t first = lines_.begin + vector * kLanes;
    return {first, std::min(kLanes, lines_.end - first)};
  }

  HWY_INLINE void read_lines(const HeadVectors& vectors, Block& block) const {
    const Elements source = at_token(vectors);
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) block[j] = source && lanes_of(j).count > 0 ? load(source, lanes_of(j)) : zeros();
  }

  HWY_INLINE void write_lines(const Block& block, const HeadVectors& vectors) const {
    const Elements target = at_token(vectors);
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      if (target && lanes_of(j).count > 0) store(block[j], target, lanes_of(j));
    }
  }

  // state = decay * state + scales * added, and then dots = state . probe. Each part is left out if it is not given.
  template <bool kAdds, bool kProbes>
  HWY_INLINE void sweep(float decay, const Block& scales, const float* added, const float* probe, Block& dots) {
#pragma GCC unroll 4
    for (Vector& dot : dots) dot = zeros();
    float* line = state_;
    for (int64_t i = 0, size = r_.size; i < size; ++i, line += kBlockLines) {
      const Vector term = kAdds ? splat(added[i]) : zeros();
      const Vector factor = kProbes ? splat(probe[i]) : zeros();
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        Vector z = hn::Load(kFloats, line + j * kLanes);
        if constexpr (kAdds) Store(z = MulAdd(scales[j], term, z * splat(decay)), kFloats, line + j * kLanes);
        if constexpr (kProbes) dots[j] = MulAdd(z, factor, dots[j]);
      }
    }
  }

  // Without `extra`, the first sweep only reads, and the second applies the decay.
  void take_step(float decay) {
    float room[4][DeltaRule::kWidestHead];
    const float* probe = like_state(r_.probe, room[0]);
    const float* update = like_state(r_.update, room[1]);
    const float* extra = like_state(r_.extra, room[2]);
    const float* query = like_state(r_.query, room[3]);
    Block scales;
    Block dots;
    read_lines(r_.extra_scale, scales);
    if (extra != nullptr) {
      sweep<true, true>(std::exchange(decay, 1), scales, extra, probe, dots);
    } else {
      sweep<false, true>(1, scales, nullptr, probe, dots);
    }
    read_lines(r_.own, scales);
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      dots[j] = r_.corrects ? scales[j] - dots[j] * splat(decay) : dots[j] * splat(decay);
      scales[j] = splat(r_.beta[token_ * r_.heads + head_]) * (r_.corrects ? dots[j] : scales[j]);
    }
    write_lines(dots, r_.first);
    if (query == nullptr) return sweep<true, false>(decay, scales, update, nullptr, dots);
    sweep<true, true>(decay, scales, update, query, dots);
    write_lines(dots, r_.second);
  }

  HWY_ALIGN float state_[DeltaRule::kWidestHead * kBlockLines];
  const Recurrence& r_;
  int64_t row_, head_;
  Bounds lines_;
  int64_t token_ = 0;
};

class Kernels final : public DeltaKernels {
 public:
  explicit Kernels(int threads) : threads_(threads) {}

  void recur(const Recurrence& r) override {
    const int64_t blocks = ceil_div(r.lines, kBlockLines);
    parallel_pieces(threads_, r.batch * r.heads * blocks, [&](int64_t piece, int /*thread*/) {
      const int64_t first = piece % blocks * kBlockLines;
      LineBlock(r, piece / blocks / r.heads, piece / blocks % r.heads, {first, std::min(first + kBlockLines, r.lines)})
          .run();
    });
  }

  void run_items(const DeltaFinishWork& work) override { run_work(work, threads_); }

 private:
  int threads_;
};

constexpr int64_t kTapColumns = 256;

// Calls visit(the token's row of x, the row of the taps) for each tap that joins one with this token.
template <typename Visit>
HWY_INLINE void for_taps(const ConvolutionGeometry& g, int64_t token, Visit visit) {
  for (int64_t tap = 0; tap < g.taps; ++tap) {
    if (const int64_t other = tapped_token(g, token, tap); other >= 0)
      visit(row_of(g.x, other), elements(g.weights + tap * g.x.columns));
  }
}

// sums += a * b, over so many elements.
HWY_INLINE void add_products(Elements a, Elements b, Elements sums, int64_t count) {
  for_vectors(count,
              [&](Lanes at) REDCO_INLINED { store(MulAdd(load(a, at), load(b, at), load(sums, at)), sums, at); });
}

}  // namespace

void run_delta_rule(const DeltaRule& /*op*/, const KernelCall& call, int threads) {
  Kernels kernels(threads);
  run_delta_steps(call, kernels);
}

void run_delta_rule_grad(const DeltaRuleGrad& /*op*/, const KernelCall& call, int threads) {
  run_delta_rule({}, call, threads);
}

void run_short_convolution(const ShortConvolution& /*op*/, const KernelCall& call, int threads) {
  const ConvolutionGeometry g = convolution_geometry(call);
  parallel_rows(threads, g.x.rows, g.x.columns * g.taps, [&](int64_t token) {
    for (int64_t first = 0; first < g.x.columns; first += kTapColumns) {
      const int64_t count = std::min(kTapColumns, g.x.columns - first);
      HWY_ALIGN float sums[kTapColumns] = {};
      for_taps(g, token,
               [&](Elements x, Elements taps) { add_products(x + first, taps + first, elements(sums), count); });
      copy(elements(sums), row_of(g.other, token) + first, {0, count});
    }
  });
}

void run_short_convolution_grad(const ShortConvolutionGrad& /*op*/, const KernelCall& call, int threads) {
  const ConvolutionGeometry g = convolution_geometry(call);
  if (!call.outputs[0].accumulate) std::fill_n(g.weights, g.taps * g.x.columns, 0.0F);
  parallel_pieces(threads, ceil_div(g.x.columns, kTapColumns), [&](int64_t piece, int /*thread*/) {
    const int64_t first = piece * kTapColumns;
    const int64_t count = std::min(kTapColumns, g.x.columns - first);
    for (int64_t token = 0; token < g.x.rows; ++token) {
      const Elements dy = row_of(g.other, token) + first;
      for_taps(g, token, [&](Elements x, Elements dtaps) { add_products(x + first, dy, dtaps + first, count); });
    }
  });
}

}  // namespace redco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace redco::cpu {
REDCO_EXPORT_KERNEL(DeltaRule, run_delta_rule)
REDCO_EXPORT_KERNEL(DeltaRuleGrad, run_delta_rule_grad)
REDCO_EXPORT_KERNEL(ShortConvolution, run_short_convolution)
REDCO_EXPORT_KERNEL(ShortConvolutionGrad, run_short_convolution_grad)
}  // namespace redco::cpu
#endif
