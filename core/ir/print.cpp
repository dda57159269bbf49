#include "core/ir/print.h"

#include <fmt/format.h>

#include <array>

namespace redco {

std::string to_string(const Graph& graph, const Node& node, const TypePrinter& print_type) {
  std::string line;
  for (const ValueId output : node.outputs) {
    line += fmt::format("{}%{}: {}", line.empty() ? "" : ", ", output, print_type(output));
  }
  if (!line.empty()) line += " = ";
  line += to_string(node.op);
  if (const StateInfo* state = graph.state_of(node)) line += "<" + state->name + ">";
  for (const ValueId input : node.inputs) line += fmt::format(" %{}", input);
  return line;
}

std::string describe_with_operands(const Graph& graph, const Node& node) {
  const auto types_of = [&](const std::vector<ValueId>& ids) {
    std::string text;
    for (const ValueId id : ids) text += (text.empty() ? "" : ", ") + to_string(graph.type(id));
    return text.empty() ? "nothing" : text;
  };
  return fmt::format("{} of {} -> {}", to_string(node.op), types_of(node.inputs), types_of(node.outputs));
}

std::string to_string(const Graph& graph, const Site& site) {
  constexpr std::array kPhases = {"forward", "backward", "update"};
  return fmt::format("{}, {}", graph.blocks.at(site.block).name, kPhases.at(static_cast<size_t>(site.phase)));
}

std::string to_string(const Graph& graph) {
  std::string text;
  const Site* site = nullptr;
  for (const Node& node : graph.nodes) {
    if (site == nullptr || *site != node.site) text += to_string(graph, node.site) + ":\n";
    site = &node.site;
    text += "  " + to_string(graph, node, [&](ValueId id) { return to_string(graph.type(id)); }) + "\n";
  }
  for (const Result& result : graph.results) text += fmt::format("{} = %{}\n", result.name.text(), result.value);
  return text;
}

}  // namespace redco
