// The ops that have no inputs.
#pragma once

#include "core/ir/op_rules.h"
#include "core/ir/state.h"

namespace redco {

// A tensor that the host supplies in each step.
struct Input {
  static constexpr std::string_view kName = "input";
  Symbol name;

  std::string attributes() const { return std::string(name.text()); }
};

// A tensor that lives from step to step.
struct State {
  static constexpr std::string_view kName = "state";
  int index = 0;  // into Graph::states
};

// () -> T or f32, every element `value`.
struct Fill {
  static constexpr std::string_view kName = "fill";
  float value = 0;

  std::string attributes() const;
};

Value input(Graph& graph, Symbol name, TensorType type);
Value state(Graph& graph, StateInfo info, Shape shape, DType dtype = DType::f32);
Value fill(Graph& graph, float value, TensorType type);

}  // namespace redco
