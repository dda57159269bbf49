// A talk with a model, a line at a time.
#pragma once

#include "core/data/examples/encoder.h"
#include "core/job/job.h"
#include "core/runtime/runner.h"

namespace redco {

class Conversation {
 public:
  // The job has shapes for prompts of one row, and outlives this.
  Conversation(const LoadedJob& job, Notify notify);

  // Calls `write` with the answer, piece by piece. Without a chat template, the model just continues the line.
  // A line that is refused leaves the talk as it was.
  void answer(const std::string& line, const RunForward& run, const std::function<void(std::string_view)>& write);

 private:
  std::vector<int32_t> encode_prompt(const std::string& line);

  const LoadedJob& job_;
  Notify notify_;
  DatasetOptions options_;
  TokenizerLoader loader_{options_.tokenizer};
  Classes no_classes_;
  ExampleEncoder encoder_{options_, task_of(job_.task()).data, no_classes_, loader_};
  Datum::List messages_;
  int64_t lines_ = 0;
};

}  // namespace redco
