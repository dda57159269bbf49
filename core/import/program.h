// The graph of a .pt2 archive, as PyTorch's schema describes it: calls of ATen ops on named tensors.
#pragma once

#include <memory>
#include <variant>

#include "core/base/array.h"
#include "core/import/sizes.h"

namespace redco::pt2 {

constexpr int kSchemaVersion = 8;
constexpr int64_t kMostGraphBytes = int64_t{1} << 30;
constexpr int64_t kMostCalls = 500'000;
constexpr size_t kMostRank = 12;

struct TensorInfo {
  Sizes sizes;
  const NumberType* type = nullptr;
  bool is_contiguous = true;
  std::string problem;  // why redco cannot hold it, or empty

  bool is_integer() const { return type != nullptr && type->kind != NumberType::Kind::real; }
  bool is_boolean() const { return type != nullptr && type->kind == NumberType::Kind::boolean; }
};

struct CallList;

struct Argument {
  struct Name {  // of a tensor, or of a number that is known only as the graph runs
    std::string text;
  };
  struct Size {  // it may count rows, where a plain integer is just what it says
    int64_t value = 0;
  };
  using List = std::vector<Argument>;

  std::variant<std::monostate, int64_t, double, std::string, Name, Size, List, std::shared_ptr<const CallList>> value;

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&value);
  }
};

// A module that a call is made within.
struct ModuleFrame {
  std::string path;
  std::string type;
};

struct Call {
  std::string op;  // "add", without "torch.ops.aten." and its overload. Any other library's has its whole name
  std::vector<std::pair<std::string, Argument>> arguments;  // those with their defaults are left out
  std::vector<std::string> results;                         // the names of the tensors; empty for anything else
  std::string place;                                        // "model.py:12"
  std::vector<ModuleFrame> modules;                         // outermost first
};

// The names in a call's arguments.
std::vector<std::string> tensors_read_by(const Call& call);

struct CallList {
  std::vector<std::string> inputs;
  std::vector<Call> calls;
  std::vector<std::string> outputs;
  std::map<std::string, TensorInfo, std::less<>> tensors;
};

struct GraphInput {
  enum class Kind : uint8_t { column, parameter, buffer, constant };

  Kind kind = Kind::column;
  std::string tensor;            // within the graph
  std::string name;              // of the argument of forward, or in the module
  std::vector<bool> is_dynamic;  // for a column: along each axis after the first
};

struct ExportedProgram {
  CallList body;
  std::vector<GraphInput> inputs;
  std::vector<std::pair<std::string, std::string>> outputs;    // each key of the result, with its tensor
  std::vector<std::pair<std::string, std::string>> mutations;  // a buffer's name, and the tensor with its new value
};

// `row_sizes` has, for some columns, the sizes of one row. They settle any dynamic axis but the first, which otherwise
// keeps the size that it was exported with.
using RowSizes = std::map<std::string, Sizes>;
ExportedProgram read_program(std::string_view json, const Path& file, const RowSizes& row_sizes);

}  // namespace redco::pt2
