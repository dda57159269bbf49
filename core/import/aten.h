// What it takes to write an ATen op: its arguments, and the table of all the ops.
#pragma once

#include <functional>
#include <span>

#include "core/import/program.h"
#include "core/import/tensor.h"

namespace redco::pt2 {

struct TraceSettings {
  bool is_training = true;       // otherwise dropout is off, and batch norms use their running statistics
  bool masks_have_gaps = false;  // some row of a padding mask has a 0 between two tokens
  bool is_private = false;       // no row's share of a loss may depend on the others
};

// A call's arguments by their names in ATen. "self" is the first, whatever it is called.
struct Arguments {
  const Call& call;
  const CallList& graph;
  Trace& trace;
  const TraceSettings& settings;
  uint64_t site;  // tells this call's random draws from the others'
  std::function<Tensor(const std::string& tensor)> read;
  std::function<void(const std::string& tensor, Tensor value)> write;

  const Argument* find(std::string_view name) const;  // null if it is None, or left out
  bool has(std::string_view name) const { return find(name) != nullptr; }

  // A number stands for a tensor, and one number for a list.
  Tensor tensor(std::string_view name) const;
  Tensor tensor(std::string_view name, Tensor fallback) const {
    return has(name) ? tensor(name) : in_trace(trace, fallback);
  }
  Tensor self() const { return tensor("self"); }
  Tensors tensors(std::string_view name) const;
  std::vector<std::optional<Tensor>> optional_tensors(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback = 0) const;
  Sizes integers(std::string_view name, const Sizes& fallback = {}) const;
  double real(std::string_view name, double fallback = 0) const;
  std::vector<double> reals(std::string_view name) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  std::string text(std::string_view name, std::string_view fallback = "") const;

  // Of "self". With none, `axes` gives them all.
  int axis(std::string_view name = "dim", int64_t fallback = 0) const { return self().axis(integer(name, fallback)); }
  Axes axes(std::string_view name = "dim") const;

  // As PyTorch has worked them out.
  const TensorInfo& info(std::string_view name) const;
  const TensorInfo& result(size_t position = 0) const;

  void update(std::string_view name, Tensor value) const;  // an argument that the op changes in place

  Tensor uniform(const Sizes& sizes, uint64_t draw = 0) const;  // over [0, 1)
  Tensor normal(const Sizes& sizes) const;
};

using Args = const Arguments&;

// The way from a tensor to one that shares its memory, as steps without inputs.
using View = std::vector<Step>;
using Views = std::vector<View>;

// A result may have more or fewer axes of size 1 than PyTorch's, and may be an integer where that is real or the other
// way round. The in-place form of each op follows from its name.
struct AtenOp {
  std::string_view names;  // with spaces between
  std::variant<Tensor (*)(Args), Tensors (*)(Args), Views (*)(Args)> make;
};

using AtenOps = std::vector<AtenOp>;

// Each is in its own file.
AtenOps attention_ops();
AtenOps elementwise_ops();
AtenOps image_ops();
AtenOps indexing_ops();
AtenOps layer_ops();
AtenOps loss_ops();
AtenOps reduction_ops();
AtenOps source_ops();
AtenOps view_ops();

const AtenOp* find_aten_op(std::string_view name);  // null if there is none

Tensor with_dropout(Args args, Tensor x, double probability, uint64_t draw = 0);

}  // namespace redco::pt2
