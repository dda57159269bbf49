#include "core/ir/shape.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"

namespace redco {

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const Dim& dim : shape) count *= dim.size;
  return count;
}

int find_dim(const Shape& shape, Symbol name) {
  for (size_t index = 0; index < shape.size(); ++index) {
    if (shape[index].name == name) return static_cast<int>(index);
  }
  return -1;
}

const Dim& dim_named(const Shape& shape, Symbol name) {
  const int position = find_dim(shape, name);
  if (position < 0) fail_internal("[{}] has no dimension {}", to_string(shape), name.text());
  return shape[position];
}

const Dim& steadiest_dim(const Shape& weight) {
  for (const Symbol name : {Symbol("hidden"), Symbol("rank")}) {
    if (has_dim(weight, name)) return dim_named(weight, name);
  }
  return weight.back();
}

std::vector<int64_t> dense_strides(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t index = shape.size(); index-- > 1;) strides[index - 1] = strides[index] * shape[index].size;
  return strides;
}

Shape concat(Shape outer, const Shape& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

Shape without(Shape shape, const Shape& removed) {
  std::erase_if(shape, [&](const Dim& dim) { return has_dim(removed, dim.name); });
  return shape;
}

Shape shared(Shape shape, const Shape& other) {
  std::erase_if(shape, [&](const Dim& dim) { return !has_dim(other, dim.name); });
  return shape;
}

bool is_within(const Shape& shape, const Shape& other) {
  return std::ranges::all_of(shape, [&](const Dim& dim) { return has_dim(other, dim.name); });
}

bool starts_with(const Shape& shape, const Shape& prefix) {
  return prefix.size() <= shape.size() && std::equal(prefix.begin(), prefix.end(), shape.begin());
}

bool ends_with(const Shape& shape, const Shape& suffix) {
  return suffix.size() <= shape.size() && std::equal(suffix.rbegin(), suffix.rend(), shape.rbegin());
}

Shape with_suffix(Shape shape, std::string_view suffix) {
  for (Dim& dim : shape) dim.name = Symbol(std::string(dim.name.text()).append(suffix));
  return shape;
}

std::vector<Symbol> names_of(const Shape& shape) {
  std::vector<Symbol> names;
  for (const Dim& dim : shape) names.push_back(dim.name);
  return names;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const Dim& dim : shape) text += fmt::format("{}{}={}", text.empty() ? "" : " ", dim.name.text(), dim.size);
  return text;
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}[{}]", name_of(type.dtype), to_string(type.shape));
}

}  // namespace redco
