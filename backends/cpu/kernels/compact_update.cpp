// CompactUpdate. A vector's lanes are in different blocks, so each has a scale of its own.
#include <array>
#include <cmath>
#include <cstring>

#include "core/base/units.h"
#include "core/device/compact_update_geometry.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/compact_update.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace redco::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTileColumns = 256;

struct Moments {
  Vector first, second;
};

template <typename Code>
HWY_INLINE Vector load_codes(const std::byte* codes, Lanes at) {
  Code part[kLanes] = {};
  std::memcpy(part, codes + at.first, at.count < kLanes ? at.count : kLanes);
  return ConvertTo(kFloats, PromoteTo(kInts, LoadU(hn::Rebind<Code, decltype(kFloats)>(), part)));
}

template <typename Code>
HWY_INLINE void store_codes(Vector v, std::byte* codes, Lanes at) {
  const hn::Rebind<Code, decltype(kFloats)> bytes;
  Code part[kLanes];
  StoreU(DemoteTo(bytes, ConvertTo(kInts, v)), bytes, part);
  std::memcpy(codes + at.first, part, at.count < kLanes ? at.count : kLanes);
}

HWY_INLINE Vector first_share(Vector code) {
  return code * Abs(code) * splat(1 / (kLargestFirstCode * kLargestFirstCode));
}

HWY_INLINE Vector second_share(Vector code) {
  const Vector root = code * code * splat(1 / (kLargestSecondCode * kLargestSecondCode));
  return root * root;
}

// One of the two codes around `root` times the largest, by 16 random bits, such that the expected share is `share`.
template <Vector (*kShareOf)(Vector)>
HWY_INLINE Vector round_code(Vector root, float largest, Vector share, Words bits) {
  const Vector low = Floor(Min(root * splat(largest), splat(largest - 1)));
  const Vector high = low + splat(1);
  const Vector draw =
      (ConvertTo(kFloats, BitCast(kInts, bits & hn::Set(kWords, 0xffff))) + splat(0.5F)) * splat(0x1p-16F);
  return IfThenElse(MulAdd(draw, kShareOf(high) - kShareOf(low), kShareOf(low)) < share, high, low);
}

// Some neighbouring blocks of one line. If the line has few, a row of the tile goes through them several times.
class Tile {
 public:
  Tile(const CompactUpdateGeometry& g, int64_t line, int64_t first_column)
      : g_(g),
        blocks_(std::min(kTileColumns, g.width - first_column)),
        turns_(std::clamp<int64_t>(kTileColumns / g.width, 1, CompactUpdate::kBlock)),
        first_block_(line * g.width + first_column),
        range_{line * g.length + first_column, (line + 1) * g.length} {}

  void run() {
    for (int64_t column = 0; column < turns_ * blocks_; ++column) {
      indices_[column] =
          column < blocks_ ? global_index(g_, range_.begin + column) : indices_[column - blocks_] + g_.block_stride;
    }
    if (g_.first_scales != nullptr) find_scales();
    update();
  }

 private:
  using Columns = std::array<float, kTileColumns + kLanes>;

  // Calls body(the elements, their first column, their row).
  template <typename Body>
  HWY_INLINE void for_elements(Body body) const {
    for (int64_t first = range_.begin, row = 0; first < range_.end; first += turns_ * g_.width, ++row) {
      for_vectors(Bounds{first, std::min(first + turns_ * blocks_, range_.end)},
                  [&](Lanes at) REDCO_INLINED { body(at, at.first - first, row); });
    }
  }

  HWY_INLINE Vector gradient(Lanes at) const { return load(elements(g_.gradient), at) * splat(*g_.gradient_factor); }

  HWY_INLINE Moments advanced(Lanes at, int64_t column, Vector gradient) const {
    const Moments old =
        g_.first_scales == nullptr
            ? Moments{load({g_.first}, at), load({g_.second}, at)}
            : Moments{first_share(load_codes<int8_t>(g_.first, at)) * LoadU(kFloats, &old_scales_[0][column]),
                      second_share(load_codes<uint8_t>(g_.second, at)) * LoadU(kFloats, &old_scales_[1][column])};
    return {MulAdd(old.first, splat(g_.beta1), gradient * splat(g_.one_less_beta1)),
            MulAdd(old.second, splat(g_.beta2), gradient * gradient * splat(g_.one_less_beta2))};
  }

