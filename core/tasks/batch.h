// The values of a graph's inputs for one step, as the host holds them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/base/box.h"
#include "core/data/field.h"

namespace redco {

// The most that a batch holds.
struct BatchShape {
  int64_t rows = 0;
  int64_t length = 0;
  bool packed = false;        // a row may hold several examples; see packing.h
  int64_t target_length = 0;  // of a row's target, or of what is predicted for it
  int64_t classes = 0;
  int64_t beams = 1;
  int64_t picks = 0;  // unless it is 0, the head sees only a row's trained tokens, and there are at most so many
  // If it is packed and this is known: the mean, over the tokens, of the length of the example that each is in.
  int64_t usual_example = 0;
  // Unless they are 0, these bound a packed row's examples, and the tokens of each, more tightly than `length`.
  int64_t examples = 0;
  int64_t longest_example = 0;
  bool chooses_tokens = false;  // in generation: the device gives each row's best token, in the place of all its scores

  int64_t examples_in_row() const { return !packed ? 1 : (examples > 0 ? examples : length); }
  int64_t head_length() const { return picks > 0 ? picks : (target_length > 0 ? target_length : length); }

  bool operator==(const BatchShape&) const = default;
};

// Row-major. An element is an i32, or the bits of an f32.
using HostTensor = std::vector<int32_t>;

struct Batch {
  std::map<std::string, HostTensor, std::less<>> inputs;
  int64_t tokens = 0;  // without padding
  int64_t trained_tokens = 0;

  HostTensor& add(const std::string& name, int64_t size, int32_t fill = 0) {
    return inputs[name] = HostTensor(size, fill);
  }
};

// What one rank needs of a batch: for each input that it reads, the ranges of the batch's rows, rising and disjoint.
using BatchPart = std::map<std::string, std::vector<Range>, std::less<>>;

}  // namespace redco
