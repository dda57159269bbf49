// The op that works out a short scalar expression for each element.
#pragma once

#include <vector>

#include "core/ir/op_rules.h"

namespace redco {

// One step of the expression. It reads the results of earlier steps, and each result is a float or an i32.
struct ScalarStep {
  enum class Code : uint8_t {
    load,      // source `operands[0]`: one of the node's inputs, or after those one of the op's coordinates
    constant,  // `bits`
    // Of two floats, or of two integers.
    add,
    subtract,
    multiply,
    divide,   // integers are rounded down, and give 0 over 0
    minimum,  // these two keep a NaN
    maximum,
    less,  // these three give the integer 1 or 0
    less_equal,
    equal,
    where,  // an integer, and two of a kind: the first unless the integer is 0
    // Of a float.
    negate,
    sqrt,
    floor,
    round_to_bf16,
    exp,
    log,
    log1p,
    tanh,
    sigmoid,
    erf,
    sin,
    cos,
    to_integer,  // rounds towards zero, and stops at the ends of the range. A NaN gives 0
    to_float,    // of an integer
  };

  Code code = Code::constant;
  bool on_integers = false;  // whether its operands are, or for a load, a constant or a `where` its result
  uint8_t operands[3] = {};
  uint32_t bits = 0;
};

int operand_count(ScalarStep::Code code);
bool gives_integer(const ScalarStep& step);

// (any inputs) -> the last step's result, as f32 or bf16 if it is a float, and otherwise as i32 or as its lowest byte.
// An input is repeated along the output's dimensions that it lacks. Its kernel takes any strides.
struct Pointwise {
  static constexpr std::string_view kName = "pointwise";
  static constexpr int kMostSteps = 32;
  static constexpr int kMostSources = 8;

  std::vector<ScalarStep> steps;
  std::vector<Symbol> coordinates;  // dimensions along which it reads an element's global index

  // Whether each step has one right result, as all but the transcendental functions have.
  bool is_exact() const;

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  std::string attributes() const;  // "log(a) - b", with a letter for each input
};

}  // namespace redco