  void find_scales() {
    const std::array stored{g_.first_scales + first_block_, g_.second_scales + first_block_};
    for (int moment = 0; moment < 2; ++moment) {
      for (int64_t turn = 0; turn < turns_; ++turn)
        std::copy_n(stored[moment], blocks_, &old_scales_[moment][turn * blocks_]);
    }
    std::array<Columns, 2> largest{};
    for_elements([&](Lanes at, int64_t column, int64_t /*row*/) REDCO_INLINED {
      const Moments next = advanced(at, column, gradient(at));
      StoreU(Max(LoadU(kFloats, &largest[0][column]), Abs(next.first)), kFloats, &largest[0][column]);
      StoreU(Max(LoadU(kFloats, &largest[1][column]), next.second), kFloats, &largest[1][column]);
    });
    for (int moment = 0; moment < 2; ++moment) {
      for (int64_t block = 0; block < blocks_; ++block) {
        float scale = 0;
        for (int64_t turn = 0; turn < turns_; ++turn) scale = std::max(scale, largest[moment][turn * blocks_ + block]);
        stored[moment][block] = scale;
        const float inverse = scale > kLeastMomentScale ? 1 / scale : 0;
        for (int64_t turn = 0; turn < turns_; ++turn) inverse_scales_[moment][turn * blocks_ + block] = inverse;
      }
    }
  }

  HWY_INLINE void store_moments(Lanes at, int64_t column, const Moments& moments, Words bits) const {
    if (g_.first_scales == nullptr) {
      store(moments.first, {g_.first}, at);
      store(moments.second, {g_.second}, at);
      return;
    }
    const Moments shares{Abs(moments.first) * LoadU(kFloats, &inverse_scales_[0][column]),
                         moments.second * LoadU(kFloats, &inverse_scales_[1][column])};
    const Vector first =
        round_code<first_share>(Sqrt(shares.first), kLargestFirstCode, shares.first, hn::ShiftRight<16>(bits));
    const Vector second =
        round_code<second_share>(Sqrt(Sqrt(shares.second)), kLargestSecondCode, shares.second, mix(bits));
    store_codes<int8_t>(CopySign(first, moments.first), g_.first, at);
    store_codes<uint8_t>(Max(second, IfThenElseZero(shares.second > zeros(), splat(1))), g_.second, at);
  }

  void update() const {
    const auto step = static_cast<float>(*g_.step);
    const Moments gains{splat(-1 / std::expm1(step * g_.log_beta1)), splat(-1 / std::expm1(step * g_.log_beta2))};
    const uint64_t key = fold(g_.key, *g_.step);
    const Elements parameter{g_.parameter.data, g_.parameter.dtype};
    for_elements([&](Lanes at, int64_t column, int64_t row) REDCO_INLINED {
      const Words index =
          LoadU(kWords, &indices_[column]) + hn::Set(kWords, static_cast<uint32_t>(row * turns_ * g_.block_stride));
      const Words bits = random_bits(hn::Set(kWords, static_cast<uint32_t>(key)), hn::Set(kWords, key >> 32), index);
      Vector direction = gradient(at);
      if (g_.first != nullptr) {
        const Moments next = advanced(at, column, direction);
        direction = next.first * gains.first / (Sqrt(next.second * gains.second) + splat(g_.epsilon));
        store_moments(at, column, next, bits);
      }
      const Vector old = load(parameter, at);
      const Vector weight = NegMulAdd(splat(*g_.rate), MulAdd(splat(g_.weight_decay), old, direction), old);
      const Words rounded = (BitCast(kWords, weight) + (bits & hn::Set(kWords, 0xffff))) & hn::Set(kWords, 0xffff0000);
      store(parameter.dtype == DType::bf16
                ? IfThenElse(Abs(weight) < splat(INFINITY), BitCast(kFloats, rounded), weight)
                : weight,
            parameter, at);
    });
  }

  const CompactUpdateGeometry& g_;
  int64_t blocks_, turns_, first_block_;
  Bounds range_;
  std::array<uint32_t, kTileColumns + kLanes> indices_{};  // of the first row's elements, in the whole tensor
  std::array<Columns, 2> old_scales_{}, inverse_scales_{};
};

}  // namespace

void run_compact_update(const CompactUpdate& op, const KernelCall& call, int threads) {
  const CompactUpdateGeometry g = compact_update_geometry(op, call);
  if (std::isnan(*g.gradient_factor)) return;
  const int64_t tiles = ceil_div(g.width, kTileColumns);
  parallel_rows(threads, g.lines * tiles, g.length / tiles,
                [&](int64_t item) { Tile(g, item / tiles, item % tiles * kTileColumns).run(); });
}

}  // namespace redco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace redco::cpu {
REDCO_EXPORT_KERNEL(CompactUpdate, run_compact_update)
}  // namespace redco::cpu
#endif
