// What is known of a tensor that lives from step to step: how it starts, and where a model's files keep it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace redco {

struct ConstantStart {
  float value = 0;
};

struct NormalStart {
  float deviation = 0;
  int64_t zero_row = -1;  // an embedding's padding row
};

// The whole tensor, row-major.
struct TableStart {
  std::shared_ptr<const std::vector<float>> values;
};

using Start = std::variant<ConstantStart, NormalStart, TableStart>;

// A parameter's place within a tensor of the model's files, which may hold several.
struct StoredAs {
  std::string tensor;
  std::vector<int64_t> tensor_sizes;
  int64_t offset = 0;            // in elements
  std::vector<int64_t> strides;  // for each of the parameter's dimensions
};

enum class StateKind : uint8_t { parameter, optimizer, constant };

struct StateInfo {
  std::string name;  // unique
  StateKind kind = StateKind::parameter;
  Start start;  // unless it is loaded
  std::optional<StoredAs> stored;
  bool decays = false;  // whether weight decay applies
};

}  // namespace redco
