// The ops that move or relabel elements without computing.
#pragma once

#include "core/ir/op_rules.h"

namespace redco {

// The same bytes under other names. It alone relates dimensions by position.
struct Rename {
  static constexpr std::string_view kName = "rename";

  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
};

// (f32 x) -> x, of which the host gets a copy. Each rank hands over its own pieces.
struct Output {
  static constexpr std::string_view kName = "output";
  Symbol name;
  OpRules rules(const Signature& /*signature*/) const { return {.returns_input = true}; }
  std::string attributes() const { return std::string(name.text()); }
};

// (x) -> x converted between f32 and bf16, or as i32, and repeated along the dimensions that it lacks.
// Its kernel alone takes any strides, on both sides.
struct Copy {
  static constexpr std::string_view kName = "copy";

  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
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
    accumulate,  // a reduction over turns
    assemble,    // a gather over turns
    send,        // to another pipeline stage, in the same layout
  };
  Kind kind = Kind::slice;
  bool follows = false;  // it completes or sends what a node made, so it runs right after that, not before a user

  std::string attributes() const;
};

std::string_view name_of(Reshard::Kind kind);

Value rename(Value x, Symbol from, Symbol to);
Value cast(Value x, DType dtype);
Value broadcast(Value x, const Shape& shape);  // `shape` may have x's dimensions in another order
void output(Symbol name, Value x);

}  // namespace redco
