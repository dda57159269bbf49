#include "core/ir/shape.h"

#include <fmt/core.h>

#include <algorithm>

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

Shape concat(Shape outer, const Shape& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

Shape without(Shape shape, const Shape& removed) {
  std::erase_if(shape, [&](const Dim& dim) { return has_dim(removed, dim.name); });
  return shape;
}

bool ends_with(const Shape& shape, const Shape& suffix) {
  return suffix.size() <= shape.size() && std::equal(suffix.rbegin(), suffix.rend(), shape.rbegin());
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
