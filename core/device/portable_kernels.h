// The kernels that the CPU and the GPU share: plain loops, in which each item of work stands alone.
//
// A number travels through them as a word: the bits of an f32, or of an i32.
#pragma once

#include <cmath>
#include <cstring>

#include "core/device/geometry.h"
#include "core/ir/ops/order.h"
#include "core/ir/ops/pointwise.h"
#include "core/ir/ops/random.h"

namespace redco {

REDCO_PORTABLE float as_real(uint32_t word) {
  float real = 0;
  memcpy(&real, &word, sizeof real);
  return real;
}

REDCO_PORTABLE uint32_t as_word(float real) {
  uint32_t word = 0;
  memcpy(&word, &real, sizeof word);
  return word;
}

struct WordArray {
  std::byte* data;
  DType dtype;
};

REDCO_PORTABLE uint32_t load_word(WordArray words, int64_t at) {
  if (words.dtype == DType::bf16) return uint32_t{reinterpret_cast<const uint16_t*>(words.data)[at]} << 16;
  if (words.dtype == DType::i8) return static_cast<uint32_t>(int32_t{reinterpret_cast<const int8_t*>(words.data)[at]});
  return reinterpret_cast<const uint32_t*>(words.data)[at];
}

REDCO_PORTABLE void store_word(WordArray words, int64_t at, uint32_t word) {
  if (words.dtype == DType::bf16) {
    reinterpret_cast<BFloat16*>(words.data)[at] = to_bfloat16(as_real(word));
  } else if (words.dtype == DType::i8) {
    reinterpret_cast<uint8_t*>(words.data)[at] = static_cast<uint8_t>(word);
  } else {
    reinterpret_cast<uint32_t*>(words.data)[at] = word;
  }
}

REDCO_PORTABLE uint32_t apply_to_integers(ScalarStep::Code code, uint32_t a, uint32_t b) {
  using Code = ScalarStep::Code;
  const auto x = static_cast<int32_t>(a);
  const auto y = static_cast<int32_t>(b);
  switch (code) {
    case Code::add: return a + b;
    case Code::subtract: return a - b;
    case Code::multiply: return a * b;
    case Code::divide:
      if (y == 0 || y == -1) return a * b;
      return x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
    case Code::minimum: return x < y ? a : b;
    case Code::maximum: return x > y ? a : b;
    case Code::less: return x < y ? 1 : 0;
    case Code::less_equal: return x <= y ? 1 : 0;
    case Code::equal: return x == y ? 1 : 0;
    default: return as_word(static_cast<float>(x));
  }
}

// Of x and so many more turns. CUDA's sinf needs a stack for its large arguments, and a double reduces them as well.
REDCO_PORTABLE float sine(float x, double more_turns) {
  constexpr double kTurn = 6.283185307179586;
  const double half_turns = 2 * (x / kTurn + more_turns);
  const double nearest = rint(half_turns);
  const double angle = (half_turns - nearest) * (kTurn / 2);
  double series = 1;
  for (int power = 13; power > 1; power -= 2) series = 1 - series * angle * angle * (1.0 / (power * (power - 1)));
  return static_cast<float>((nearest == 2 * rint(nearest / 2) ? angle : -angle) * series);
}

REDCO_PORTABLE uint32_t apply_to_reals(ScalarStep::Code code, float x, float y) {
  using Code = ScalarStep::Code;
  switch (code) {
    case Code::add: return as_word(x + y);
    case Code::subtract: return as_word(x - y);
    case Code::multiply: return as_word(x * y);
    case Code::divide: return as_word(x / y);
    case Code::minimum: return as_word(x < y || x != x ? x : y);  // NOLINT(misc-redundant-expression): a NaN
    case Code::maximum: return as_word(x > y || x != x ? x : y);  // NOLINT(misc-redundant-expression)
    case Code::less: return x < y ? 1 : 0;
    case Code::less_equal: return x <= y ? 1 : 0;
    case Code::equal: return x == y ? 1 : 0;
    case Code::negate: return as_word(-x);
    case Code::sqrt: return as_word(sqrtf(x));
    case Code::floor: return as_word(floorf(x));
    case Code::round_to_bf16: return as_word(to_float(to_bfloat16(x)));
    case Code::exp: return as_word(expf(x));
    case Code::log: return as_word(logf(x));
    case Code::log1p: return as_word(log1pf(x));
    case Code::tanh: return as_word(tanhf(x));
    case Code::sigmoid: return as_word(1 / (1 + expf(-x)));
    case Code::erf: return as_word(erff(x));
    case Code::sin:
    case Code::cos: return as_word(sine(x, code == Code::cos ? 0.25 : 0));
    default: return x >= 0x1p31F ? INT32_MAX : x >= -0x1p31F ? static_cast<int32_t>(x) : x < 0 ? INT32_MIN : 0;
  }
}

// Any step but a load or a constant.
REDCO_PORTABLE uint32_t apply_step(const ScalarStep& step, uint32_t a, uint32_t b, uint32_t c) {
  if (step.code == ScalarStep::Code::where) return a != 0 ? b : c;
  return step.on_integers ? apply_to_integers(step.code, a, b) : apply_to_reals(step.code, as_real(a), as_real(b));
}

// A Pointwise call, with adjacent dimensions merged where all its operands allow.
struct PointwiseGeometry {
  struct Operand {
    WordArray words;  // a coordinate has no data: it is `origin` plus the offset that the strides give
    int64_t origin;
    int64_t strides[kMaxRank];
  };

