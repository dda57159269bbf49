#include "core/workload/workload.h"

#include <cmath>

#include "core/base/error.h"
#include "core/base/workers.h"
#include "core/ir/ops/sources.h"
#include "core/workload/step.h"

namespace redco {
namespace {

const FrozenModel* teacher_among(const std::vector<FrozenModel>& frozen) {
  return !frozen.empty() && frozen[0].role == kTeacherRole ? frozen.data() : nullptr;
}

// They are priced as if every answer were as long as it may be.
void add_rollout_graphs(const Model& model, const JobSpec& spec, const WorkloadShapes& shapes,
                        const RolloutShape& shape, const std::vector<FrozenModel>& frozen,
                        std::vector<NamedGraph>& graphs) {
  const bool trains = !shapes.steps.empty();
  const auto prompts = static_cast<double>(spec.global_batch_size);
  const double answers = prompts * static_cast<double>(spec.rollouts.group_size());
  const double turns = std::ceil(answers / static_cast<double>(shape.pools * shape.widths[0]));
  for (int pass = 0; pass < shape.passes(); ++pass) {
    const double runs = pass == 0                          ? turns * static_cast<double>(shape.new_tokens)
                        : pass == std::ssize(shape.widths) ? prompts / static_cast<double>(shape.pools)
                                                           : 0;
    graphs.push_back(
        {{ProgramKind::rollout, 0, pass},
         build_rollout_pass(model, shape, pass, spec, trains ? WeightsAre::in_training : WeightsAre::fixed),
         runs});
  }
  if (trains) graphs.push_back({{ProgramKind::rollout_weights}});
  if (shapes.reference) {
    graphs.push_back({{ProgramKind::reference},
                      build_reference(model, *shapes.reference, spec),
                      answers / static_cast<double>(shapes.reference->rows)});
  }
  for (int judge = 0; judge < std::ssize(shapes.rewards); ++judge) {
    const auto& [role, reward_model, reward_spec] = frozen[judge];
    for (int index = 0; index < std::ssize(shapes.rewards[judge]); ++index) {
      const auto& [batch, share] = shapes.rewards[judge][index];
      graphs.push_back({{ProgramKind::reward, index, judge},
                        in_role(build_prediction(reward_model, batch, reward_spec, WeightsAre::fixed)[0], role),
                        share * answers / static_cast<double>(batch.rows)});
    }
  }
}

}  // namespace

std::vector<double> Workload::runs() const {
  std::vector<double> all;
  std::ranges::transform(graphs, std::back_inserter(all), &NamedGraph::runs);
  return all;
}

size_t Workload::index_of(ProgramName name) const {
  const auto found = std::ranges::find(graphs, name, &NamedGraph::name);
  ensure(found != graphs.end(), "the workload has no program {} of kind {}", name.shape, static_cast<int>(name.kind));
  return found - graphs.begin();
}

Workload build_workload(const Model& model, const JobSpec& spec, const WorkloadShapes& shapes,
                        const std::vector<FrozenModel>& frozen) {
  const FrozenModel* teacher = teacher_among(frozen);
  const bool trains = !shapes.steps.empty();
  std::vector<NamedGraph> graphs;
  if (trains) graphs.push_back({{ProgramKind::step}, build_training_step(model, shapes.steps[0].shape, spec, teacher)});
  for (int index = 0; index < std::ssize(shapes.short_steps); ++index)
    graphs.push_back(
        {{ProgramKind::short_step, index}, build_training_step(model, {shapes.short_steps[index], 1}, spec), 0});
  const WeightsAre weights = trains ? WeightsAre::in_training : WeightsAre::fixed;
  const double forward_runs = trains ? 0 : 1;
  if (shapes.evaluation) {
    graphs.push_back(
        {{ProgramKind::evaluation}, build_evaluation(model, *shapes.evaluation, spec, weights, teacher), forward_runs});
  }
  for (int index = 0; index < std::ssize(shapes.short_evaluations); ++index)
    graphs.push_back({{ProgramKind::evaluation, index + 1},
                      build_evaluation(model, {shapes.short_evaluations[index], 1}, spec, weights),
                      0});
  for (int index = 0; index < std::ssize(shapes.prediction); ++index) {
    const auto& [shape, share] = shapes.prediction[index];
    std::vector<Graph> passes = build_prediction(model, shape, spec, weights);
    for (int pass = 0; pass < std::ssize(passes); ++pass) {
      // A pass after the first runs once for each new token.
      const auto repeats = static_cast<double>(pass == 0 ? 1 : shape.target_length);
      graphs.push_back(
          {{ProgramKind::prediction, index, pass}, std::move(passes[pass]), forward_runs * share * repeats});
    }
  }
  if (shapes.rollouts) add_rollout_graphs(model, spec, shapes, *shapes.rollouts, frozen, graphs);
  Workload workload = join_graphs(std::move(graphs));
  if (!trains) return workload;
  workload.sample = shapes.sample;
  workload.build_step = [model, spec, frozen](BatchShape shape) {
    return build_training_step(model, shape, spec, teacher_among(frozen));
  };
  workload.is_recomputation_pinned =
      spec.parallel.recompute || std::ranges::count(spec.tactics, TacticKind::recompute, &TacticSpec::kind) > 0;
  return with_step_shapes(std::move(workload), shapes.steps);
}

Workload with_step_shapes(Workload workload, std::vector<StepShape> steps) {
  std::vector<NamedGraph>& graphs = workload.graphs;
  std::erase_if(graphs,
                [](const NamedGraph& each) { return each.name.kind == ProgramKind::step && each.name.shape > 0; });
  graphs[0].runs = steps[0].share;
  graphs.insert(graphs.begin() + 1, steps.size() - 1, {});
  for_each_in_parallel(static_cast<int>(steps.size()) - 1, [&](int before) {
    const StepShape& step = steps[before + 1];
    graphs[before + 1] = {{ProgramKind::step, before + 1}, workload.build_step(step.shape), step.share};
  });
  if (steps.size() > 1) graphs = join_graphs(std::move(graphs)).graphs;
  workload.steps = std::move(steps);
  return workload;
}

Workload join_graphs(std::vector<NamedGraph> graphs) {
  if (graphs.empty()) return {};
  std::vector<StateInfo> states = graphs.front().graph.states;
  std::map<std::string, int> indices;
  for (int index = 0; index < std::ssize(states); ++index) indices.emplace(states[index].name, index);
  for (NamedGraph& later : std::span(graphs).subspan(1)) {
    for (Node& node : later.graph.nodes) {
      const auto* state = node.op.get_if<State>();
      if (state == nullptr) continue;
      const StateInfo& info = later.graph.states[state->index];
      const auto [entry, is_new] = indices.emplace(info.name, std::ssize(states));
      if (is_new) states.push_back(info);
      node.op = State{entry->second};
    }
  }
  for (NamedGraph& each : graphs) each.graph.states = states;
  return {std::move(graphs)};
}

}  // namespace redco
