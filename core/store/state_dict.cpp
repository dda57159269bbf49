#include "core/store/state_dict.h"

#include <algorithm>
#include <cstring>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/store/pt2_archive.h"
#include "core/store/safetensors.h"

namespace redco {
namespace {

// An array, and the type that it is to have in a file.
struct ArrayToSave {
  Array array;
  const NumberType* type;
};

void append_elements(const File& file, const ArrayToSave& saved) {
  constexpr int64_t kPieceElements = 256 * kKiB;
  const auto& [array, type] = saved;
  if (type == array.type && array.is_row_major())
    return file.append(array.bytes.view.substr(0, array.count() * type->bytes));
  std::string piece;
  for (int64_t first = 0, count = array.count(); first < count; first += kPieceElements) {
    piece.resize(std::min(kPieceElements, count - first) * type->bytes);
    for (int64_t index = 0; index < std::ssize(piece) / type->bytes; ++index) {
      char* target = &piece[index * type->bytes];
      if (type == array.type) {
        std::memcpy(target, array.address(first + index), type->bytes);
      } else {
        type->store(array.at(first + index), target);
      }
    }
    file.append(piece);
  }
}

File write_arrays(const Path& path, const std::map<std::string, ArrayToSave>& arrays) {
  std::vector<StoredTensor> tensors;
  for (const auto& [name, each] : arrays) {
    tensors.push_back({.name = name,
                       .format_dtype = std::string(each.type->name),
                       .shape = each.array.sizes,
                       .size_bytes = each.array.count() * each.type->bytes});
  }
  std::ranges::stable_sort(tensors, std::greater(),
                           [&](const StoredTensor& each) { return arrays.at(each.name).type->bytes; });
  File file(path, File::Mode::create);
  file.append(safetensors_header(tensors));
  for (const StoredTensor& tensor : tensors) append_elements(file, arrays.at(tensor.name));
  return file;
}

}  // namespace

Arrays map_safetensors(const Path& file) {
  const std::vector<StoredTensor> tensors = read_safetensors_header(File(file, File::Mode::read));
  const SharedBytes bytes = map_file(file);
  Arrays arrays;
  for (const StoredTensor& tensor : tensors) {
    const NumberType* type = find_number_type(&NumberType::name, tensor.format_dtype);
    if (type == nullptr)
      fail_input("{}: '{}' is stored as {}. Convert it to F32.", file.string(), tensor.name, tensor.format_dtype);
    arrays[tensor.name] = {type, tensor.shape, row_major_strides(tensor.shape),
                           bytes.part(tensor.start_byte, tensor.size_bytes)};
  }
  return arrays;
}

void write_safetensors(const Path& file, const Arrays& arrays) {
  std::map<std::string, ArrayToSave> saved;
  for (const auto& [name, array] : arrays) saved[name] = {array, array.type};
  write_arrays(file, saved);
}

Arrays map_state_dict(const Path& file) {
  if (!is_exported_module(file)) return map_safetensors(file);
  Arrays arrays;
  for (auto& [name, tensor] : open_pt2(file).state_dict) arrays[name] = std::move(tensor.array);
  return arrays;
}

void complete_state_dict(const Path& folder, const Path& exported, const Path& source, std::optional<DType> dtype) {
  Arrays trained;
  std::vector<Path> files = entries_of(folder);
  std::erase_if(files, [](const Path& file) { return file.extension() != ".safetensors"; });
  for (const Path& file : files) trained.merge(map_safetensors(file));

  const Arrays declared = map_state_dict(exported);
  const Arrays found = map_state_dict(source);
  std::multimap<const char*, std::string> names_by_address;
  for (const auto& [name, array] : declared) names_by_address.emplace(array.bytes.view.data(), name);
  const auto under_any_name = [&](const Arrays& arrays, const std::string& name) -> const Array* {
    const Array& own = declared.at(name);
    for (auto [other, end] = names_by_address.equal_range(own.bytes.view.data()); other != end; ++other) {
      if ((other->second == name || are_tied(own, declared.at(other->second))) && arrays.contains(other->second))
        return &arrays.at(other->second);
    }
    return nullptr;
  };

  std::map<std::string, ArrayToSave> all;
  bool is_complete = files.size() == 1;
  for (const auto& [name, own] : declared) {
    const Array* changed = under_any_name(trained, name);
    const Array* values = changed != nullptr ? changed : under_any_name(found, name);
    if (values == nullptr) fail_input("{}: this lacks '{}', which the module has", source.string(), name);
    const NumberType* type = values->type;
    if (own.type->kind != NumberType::Kind::real) {
      type = own.type;
    } else if (changed == nullptr && dtype) {
      type = find_number_type(&NumberType::name, format_dtype_of(*dtype));
    }
    all[name] = {*values, type};
    is_complete = is_complete && trained.contains(name) && type == values->type;
  }
  if (is_complete) return;
  const Path whole = folder / "state_dict.partial";
  write_arrays(whole, all).sync();
  for (const Path& file : files) std::filesystem::remove(file);
  std::filesystem::remove(folder / kWeightsIndexName);
  rename_durably(whole, folder / kWeightsName);
}

}  // namespace redco
