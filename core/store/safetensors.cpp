// A file is the header's length (8 bytes, little-endian), the header (JSON), and the tensors back to back.
#include "core/store/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <set>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/units.h"
#include "core/store/adapter.h"

namespace redco {
namespace {

using HeaderJson = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "tensors are read and written in the machine's byte order");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the reference reader's limit

struct FormatDType {
  std::string_view name;
  int64_t bytes;
  std::optional<DType> dtype;
};

// A dtype that is not here is accepted, with its size unchecked: the format keeps gaining them.
constexpr std::array<FormatDType, 15> kDTypes{{{"F32", 4, DType::f32},
                                               {"BF16", 2, DType::bf16},
                                               {"F16", 2, DType::f16},
                                               {"F64", 8},
                                               {"F8_E4M3", 1},
                                               {"F8_E5M2", 1},
                                               {"BOOL", 1},
                                               {"I8", 1, DType::i8},
                                               {"U8", 1},
                                               {"I16", 2},
                                               {"U16", 2},
                                               {"I32", 4, DType::i32},
                                               {"U32", 4},
                                               {"I64", 8},
                                               {"U64", 8}}};

[[noreturn]] void fail_damaged(const File& file, std::string_view cause) {
  std::error_code error;
  // A file in the hub's cache is a link, and deleting only the link would bring the same bytes back.
  const Path real =
      std::filesystem::is_symlink(file.path(), error) ? std::filesystem::canonical(file.path(), error) : "";
  fail_input("{}: {}. {}", file.path().string(), cause,
             real.empty() ? "Download or copy it again." : "Delete " + real.string() + " and download it again.");
}

std::string read_header_text(const File& file) {
  const int64_t file_bytes = file.size_bytes();
  std::string start(std::min<int64_t>(file_bytes, 64), '\0');
  file.read_at(0, start.data(), std::ssize(start));
  if (start.starts_with("version https://git-lfs")) {
    fail_input(
        "{}: this is a Git LFS pointer, not the weights. Run 'git lfs pull' in its folder, or give the model's "
        "hub name.",
        file.path().string());
  }
  if (file_bytes <= kLengthBytes) fail_damaged(file, fmt::format("the file is cut off at byte {}", file_bytes));
  uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof length);
  if (length > kMaxHeaderBytes) fail_damaged(file, "this is not a safetensors file");
  if (kLengthBytes + static_cast<int64_t>(length) > file_bytes) {
    fail_damaged(file, fmt::format("the file is cut off at byte {}, within its header", format_count(file_bytes)));
  }
  std::string text(length, '\0');
  file.read_at(kLengthBytes, text.data(), std::ssize(text));
  return text;
}

// A list of whole numbers, each small enough to add to another.
std::optional<std::vector<int64_t>> counts_at(const HeaderJson& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const HeaderJson& item : *list) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() >= uint64_t{1} << 62) return std::nullopt;
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

StoredTensor parse_tensor(const File& file, const std::string& name, const HeaderJson& entry, int64_t data_start) {
  const auto dtype = entry.find("dtype");
  const auto shape = counts_at(entry, "shape");
  const auto offsets = counts_at(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !shape || !offsets || offsets->size() != 2 ||
      offsets->front() > offsets->back()) {
    fail_damaged(file, fmt::format("the header lacks a valid dtype, shape or data_offsets for '{}'", name));
  }
  StoredTensor tensor{.name = name,
                      .format_dtype = dtype->get<std::string>(),
                      .shape = *shape,
                      .start_byte = data_start + offsets->front(),
                      .size_bytes = offsets->back() - offsets->front()};
  const auto* const known = std::ranges::find(kDTypes, tensor.format_dtype, &FormatDType::name);
  if (known == kDTypes.end()) return tensor;
  if (known->dtype && !is_integer(*known->dtype)) tensor.dtype = known->dtype;
  int64_t bytes = known->bytes;
  bool overflows = false;
  for (const int64_t size : tensor.shape) overflows |= __builtin_mul_overflow(bytes, size, &bytes);
  if (overflows || bytes != tensor.size_bytes) {
    fail_damaged(file, fmt::format("'{}' has {} bytes, which does not match {} of shape {}", name,
                                   format_count(tensor.size_bytes), tensor.format_dtype, dump_json(entry.at("shape"))));
  }
  return tensor;
}

void check_coverage(const File& file, std::span<const StoredTensor> tensors, int64_t data_start) {
  int64_t end = data_start;
  std::string_view previous = "the header";
  for (const StoredTensor& tensor : tensors) {
    if (tensor.start_byte < end) fail_damaged(file, fmt::format("'{}' overlaps '{}'", tensor.name, previous));
    if (tensor.start_byte > end) fail_damaged(file, fmt::format("the offsets leave a gap before '{}'", tensor.name));
    end += tensor.size_bytes;
    previous = tensor.name;
  }
  const int64_t file_bytes = file.size_bytes();
  if (file_bytes == end) return;
  fail_damaged(file,
               fmt::format("the file is {}: it has {} bytes, and its header describes {}",
                           file_bytes < end ? "cut off" : "too long", format_count(file_bytes), format_count(end)));
}

int64_t bytes_of(const TensorToSave& tensor) {
  int64_t bytes = element_bytes(tensor.dtype);
  for (const int64_t size : tensor.shape) bytes *= size;
  return bytes;
}

