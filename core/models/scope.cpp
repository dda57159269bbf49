#include "core/models/scope.h"

#include "core/base/hash.h"
#include "core/ir/ops/sources.h"

namespace redco {

Scope::Scope(Graph& graph, bool is_training) : shared_(std::make_shared<Shared>(Shared{&graph, is_training})) {}

Scope Scope::operator/(std::string_view name) const {
  Scope child = *this;
  child.path_ += (path_.empty() ? "" : ".") + std::string(name);
  return child;
}

Scope Scope::root() const {
  Scope top = *this;
  top.path_.clear();
  return top;
}

Scope Scope::as_bare() const {
  Scope bare = *this;
  bare.is_bare_ = true;
  return bare;
}

Scope Scope::as_new_head() const {
  Scope head = *this;
  head.may_be_new_ = true;
  return head;
}

Scope Scope::begin_block(Block::Kind kind) const {
  graph().begin_block(path_, kind);
  return *this;
}

Value Scope::parameter(const Shape& shape, const Init& start, size_t row_dims) const {
  const int64_t rows = element_count(Shape(shape.begin(), shape.begin() + row_dims));
  StoredAs stored{.tensor = path_, .tensor_sizes = {rows}, .strides = dense_strides(shape)};
  if (row_dims < shape.size()) stored.tensor_sizes.push_back(element_count(shape) / rows);
  return parameter_part("", shape, start, std::move(stored));
}

Value Scope::parameter_part(std::string_view part, const Shape& shape, const Init& start, StoredAs stored) const {
  const std::string name = part.empty() ? path_ : path_ + ":" + std::string(part);
  Value& parameter = shared_->parameters[name];
  if (!parameter) {
    const bool is_matrix = stored.tensor_sizes.size() > 1 && !path_.ends_with("_bias");
    parameter = state(graph(),
                      {.name = name,
                       .start = start,
                       .stored = std::move(stored),
                       .decays = is_matrix,
                       .may_be_new = may_be_new_,
                       .is_bare = is_bare_},
                      shape);
  }
  return parameter;
}

Value Scope::fixed_row(Dim dim) const {
  const StoredAs stored{path_, {1, dim.size}, 0, {1}};
  return state(graph(), {.name = path_, .stored = stored, .is_frozen = true, .may_be_new = true}, {dim});
}

Value Scope::buffer(Dim dim, float start) const {
  const StoredAs stored{.tensor = path_, .tensor_sizes = {dim.size}, .strides = {1}, .stays_f32 = true};
  return state(graph(),
               {.name = path_, .start = ConstantInit{start}, .stored = stored, .is_frozen = true, .is_buffer = true},
               {dim});
}

Value Scope::constant(const TensorType& type, FormulaInit formula) const {
  const std::string name = path_ + ":" + to_string(type);
  Value& made = shared_->parameters[name];
  if (!made) made = state(graph(), {name, StateKind::constant, std::move(formula)}, type.shape, type.dtype);
  return made;
}

Value add_dropout_key(Graph& graph) { return input(graph, kDropoutKeyInput, {DType::i32, {{"half", 2}}}); }

Scope Scope::without_dropout() const {
  Scope scope = *this;
  scope.allows_dropout_ = false;
  return scope;
}

Value Scope::dropout_key() const {
  if (!shared_->dropout_key) shared_->dropout_key = add_dropout_key(graph());
  return shared_->dropout_key;
}

uint64_t Scope::random_site() const { return hash_bytes(path_); }

}  // namespace redco
