// What an op declares about itself. The passes know nothing else of it.
//
// An op is a struct of attributes with a `kName`, and whichever of these it needs:
//
//   bool fits(const Signature&) const;                  its rule for shapes
//   OpRules rules(const Signature&) const;              its dtypes, and how it may be split, reordered and stored
//   Gradients gradient(const Backward&) const;          in other ops; without it, differentiating is an error
//   std::vector<Value> decompose(const Inputs&) const;  for a fused op: the same outputs, from primitives
//   double flops(const Signature&) const;               if it does more than stream its operands
//   double bytes(const OperandBytes&) const;            if it moves only a part of an operand
//   std::string attributes() const;                     for the printer
//
// Its comment is the contract for its kernels, in which T stands for f32 or bf16, the same throughout one call.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/ir/value.h"

namespace redco {

enum class Reduction : uint8_t { sum, max };

// Some of an op's inputs, or some of its outputs, by position.
class Operands {
 public:
  constexpr Operands() = default;
  constexpr Operands(std::initializer_list<int> positions) {
    for (const int position : positions) add(position);
  }
  static constexpr Operands all() {
    Operands operands;
    operands.bits_ = ~0U;
    return operands;
  }

  constexpr void add(int position) { bits_ |= position < 32 ? 1U << position : 0; }
  constexpr bool has(size_t position) const { return position < 32 ? ((bits_ >> position) & 1U) != 0 : bits_ == ~0U; }
  constexpr bool empty() const { return bits_ == 0; }

 private:
  uint32_t bits_ = 0;
};

// An output that may be written over an input of the same type.
struct Overwrite {
  int output = 0;
  int input = 0;
};

// Along `dim`, the work for an element rises evenly over the first `length`, and then stays level. So it is under a
// causal mask. A split of that dimension cuts it into pieces of equal work.
struct Ramp {
  Symbol dim;
  int64_t length = 0;
};

// Operands share a dimension by name. A split dimension passes through to the outputs that have it, and leaves the
// others partial.
struct OpRules {
  std::vector<Symbol> whole;  // dimensions that cannot be split
  std::vector<Symbol> heads;  // if it mixes a sequence's positions: what context parallelism would rather split
  Ramp ramp;
  Reduction reduction = Reduction::sum;  // what completes a partial output
  Operands linear;                       // inputs in each of which the op is linear
  Operands mutated;                      // inputs that it updates in place
  Operands accumulating;                 // outputs that its kernel can add to, instead of writing
  std::vector<Overwrite> overwrites;
  bool returns_input = false;      // whether its output is its first input's very bytes
  bool takes_padded_rows = false;  // whether the rows of its T operands may have gaps between them

  // Dtypes. An operand that is in none of these sets is f32.
  Operands narrow_inputs;  // these two are the T operands, which mixed precision makes bf16
  Operands narrow_outputs;
  bool may_stay_wide = false;   // whether its kernel can write f32 where it would write T
  bool follows_inputs = false;  // whether T is whichever dtype its inputs have, an integer too
  Operands integer_inputs;      // i32
  Operands integer_outputs;
  Operands any_inputs;  // its kernel converts these
  Operands any_outputs;
  Operands narrowed_by;  // mixed precision makes a converted output bf16 if it has made all these inputs so

  Operands constant_inputs;  // no gradient flows through these
  bool rearranges = false;   // whether it only moves, converts or adds up its inputs' elements
  bool renames = false;      // whether its operands' dimensions match by position, not by name
  bool is_norm = false;      // sequence parallelism starts from these
  // Its output is too large to keep, so each node that reads it gets a new one.
  bool is_made_at_use = false;
  // If set, one kernel can do several such nodes at once, and they all have these first inputs in common.
  std::optional<int> common_inputs;
};

struct Signature {
  std::vector<Shape> inputs;
  std::vector<Shape> outputs;
  Operands integer_inputs;
  Operands integer_outputs;

  bool has_counts(size_t input_count, size_t output_count) const {
    return inputs.size() == input_count && outputs.size() == output_count;
  }
};

struct OperandBytes {
  std::vector<double> inputs;
  std::vector<double> outputs;
  bool accumulates = false;  // whether it adds to its first output
};

using Inputs = std::vector<Value>;

// A node of the forward pass, as its gradient sees it.
struct Backward {
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::vector<Value> output_gradients;  // left out for an output that the loss does not depend on
  std::vector<bool> wanted;             // for each input
};

// One for each input, in order. Those not wanted may be left out, and are dropped if not.
using Gradients = std::vector<Value>;

}  // namespace redco
