// What is known of a tensor that lives from step to step: how it starts, and where a model's files keep it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/ir/shape.h"

namespace redco {

struct ConstantInit {
  float value = 0;
};

struct NormalInit {
  float deviation = 0;
  int64_t zero_row = -1;  // an embedding's padding row
};

// Each element from its coordinates.
struct FormulaInit {
  std::function<float(std::span<const int64_t> coordinates)> element;
};

using Init = std::variant<ConstantInit, NormalInit, FormulaInit>;

// A parameter's place within a tensor of the model's files, which may hold several.
struct StoredAs {
  std::string tensor;
  std::vector<int64_t> tensor_sizes;
  int64_t offset = 0;            // in elements
  std::vector<int64_t> strides;  // for each of the parameter's dimensions
  bool stays_f32 = false;        // whatever type the model is saved in
};

// A weight in NF4 is two or three states; see Dequantize. Each has this, and the weight's own StoredAs.
struct Nf4State {
  enum class Part : uint8_t { codes, scales, group_scales };
  Part part = Part::codes;
  Shape shape;  // the weight's
  bool has_byte_scales = true;
  bool is_transposed = false;  // its blocks run down the columns of the files' matrix
  // The weight's place in the order of the blocks.
  int64_t offset = 0;
  std::vector<int64_t> strides;
};

// A cache holds keys, values or a recurrent state from one step of generation to the next. A statistic is a part of the
// model that the forward pass changes, as it does a batch norm's running mean.
enum class StateKind : uint8_t { parameter, optimizer, constant, cache, statistic };

struct StateInfo {
  std::string name;  // unique. Where a tensor of the files holds several, each has a part, as in c_attn.weight:q
  StateKind kind = StateKind::parameter;
  Init start;  // unless it is loaded
  std::optional<StoredAs> stored;
  bool decays = false;      // whether weight decay applies
  bool is_frozen = false;   // a parameter with no gradient, optimizer state or fp32 copy
  bool is_base = false;     // frozen as the model's source has it, so that no checkpoint or adapter holds it
  bool may_be_new = false;  // part of a head or an adapter, which a model's files may lack
  bool is_bare = false;     // in PyTorch it is no weight of an nn.Linear, so LoRA passes over it
  bool is_buffer = false;   // nor is it a parameter there, so it is not counted as one
  std::optional<Nf4State> nf4;
  // Unless it is empty, the state is of the frozen model with this role, such as a teacher, and its name begins with
  // that and a dot. Only that model's own table of states says where it is stored.
  std::string role;
  bool is_working_copy = false;  // of a parameter, in the layout for generation; it lasts only as long as a cache

  bool is_trained() const { return kind == StateKind::parameter && !is_frozen; }
  bool may_lack_master() const { return is_trained() && !(stored && stored->stays_f32); }
  // Whether checkpoints hold it. The other states never change, and are made as in a new run.
  bool is_checkpointed() const {
    return kind == StateKind::optimizer || kind == StateKind::statistic || (kind == StateKind::parameter && !is_base);
  }
};

inline std::string without_part(const std::string& name) { return name.substr(0, name.find(':')); }

}  // namespace redco