  int rank;  // at least 1
  int64_t sizes[kMaxRank];
  int64_t count;
  Operand sources[Pointwise::kMostSources];
  Operand target;
  bool accumulate;
  int step_count;
  ScalarStep steps[Pointwise::kMostSteps];
};

PointwiseGeometry pointwise_geometry(const Pointwise& op, const KernelCall& call);

// The same as a Copy, which is how bytes are copied.
Pointwise copy_of_integers();

// Of the element with this row-major index.
REDCO_PORTABLE int64_t offset_of(const PointwiseGeometry& g, const PointwiseGeometry::Operand& operand, int64_t index) {
  int64_t offset = 0;
  for (int dim = g.rank - 1; dim > 0; --dim) {
    offset += index % g.sizes[dim] * operand.strides[dim];
    index /= g.sizes[dim];
  }
  return offset + index * operand.strides[0];
}

REDCO_PORTABLE uint32_t load_source(const PointwiseGeometry::Operand& source, int64_t offset) {
  return source.words.data == nullptr ? static_cast<uint32_t>(source.origin + offset) : load_word(source.words, offset);
}

REDCO_PORTABLE void store_result(const PointwiseGeometry& g, int64_t offset, uint32_t word) {
  const WordArray target = g.target.words;
  store_word(target, offset, g.accumulate ? as_word(as_real(load_word(target, offset)) + as_real(word)) : word);
}

// Each of these has `count` items of about `item_size` operations, and a `run_item`.

// An item is a line along the dimension.
struct ScanWork {
  int64_t count, item_size, inner;
  WordArray x, y;
  bool reverse;
};

ScanWork work_items(const Scan& op, const KernelCall& call);

REDCO_PORTABLE void run_item(const ScanWork& scan, int64_t line) {
  const int64_t start = line / scan.inner * scan.item_size * scan.inner + line % scan.inner;
  uint32_t whole_sum = 0;
  double sum = 0;
  for (int64_t index = 0; index < scan.item_size; ++index) {
    const int64_t at = start + (scan.reverse ? scan.item_size - 1 - index : index) * scan.inner;
    const uint32_t word = load_word(scan.x, at);
    if (scan.y.dtype == DType::i32) {
      store_word(scan.y, at, whole_sum += word);
    } else {
      store_word(scan.y, at, as_word(static_cast<float>(sum += as_real(word))));
    }
  }
}

// An item is a row.
struct TopKWork {
  int64_t count, item_size, choices, k;
  WordArray x;
  int32_t* indices;
};

TopKWork work_items(const TopK& op, const KernelCall& call);

struct Choice {
  float value;
  int64_t index;  // -1 if there is none
};

// Of every `step`th element of a row from `first` on, the best that ranks after `last`.
REDCO_PORTABLE Choice next_best(const TopKWork& top, int64_t row, Choice last, int64_t first, int64_t step) {
  Choice best{0, -1};
  for (int64_t index = first; index < top.choices; index += step) {
    const float loaded = as_real(load_word(top.x, row * top.choices + index));
    const float value = loaded < INFINITY ? loaded : INFINITY;
    const bool is_left = value < last.value || (value == last.value && index > last.index);
    if (is_left && (best.index < 0 || value > best.value)) best = {value, index};
  }
  return best;
}

REDCO_PORTABLE void run_item(const TopKWork& top, int64_t row) {
  Choice last{INFINITY, -1};
  for (int64_t place = 0; place < top.k; ++place) {
    last = next_best(top, row, last, 0, 1);
    top.indices[row * top.k + place] = static_cast<int32_t>(last.index);
  }
}

// An item is a run of one row's elements, which share the work of finding its key.
struct RandomWork {
  static constexpr int64_t item_size = 16;
  int64_t count, columns, first_column;
  RowKeys keys;
  uint32_t* bits;
};

RandomWork work_items(const Random& op, const KernelCall& call);

REDCO_PORTABLE void run_item(const RandomWork& random, int64_t item) {
  const int64_t runs = (random.columns + RandomWork::item_size - 1) / RandomWork::item_size;
  const int64_t row = item / runs;
  const int64_t first = item % runs * RandomWork::item_size;
  const uint64_t key = row_key(random.keys, row);
  for (int64_t column = first; column < first + RandomWork::item_size && column < random.columns; ++column) {
    random.bits[row * random.columns + column] =
        random_bits(key, static_cast<uint32_t>(random.first_column + column)) ^ 0x80000000U;
  }
}

}  // namespace redco
