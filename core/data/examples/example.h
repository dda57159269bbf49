// What a task makes of a record, before it is fitted to max_length.
#pragma once

#include "core/data/task_data.h"
#include "core/text/cells.h"
#include "core/text/framed_text.h"

namespace redco {

// A field with values for each token has them for the input's frame too.
struct Example {
  FramedText input;
  std::optional<FramedText> labels;  // only a target has a frame; none: the tokens themselves, or drawn in training
  std::vector<std::vector<int32_t>> extra_fields;
  std::vector<int32_t> later_starts;  // if the input is several texts that must not see each other, as in Row
  std::vector<Example> later_texts;   // or those texts by themselves, until each has been cut
  std::string image;
  OverlongRule overlong_default = OverlongRule::truncate;
  FilePlace place;
  bool continues_record = false;  // the example before it is of the same record, so both are held out or neither
  int64_t answers = 0;            // for a query that is answered part by part: how many parts it has
};

// For a record that gives one example.
inline std::vector<Example> only(Example example) {
  std::vector<Example> examples;
  examples.push_back(std::move(example));
  return examples;
}

// As one example, with its later texts after its input.
Example with_texts_joined(const Example& example);

// These two cut the other fields along with the tokens, and keep the frames.
Example truncated(const Example& example, const TaskData& task, int64_t max_length, int64_t max_target_length);
// With `count` tokens of an input that is one text, from `first` on.
Example piece_of(const Example& example, const TaskData& task, int64_t first, int64_t count);

}  // namespace redco
