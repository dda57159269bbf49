// Arrays of numbers as files hold them, mapped into memory.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/base/dtype.h"
#include "core/base/file.h"

namespace redco {

// Read-only bytes, with whatever keeps them in memory.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
  bool is_mapped = false;

  SharedBytes part(size_t first, size_t count) const { return {view.substr(first, count), owner, is_mapped}; }

  // Mapped pages count as the process's memory once they are read. This ends that, until they are read again.
  void release_pages() const;
};

SharedBytes map_file(const Path& path);

// A type that files may hold, of which redco computes in only a few.
struct NumberType {
  enum class Kind : uint8_t { real, integer, boolean };

  std::string_view name;   // as safetensors spells it
  std::string_view numpy;  // without the byte order
  int torch = 0;           // in the schema of torch.export
  int64_t bytes = 0;
  Kind kind = Kind::real;
  double (*load)(const char* source) = nullptr;
  void (*store)(double value, char* target) = nullptr;
};

std::span<const NumberType> number_types();

// Null if there is none: find_number_type(&NumberType::name, "I64").
template <typename Key>
const NumberType* find_number_type(Key NumberType::*member, const std::type_identity_t<Key>& key) {
  for (const NumberType& type : number_types()) {
    if (type.*member == key) return &type;
  }
  return nullptr;
}

struct Array {
  const NumberType* type = nullptr;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;  // in elements
  SharedBytes bytes;

  int64_t count() const;
  bool is_row_major() const;
  // Whether no size or stride is negative, and all the elements lie within the bytes.
  bool is_sound() const;

  // Of the element with this row-major index.
  const char* address(int64_t index) const;
  double at(int64_t index) const { return type->load(address(index)); }

  // The elements from that index on.
  void read(int64_t first, std::span<double> values) const;
};

std::vector<int64_t> row_major_strides(std::span<const int64_t> sizes);

}  // namespace redco