StoredTensor stored_form(const TensorToSave& tensor) {
  return {tensor.name, tensor.dtype, std::string(format_dtype_of(tensor.dtype)), tensor.shape, 0, bytes_of(tensor)};
}

HeaderJson header_entry(const StoredTensor& tensor, int64_t offset) {
  return {
      {"dtype", tensor.format_dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + tensor.size_bytes}}};
}

ShardLayout lay_out_shard(std::string name, std::vector<const TensorToSave*> tensors) {
  // With the wider dtypes first and the header padded, every tensor is aligned for readers that map the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const TensorToSave* tensor) { return element_bytes(tensor->dtype); });
  std::vector<StoredTensor> stored;
  int64_t data_bytes = 0;
  for (const TensorToSave* tensor : tensors) data_bytes += stored.emplace_back(stored_form(*tensor)).size_bytes;
  std::string header = safetensors_header(stored);
  const int64_t size_bytes = std::ssize(header) + data_bytes;
  return {std::move(name), std::move(header), size_bytes};
}

}  // namespace

std::string_view format_dtype_of(DType dtype) {
  return std::ranges::find(kDTypes, std::optional(dtype), &FormatDType::dtype)->name;
}

std::string safetensors_header(std::span<const StoredTensor> tensors) {
  HeaderJson header;
  header["__metadata__"]["format"] = "pt";
  for (int64_t offset = 0; const StoredTensor& tensor : tensors) {
    header[tensor.name] = header_entry(tensor, offset);
    offset += tensor.size_bytes;
  }
  std::string text = dump_json(header);
  const int64_t length = round_up(std::ssize(text), 8);
  text.resize(length, ' ');
  return text.insert(0, reinterpret_cast<const char*>(&length), kLengthBytes);
}

std::optional<DType> any_dtype_of(const StoredTensor& tensor) {
  const auto* const known = std::ranges::find(kDTypes, tensor.format_dtype, &FormatDType::name);
  return known == kDTypes.end() ? std::nullopt : known->dtype;
}

std::vector<StoredTensor> read_safetensors_header(const File& file) {
  const std::string text = read_header_text(file);
  const HeaderJson header = try_parse_sorted_json(text);
  if (!header.is_object()) fail_damaged(file, "the safetensors header is not a JSON object");
  const int64_t data_start = kLengthBytes + std::ssize(text);
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") tensors.push_back(parse_tensor(file, name, entry, data_start));
  }
  std::ranges::sort(tensors, {},
                    [](const StoredTensor& tensor) { return std::pair(tensor.start_byte, tensor.size_bytes); });
  check_coverage(file, tensors, data_start);
  return tensors;
}

std::map<std::string, std::string> read_safetensors_index(const Path& path) {
  const HeaderJson index = try_parse_sorted_json(read_file(path));
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    fail_input("{}: this is not JSON with a 'weight_map'. Download or copy it again.", path.string());
  }
  std::map<std::string, std::string> files;
  for (const auto& [tensor, file] : weight_map->items()) {
    const std::string name = file.is_string() ? file.get<std::string>() : "";
    if (name.empty() || name.starts_with('.') || name.find('/') != std::string::npos) {
      fail_input("{}: the file of '{}' is {}, and must be the name of a file beside the index", path.string(), tensor,
                 dump_json(file));
    }
    files[tensor] = name;
  }
  return files;
}

WeightLayout lay_out_weights(std::span<const TensorToSave> tensors, int64_t max_shard_bytes) {
  constexpr int64_t kHeaderFrameBytes = 64;  // the length, the metadata and the padding
  const bool is_adapter = !tensors.empty() && tensors[0].name.starts_with(kAdapterPrefix);
  std::vector<std::vector<const TensorToSave*>> groups(1);
  std::set<std::string_view> names;
  int64_t shard_bytes = kHeaderFrameBytes;
  int64_t total_bytes = 0;
  for (const TensorToSave& tensor : tensors) {
    ensure(names.insert(tensor.name).second, "'{}' is saved twice", tensor.name);
    // The limit is on the file, so a tensor also pays for its entry in the header, at its longest.
    const std::string entry =
        dump_json(HeaderJson(tensor.name)) + ":," + dump_json(header_entry(stored_form(tensor), max_shard_bytes));
    const int64_t bytes = bytes_of(tensor) + std::ssize(entry);
    if (!is_adapter && !groups.back().empty() && shard_bytes + bytes > max_shard_bytes) {
      groups.emplace_back();
      shard_bytes = kHeaderFrameBytes;
    }
    groups.back().push_back(&tensor);
    shard_bytes += bytes;
    total_bytes += bytes_of(tensor);
  }
  if (groups.size() == 1) {
    return {.shards = {lay_out_shard(std::string(is_adapter ? kAdapterWeightsName : kWeightsName), groups.front())}};
  }

  WeightLayout layout;
  HeaderJson index;
  index["metadata"]["total_size"] = total_bytes;
  for (const auto& group : groups) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", layout.shards.size() + 1, groups.size());
    for (const TensorToSave* tensor : group) index["weight_map"][tensor->name] = name;
    layout.shards.push_back(lay_out_shard(name, group));
  }
  layout.index = dump_json(index, 2) + "\n";
  return layout;
}

}  // namespace redco
