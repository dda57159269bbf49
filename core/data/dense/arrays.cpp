#include "core/data/dense/arrays.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/zip.h"

namespace redco {
namespace {

// The header of a .npy is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }
std::string_view value_after(std::string_view header, std::string_view key, char closing) {
  const size_t at = header.find(key);
  const std::string_view rest = at == kNowhere ? "" : header.substr(at + key.size());
  return rest.substr(0, rest.find(closing));
}

Array read_npy(const SharedBytes& bytes, const Path& file, const std::string& name) {
  constexpr std::string_view kMagic = "\x93NUMPY";
  constexpr size_t kLengthAt = 8;
  const auto refuse = [&](bool is_wrong) {
    if (is_wrong) fail_input("{}: the array '{}' is damaged. Save it again with numpy.savez.", file.string(), name);
  };
  refuse(!bytes.view.starts_with(kMagic) || bytes.view.size() < kLengthAt + sizeof(uint32_t));
  const size_t length_bytes = bytes.view[kMagic.size()] == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  uint32_t length = 0;
  std::memcpy(&length, bytes.view.data() + kLengthAt, length_bytes);
  refuse(kLengthAt + length_bytes + length > bytes.view.size());
  const std::string_view header = bytes.view.substr(kLengthAt + length_bytes, length);
  const std::string_view type = value_after(header, "'descr': '", '\'');
  if (type.empty() || type[0] == '>' || find_number_type(&NumberType::numpy, type.substr(1)) == nullptr) return {};

  Array array{find_number_type(&NumberType::numpy, type.substr(1)),
              {},
              {},
              bytes.part(kLengthAt + length_bytes + length, kNowhere)};
  for (std::string_view shape = trimmed(value_after(header, "'shape': (", ')')); !shape.empty();) {
    refuse(std::from_chars(shape.data(), shape.data() + shape.size(), array.sizes.emplace_back()).ec != std::errc());
    shape = trimmed(shape.substr(std::min(shape.find(','), shape.size() - 1) + 1));
  }
  array.strides = row_major_strides(array.sizes);
  if (value_after(header, "'fortran_order': ", ',') == "True") {
    array.strides = row_major_strides(std::vector(array.sizes.rbegin(), array.sizes.rend()));
    std::ranges::reverse(array.strides);
  }
  refuse(!array.is_sound());
  return array;
}

}  // namespace

Arrays map_arrays(const Path& file) {
  if (file.extension() != ".npz") return map_safetensors(file);
  Arrays arrays;
  for (const auto& [entry, bytes] : read_zip(map_file(file), file, "numpy.savez")) {
    const std::string name = Path(entry).replace_extension();
    if (entry.ends_with(".npy")) arrays[name] = read_npy(bytes, file, name);
  }
  return arrays;
}

}  // namespace redco
