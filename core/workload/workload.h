// All that a job runs on its devices: named graphs over one table of states.
#pragma once

#include <optional>

#include "core/models/model.h"
#include "core/spec/spec.h"
#include "core/tasks/rollouts.h"
#include "core/workload/frozen_models.h"
#include "core/workload/prediction_shapes.h"
#include "core/workload/step_shapes.h"

namespace redco {

enum class ProgramKind : uint8_t {
  step,
  evaluation,
  prediction,
  short_step,
  rollout,
  rollout_weights,  // runs before those passes, and puts the weights where they read them. The plan gives it its nodes
  reference,
  reward,  // its `pass` is the model's place among the frozen ones
};

// Names a graph, and the program that is compiled from it. `shape` tells those of one kind apart. In generation,
// pass 0 reads the prompts and pass 1 adds a token.
struct ProgramName {
  ProgramKind kind = ProgramKind::step;
  int shape = 0;
  int pass = 0;

  bool operator==(const ProgramName&) const = default;
};

// Which programs a job has, and the batches that they take.
struct WorkloadShapes {
  std::vector<StepShape> steps;  // none if the weights never change; a plan adds all but the first
  BatchSample sample;            // none if every batch is taken to be the largest
  std::optional<BatchShape> evaluation;
  std::vector<PredictionShape> prediction;

  // A user's own module takes no padding rows, so a batch with fewer has a program of its own. The evaluations' shapes
  // count from 1.
  std::vector<int64_t> short_steps, short_evaluations;

  // For a task that trains on its own answers.
  std::optional<RolloutShape> rollouts;
  std::optional<BatchShape> reference;
  std::vector<std::vector<PredictionShape>> rewards;  // for each reward model

  bool can_evaluate() const { return evaluation || rollouts; }
};

struct NamedGraph {
  ProgramName name;
  Graph graph;
  // How often it runs in an average step, or for one batch of a job that does not train. What runs only between
  // training steps counts as 0.
  double runs = 1;
};

struct Workload {
  std::vector<NamedGraph> graphs;  // the steps come first
  int64_t host_bytes = 0;          // what rank 0 holds beside them, such as a tokenizer

  // If it trains: the shapes of those steps, and what the planner needs to choose more.
  std::vector<StepShape> steps;
  BatchSample sample;
  std::function<Graph(BatchShape)> build_step;
  bool is_recomputation_pinned = false;

  // The planner searches on this one, and the others follow its strategy.
  const Graph& main() const { return graphs.front().graph; }
  // Every graph has this same table.
  const std::vector<StateInfo>& states() const { return main().states; }

  std::vector<double> runs() const;

  // Its place in `graphs`, which is also its program's place on a rank. It must be there.
  size_t index_of(ProgramName name) const;
};

// The spec gives the task, any adapters, the optimizer and the precision. `frozen` are its teacher or its reward
// models.
Workload build_workload(const Model& model, const JobSpec& spec, const WorkloadShapes& shapes,
                        const std::vector<FrozenModel>& frozen = {});

// With these steps in the place of its own. The first is the same.
Workload with_step_shapes(Workload workload, std::vector<StepShape> steps);

// Gives the graphs one table of states, in which each name stands once.
Workload join_graphs(std::vector<NamedGraph> graphs);

}  // namespace redco
