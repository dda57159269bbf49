// An imported graph halfway: a few pure ops on tensors whose axes still go by position.
//
// ATen's hundreds of ops are written in these. As each is added, what depends only on constants is worked out, and
// broadcasts move outwards, so that a step's sizes show what it really depends on.
#pragma once

#include <deque>
#include <map>
#include <variant>

#include "core/base/error.h"
#include "core/import/sizes.h"
#include "core/ir/ops/fused/activation.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/convolution.h"
#include "core/ir/ops/fused/dropout.h"
#include "core/ir/ops/fused/norm.h"
#include "core/ir/ops/fused/rotary.h"
#include "core/ir/ops/pointwise.h"

namespace redco::pt2 {

using Code = ScalarStep::Code;
using Words = std::vector<uint32_t>;  // row-major: integers, or the bits of floats

// Sources.
struct Column {
  int index = 0;
};
struct Weight {
  int index = 0;
};
struct Literal {
  Words words;
};
struct Count {  // a size, as a scalar
  int64_t size = 0;
};
struct Iota {};
struct Uniform {
  uint64_t site = 0;
};
struct Failed {  // stands for the result of a call that redco cannot make; it is an error only if that is needed
  std::string reason;
};

// Views. The step's own sizes say the rest.
struct Reshaped {};
struct Expanded {};
struct Permuted {
  std::vector<int> order;
};
struct Sliced {  // what lies outside is zero
  int axis = 0;
  int64_t start = 0;
  int64_t stride = 1;
};

// The operands of these have the result's rank, and repeat along their axes of size 1.
struct Mapped {
  Code code = Code::add;
};
struct Gathered {  // (x, ids), as torch.gather
  int axis = 0;
  int64_t frozen_row = -1;
};
struct Scattered {  // (terms, ids), as torch.scatter_add into zeros
  int axis = 0;
};

struct Joined {  // real parts of the same sizes
  int axis = 0;
};
struct Reduced {  // along the axes that become 1
  Reduction reduction = Reduction::sum;
};
struct Cumulated {
  int axis = 0;
};
struct Largest {  // their indices
  int axis = 0;
};
struct Product {  // as einsum, with a letter for each axis
  std::string a, b, result;
};
struct Detached {};
struct CrossEntropy {};  // (logits [..., class], labels [..., 1]) -> [..., 1]

// The fused ops take their operands so:
//   Activation   (x [, factor])
//   Norm         (x [, weight [, bias]]), with vectors for the last axis
//   Rotary       (x, table [position, 2, pair]), with the positions along `axis`
//   Attention    (q [rows, kv, group, query, feature], k, v [rows, kv, key, feature] [, segments [rows, key]]). All
//   queries are of segment 2 Convolution  as its own comment says
struct Rotated {
  int axis = 0;
  Rotary rotary;
};

using Operation = std::variant<Column, Weight, Literal, Count, Iota, Uniform, Failed, Reshaped, Expanded, Permuted,
                               Sliced, Mapped, Gathered, Scattered, Joined, Reduced, Cumulated, Largest, Product,
                               Detached, CrossEntropy, Activation, Dropout, Norm, Rotated, Attention, Convolution>;

struct Step {
  Operation op;
  Sizes sizes;
  std::vector<int> inputs;
  bool is_integer = false;  // a boolean is one too
  int block = 0;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  bool is_view() const {
    return as<Reshaped>() != nullptr || as<Expanded>() != nullptr || as<Permuted>() != nullptr ||
           as<Sliced>() != nullptr;
  }
};

// Why one call cannot be imported. The others still are, so that all such reasons are reported together.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* otherwise = "its operands do not fit each other") {
  if (!holds) throw Unsupported(otherwise);
}

// A tensor whose elements are indices into something.
struct IndexUse {
  int step = 0;
  int64_t count = 0;
  std::optional<int64_t> ignored;
  bool is_mask = false;  // instead, attention takes each of its rows to be one run of tokens, between padding
};

struct Trace {
  std::deque<Step> steps;
  std::vector<std::pair<std::string, int>> outputs;  // the loss is the first
  std::map<int, int> assignments;                    // for each weight that changes, the step with its next value
  std::vector<IndexUse> index_uses;
  int block = 0;  // of the steps that are added next

  // Returns a step with the same value, which may be an earlier or a simpler one.
  int add(Step step);

  // Drops what neither an output nor an assignment needs, and the index uses. No step is added after this.
  void prune();

 private:
  int keep(Step step);

  std::map<std::pair<uint64_t, uint64_t>, int> known_;  // by two hashes
  int64_t literal_words_ = 0;
};

// For each step, whether one of these depends on it.
std::vector<bool> find_needed(const Trace& trace, const std::vector<int>& roots);

}  // namespace redco::pt2
