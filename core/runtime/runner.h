// Runs a workload's programs by name, on one rank of a job.
#pragma once

#include "core/runtime/rank.h"

namespace redco {

using NamedOutputs = std::map<std::string, std::vector<float>, std::less<>>;  // each whole

struct ForwardResults {
  StepResults scalars;
  NamedOutputs outputs;

  // The one output of a task's program, or nothing if it has none.
  std::vector<float> scores() { return outputs.empty() ? std::vector<float>() : std::move(outputs.begin()->second); }
};

// Runs a program on all ranks, with a whole batch that only the caller has.
using RunForward = std::function<ForwardResults(ProgramName program, const Batch& batch)>;

// What the leader's work throws, between two runs, when something outside redco has failed it. All ranks then throw it
// from `lead`, in step and with their states whole.
class OutsideFailure : public Error {
 public:
  explicit OutsideFailure(const std::string& message) : Error(ErrorKind::bad_input, message) {}
};

// All ranks construct theirs together, and make the same calls of `run`, `gather_output` and `lead`.
class Runner {
 public:
  // `programs` are what `compile_and_connect` made of the workload, which outlives this.
  Runner(const Workload& workload, std::vector<Program> programs, const Rank& rank);

  World& world() const { return world_; }
  Executor& executor() { return executor_; }

  // The rows of a batch that this rank must build for a program. Any thread may ask.
  const BatchPart& part_for(ProgramName program) const;

  // Each rank brings its own part of the batch, or all of it. Rank 0 gets the program's scalars.
  StepResults run(ProgramName program, const Batch& batch);

  // The outputs of the last run, whole on rank 0 and empty on the others.
  NamedOutputs gather_output();

  // For work in which each batch depends on the last one's output, as in generation. Rank 0 calls `work`, and the other
  // ranks take part in each run that it asks for.
  void lead(const std::function<void(const RunForward&)>& work);

 private:
  void follow();
  void agree_on_failure(const std::string& message);

  const Workload& workload_;
  World& world_;
  Executor executor_;
};

}  // namespace redco
