#include "core/ir/ops/sources.h"

#include <fmt/format.h>

#include "core/ir/graph.h"

namespace redco {

std::string Fill::attributes() const { return fmt::format("{}", value); }

Value input(Graph& graph, Symbol name, TensorType type) { return graph.add(Input{name}, {}, std::move(type)); }

Value state(Graph& graph, StateInfo info, Shape shape, DType dtype) {
  graph.states.push_back(std::move(info));
  return graph.add(State{static_cast<int>(graph.states.size()) - 1}, {}, {dtype, std::move(shape)});
}

Value fill(Graph& graph, float value, TensorType type) { return graph.add(Fill{value}, {}, std::move(type)); }

}  // namespace redco
