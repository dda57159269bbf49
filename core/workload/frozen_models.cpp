#include "core/workload/frozen_models.h"

#include "core/ir/ops/sources.h"
#include "core/tasks/distillation.h"

namespace redco {
namespace {

void give_to_role(StateInfo& state, const std::string& role) {
  state.name.insert(0, role + ".");
  if (state.kind != StateKind::parameter) return;
  state.role = role;
  state.stored.reset();
  state.is_frozen = state.is_base = true;
  state.may_be_new = false;
}

// Copies another graph's nodes into one that has its blocks and its states from these places on.
struct Splice {
  const Graph& from;
  int first_block, first_state;
  std::vector<Value> values{from.values.size()};

  void copy(Node node, Graph& to) {
    const int last_block = static_cast<int>(to.blocks.size()) - 1;
    const bool is_loss = from.blocks[node.site.block].kind == Block::Kind::loss;
    to.site = {is_loss ? last_block : first_block + node.site.block, node.site.phase};
    if (const auto* state = node.op.get_if<State>()) node.op = State{first_state + state->index};
    Inputs inputs;
    for (const ValueId input : node.inputs) inputs.push_back(values[input]);
    const std::vector<Value> outputs = to.add_like(from, node, inputs);
    for (size_t index = 0; index < outputs.size(); ++index) values[node.outputs[index]] = outputs[index];
  }
};

}  // namespace

Graph in_role(Graph forward, const std::string& role) {
  for (StateInfo& state : forward.states) give_to_role(state, role);
  for (Block& block : forward.blocks) block.name.insert(0, role + ".");
  return forward;
}

Graph as_reference(Graph forward) {
  for (StateInfo& state : forward.states) {
    if (state.is_trained()) give_to_role(state, kReferenceRole);
  }
  return forward;
}

Graph with_teacher(const Graph& student, const Graph& teacher) {
  Graph graph = without_nodes(student);
  graph.states.insert(graph.states.end(), teacher.states.begin(), teacher.states.end());
  graph.blocks.insert(graph.blocks.begin(), teacher.blocks.begin(), teacher.blocks.end() - 1);
  Splice of_teacher{teacher, 0, static_cast<int>(student.states.size())};
  Splice of_student{student, static_cast<int>(teacher.blocks.size()) - 1, 0};
  const auto copy_teacher = [&](bool takes_head) {
    for (const Node& node : teacher.nodes) {
      if ((teacher.blocks[node.site.block].kind == Block::Kind::loss) == takes_head) of_teacher.copy(node, graph);
    }
  };
  copy_teacher(/*takes_head=*/false);
  for (const Node& node : student.nodes) {
    const auto* input = node.op.get_if<Input>();
    if (input == nullptr || input->name != Symbol(kTeacherLogitsInput)) {
      of_student.copy(node, graph);
      continue;
    }
    copy_teacher(/*takes_head=*/true);
    of_student.values[node.outputs[0]] = of_teacher.values[teacher.results[0].value];
  }
  for (const Result& result : student.results)
    graph.results.push_back({result.name, of_student.values[result.value].id});
  return graph;
}

}  // namespace redco
