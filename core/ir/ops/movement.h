// The ops that move or relabel elements without computing.
#pragma once

#include "core/ir/op_rules.h"

namespace redco {

// The same bytes under other names.
struct Rename {
  static constexpr std::string_view kName = "rename";

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
};

// The same bytes, with some runs of adjacent dimensions cut or joined in another way, under new names. Those stay
// whole.
struct Reshape {
  static constexpr std::string_view kName = "reshape";

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
};

// The same bytes, through which no gradient flows: PyTorch's detach.
struct StopGradient {
  static constexpr std::string_view kName = "stop_gradient";

  bool fits(const Signature& signature) const {
    return signature.has_counts(1, 1) && signature.inputs == signature.outputs;
  }
  OpRules rules(const Signature& signature) const;
};

// (f32 x) -> x, of which the host gets a copy. Each rank hands over its own pieces.
struct Output {
  static constexpr std::string_view kName = "output";
  Symbol name;

  bool fits(const Signature& signature) const { return StopGradient().fits(signature); }
  OpRules rules(const Signature& /*signature*/) const { return {.returns_input = true}; }
  std::string attributes() const { return std::string(name.text()); }
};

// (x) -> x in another order of dimensions, and repeated along those that it lacks. A float may change between f32 and
// bf16. Its kernel takes any strides, on both sides.
struct Copy {
  static constexpr std::string_view kName = "copy";

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
};

// (x) -> x at one index of `dim`, which the result lacks, or with `run` in its place, at so many from there on.
// It runs as a Copy.
struct Select {
  static constexpr std::string_view kName = "select";
  Symbol dim;
  int64_t index = 0;
  Dim run;

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  std::string attributes() const;
};

// A Select backwards: (x) -> zeros, with x at that index.
struct SelectGrad {
  static constexpr std::string_view kName = "select_grad";
  Select select;

  bool fits(const Signature& signature) const { return select.fits({signature.outputs, signature.inputs}); }
  OpRules rules(const Signature& signature) const { return select.rules(signature); }
  Gradients gradient(const Backward& node) const;
  std::string attributes() const { return select.attributes(); }
};

// (state, x) -> nothing. It runs as a Copy of x into the state.
struct Assign {
  static constexpr std::string_view kName = "assign";

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& /*signature*/) const { return {.mutated = {0}, .any_inputs = {0, 1}}; }
};

// The same value in another layout. Only lowering makes these.
struct Reshard {
  static constexpr std::string_view kName = "reshard";

  enum class Kind : uint8_t {
    all_reduce,
    reduce_scatter,
    all_gather,
    exchange,    // sends and receives, for any other change of splits
    slice,       // keeps a part of what the rank already has
    accumulate,  // a reduction over the iterations of a loop
    assemble,    // a gather over them
    send,        // to another pipeline stage, in the same layout
  };

  Kind kind = Kind::slice;
  bool follows = false;  // it completes or sends what a node made, so it runs right after that, not before a user

  OpRules rules(const Signature& signature) const;
  std::string attributes() const;
};

std::string_view name_of(Reshard::Kind kind);

Value rename(Value x, Symbol from, Symbol to);
Value rename(Value x, const Shape& from, const Shape& to);  // several at once
Value reshape(Value x, const Shape& shape);
Value stop_gradient(Value x);
Value cast(Value x, DType dtype);
Value broadcast(Value x, const Shape& shape);  // `shape` may have x's dimensions in another order
// These four are for floats. The parts have one shape, before which `dim` comes.
Value select(Value x, Symbol dim, int64_t index);
Value stack(const std::vector<Value>& parts, Symbol dim);
// A run of x's last dimension, and the other way: x with zeros around it. The run has a name of its own.
Value narrow(Value x, const Dim& run, int64_t first);
Value widen(Value x, const Dim& whole, int64_t first);
void output(Symbol name, Value x);
// The state has the value `x` from the next step on.
void assign(Value state, Value x);

}  // namespace redco
