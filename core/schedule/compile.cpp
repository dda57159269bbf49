#include "core/schedule/compile.h"

#include "core/ir/ops/sources.h"
#include "core/ir/verify.h"
#include "core/schedule/emit.h"
#include "core/schedule/events.h"
#include "core/schedule/fuse.h"
#include "core/schedule/memory_plan.h"
#include "core/schedule/offload.h"
#include "core/schedule/recompute.h"
#include "core/shard/lower.h"
#include "core/shard/sweeps.h"
#include "core/shard/tactics.h"

namespace redco {

namespace {

// A node that changes a state in place is split as the state is.
void hold_states(const Graph& graph, const std::map<int, std::vector<Split>>& held, Sharding& sharding) {
  for (size_t id = 0; id < graph.nodes.size() && !held.empty(); ++id) {
    const Node& node = graph.nodes[id];
    const auto* state = (node.rules.mutated.has(0) ? graph.producer(node.inputs[0]) : node).op.get_if<State>();
    if (state != nullptr && held.contains(state->index)) sharding[id] = held.at(state->index);
  }
}

}  // namespace

CompiledStep compile_step(const Graph& step, Strategy strategy, const HeldStates& held) {
  const Graph graph = recompute(step, recompute_of_blocks(step, strategy));
  Sharding sharding = apply_tactics(graph, strategy);
  hold_states(graph, held.splits, sharding);
  CompiledStep compiled{.strategy = std::move(strategy), .state_splits = Sharding(graph.states.size())};
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    if (const auto* state = graph.nodes[id].op.get_if<State>()) compiled.state_splits[state->index] = sharding[id];
  }
  compiled.host_states = held.on_host ? *held.on_host : find_host_states(graph, compiled.strategy);
  compiled.sharded = lower(graph, compiled.strategy, sharding);
  add_sweeps(compiled.sharded);
  fuse(compiled.sharded);
  verify(compiled.sharded.graph);
  // A merged kernel needs all its tensors on the device at once, which offload is there to avoid.
  const bool merges = !compiled.strategy.offloaded().state && !compiled.strategy.offloaded().gradients;
  compiled.agenda = make_agenda(compiled.sharded, compiled.strategy, merges);
  compiled.storage = assign_storage(compiled.sharded, compiled.agenda);
  return compiled;
}

Program compile_instructions(const CompiledStep& step, Target target, int rank) {
  Program program = emit_program(step.sharded, step.agenda, step.storage, step.strategy, target, rank);
  offload(program, step.sharded.graph, step.strategy, step.host_states);
  step.strategy.overlap ? overlap_streams(program, step.sharded, step.strategy.host_size) : serialize_streams(program);
  return program;
}

Program compile_program(const CompiledStep& step, Target target, int rank) {
  Program program = compile_instructions(step, target, rank);
  plan_memory(program);
  return program;
}

}  // namespace redco
