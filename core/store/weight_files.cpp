#include "core/store/weight_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/base/text.h"
#include "core/store/adapter.h"
#include "core/store/missing_weights.h"
#include "core/store/state_dict.h"

namespace redco {
namespace {

std::vector<std::string> file_names_in(const Path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) names.push_back(entry.path().filename());
  if (error) fail_input("{}: cannot read this folder: {}", folder.string(), error.message());
  std::ranges::sort(names);
  return names;
}

// Reserving the blocks reports a full disk before any work is spent on it.
void reserve(const File& file, int64_t bytes) {
  int result = 0;
  do {
    result = ::fallocate(file.descriptor(), 0, 0, bytes);
  } while (result != 0 && errno == EINTR);
  if (result != 0 && (errno == EOPNOTSUPP || errno == ENOSYS)) result = ::ftruncate(file.descriptor(), bytes);
  if (result == 0) return;
  const std::string cause = std::generic_category().message(errno);
  fail_run("{}: cannot make room for {}: {}", file.path().string(), format_bytes(bytes), cause);
}

// The pages that it has read leave the process again, since no plan has room for them.
void read_array(const Array& array, const Region& region, std::span<float> target) {
  constexpr int64_t kElementsBetweenReleases = 256 * kKiB;
  const bool is_row_major = array.is_row_major();
  for_each_element(region, [&](int64_t place, int64_t element) {
    const char* source = is_row_major ? array.bytes.view.data() + element * array.type->bytes : array.address(element);
    target[place] = static_cast<float>(array.type->load(source));
    if ((place + 1) % kElementsBetweenReleases == 0) array.bytes.release_pages();
  });
  array.bytes.release_pages();
}

}  // namespace

WeightFiles::WeightFiles(Path folder, File::Mode mode) : folder_(std::move(folder)) {
  ensure(mode != File::Mode::create, "weight files are created by create_weight_files");
  if (is_file(folder_)) {
    open_state_dict();
    return;
  }
  open_all(mode);
  join_tensors();
}

void WeightFiles::open_state_dict() {
  for (auto& [name, array] : map_state_dict(folder_)) {
    StoredTensor tensor{.name = name, .format_dtype = std::string(array.type->name), .shape = array.sizes};
    const DType dtype =
        array.type->kind == NumberType::Kind::real ? any_dtype_of(tensor).value_or(DType::f32) : DType::f32;
    tensor.dtype = dtype;
    tensor.size_bytes = array.count() * element_bytes(dtype);
    places_.emplace(name, entries_.size());
    entries_.push_back({.tensor = tensors_.emplace_back(std::move(tensor)), .array = std::move(array)});
  }
}

void WeightFiles::open_all(File::Mode mode) {
  const std::vector<std::string> present = file_names_in(folder_);
  const auto has = [&](std::string_view name) { return std::ranges::find(present, name) != present.end(); };
  for (const std::string_view single : {kAdapterWeightsName, kWeightsName}) {
    if (!has(single)) continue;
    open(folder_ / single, mode);
    return;
  }
  if (has(kAdapterConfigName) || !has(kWeightsIndexName)) fail_without_weights(folder_.string(), folder_, present);

  std::set<std::string> opened;
  for (const auto& [tensor, shard] : read_safetensors_index(folder_ / kWeightsIndexName)) {
    const Path path = folder_ / shard;
    if (!has(shard)) fail_input("{}: this shard is missing. Download or copy the model again.", path.string());
    if (opened.insert(shard).second) open(path, mode);
    const auto place = places_.find(tensor);
    if (place == places_.end() || files_[entries_[place->second].file].path() != path) {
      fail_input("{}: '{}' is not here, where {} puts it. Download or copy the model again.", path.string(), tensor,
                 kWeightsIndexName);
    }
  }
}

void WeightFiles::open(const Path& path, File::Mode mode) {
  files_.emplace_back(path, mode);
  for (StoredTensor& tensor : read_safetensors_header(files_.back())) {
    const auto [place, is_new] = places_.emplace(tensor.name, entries_.size());
    if (!is_new) {
      fail_input("{}: '{}' is also in {}. Download or copy the model again.", path.string(), tensor.name,
                 files_[entries_[place->second].file].path().filename().string());
    }
    entries_.push_back({tensor, files_.size() - 1});
    tensors_.push_back(std::move(tensor));
  }
}

void WeightFiles::join_tensors() {
  const auto read_whole = [&](const StoredTensor& tensor) {
    std::string bytes(tensor.size_bytes, '\0');
    files_[entries_[places_.at(tensor.name)].file].read_at(tensor.start_byte, bytes.data(), tensor.size_bytes);
    return bytes;
  };
  for (JoinedTensor& joined : find_joined_tensors(tensors_, folder_, read_whole)) {
    Entry entry{.tensor = std::move(joined.whole), .kind = joined.kind, .four_bits = joined.four_bits};
    for (const std::string& piece : joined.pieces) {
      if (!places_.contains(piece))
        fail_input("{}: '{}' is a part of two quantized tensors. Download or copy the model again.", folder_.string(),
                   piece);
      entry.pieces.push_back(places_.extract(piece).mapped());
    }
    places_[entry.tensor.name] = entries_.size();
    entries_.push_back(std::move(entry));
  }
  tensors_.clear();
  for (size_t index = 0; index < entries_.size(); ++index) {
    const auto place = places_.find(entries_[index].tensor.name);
    if (place != places_.end() && place->second == index) tensors_.push_back(entries_[index].tensor);
  }
}

const StoredTensor* WeightFiles::find(std::string_view name) const {
  const auto place = places_.find(name);
  return place == places_.end() ? nullptr : &entries_[place->second].tensor;
}

const WeightFiles::Entry& WeightFiles::checked_entry(std::string_view name, const Region& region,
                                                     int64_t floats) const {
  const auto place = places_.find(name);
  if (place == places_.end()) {
    std::vector<std::string> names;
    for (const StoredTensor& tensor : tensors_) names.push_back(tensor.name);
    const std::optional<std::string> nearest = nearest_word(name, names);
    fail_input("{}: the weights lack '{}'{}. Check that they belong to this config.json.", folder_.string(), name,
               nearest ? "; the nearest is '" + *nearest + "'" : "");
  }
  const Entry& entry = entries_[place->second];
  const StoredTensor& tensor = entry.tensor;
  if (!tensor.dtype) {
    fail_input("{}: '{}' is stored as {}, and redco reads F32, BF16 and F16. Use a copy of the model in one of those.",
               files_[entry.file].path().string(), name, tensor.format_dtype);
  }
  ensure(lies_within(region, tensor.size_bytes / element_bytes(*tensor.dtype)), "a region lies outside '{}'", name);
  ensure(element_count(region) == floats, "{} floats for {} elements of '{}'", floats, element_count(region), name);
  return entry;
}

void WeightFiles::read(std::string_view name, const Region& region, std::span<float> target) const {
  read_entry(checked_entry(name, region, std::ssize(target)), region, target);
}

void WeightFiles::write(std::string_view name, const Region& region, std::span<const float> source) const {
  write_entry(checked_entry(name, region, std::ssize(source)), region, source);
}

ReadPiece WeightFiles::piece_reader(const Entry& entry) const {
  return [this, &entry](FourBitTensor::Piece index, int64_t first_byte, std::span<std::byte> bytes) {
    const Entry& piece = entries_[entry.pieces[index]];
    files_[piece.file].read_at(piece.tensor.start_byte + first_byte, bytes.data(), std::ssize(bytes));
  };
}

std::optional<Nf4Scales> WeightFiles::nf4_scales(std::string_view name) const {
  const Entry& entry = entries_[places_.find(name)->second];
  const FourBitTensor* stored = entry.four_bits.get();
  if (stored == nullptr || !stored->is_nf4 || stored->block != kNf4Block ||
      (stored->group != 0 && stored->group != kNf4Group))
    return std::nullopt;
  return read_scales(*stored, piece_reader(entry), 0,
                     ceil_div(element_count(whole_box(entry.tensor.shape)), kNf4Block));
}

void WeightFiles::read_entry(const Entry& entry, const Region& region, std::span<float> target) const {
  const StoredTensor& tensor = entry.tensor;
  if (entry.array) return read_array(*entry.array, region, target);
  if (!entry.kind)
    return read_region(files_[entry.file], tensor.start_byte, tensor.dtype.value_or(DType::f32), region, target.data());
  const auto piece = [&](int64_t index) -> const Entry& { return entries_[entry.pieces[index]]; };
  const auto source = [&](int index) { return QuantizedSource{files_[piece(index).file], piece(index).tensor}; };
  if (entry.kind == JoinedTensor::Kind::mxfp4) return read_mxfp4(source(0), source(1), region, target);
  if (entry.four_bits) {
    return for_each_period(region, tensor.shape[1], [&](int64_t row, const Region& part, int64_t first) {
      read_four_bits(*entry.four_bits, piece_reader(entry), row, part, target.subspan(first));
    });
  }
  if (entry.kind == JoinedTensor::Kind::fp8) {
    const Region all = whole_region(piece(1).tensor.shape);
    std::vector<float> scales(element_count(all));
    read_entry(piece(1), all, scales);
    return read_fp8(source(0), all.sizes, scales, region, target);
  }
  for_each_period(region, element_count(whole_box(piece(0).tensor.shape)),
                  [&](int64_t index, const Region& part, int64_t first) {
                    read_entry(piece(index), part, target.subspan(first, element_count(part)));
                  });
}

void WeightFiles::write_entry(const Entry& entry, const Region& region, std::span<const float> source) const {
  const StoredTensor& tensor = entry.tensor;
  if (!entry.kind)
    return write_region(files_[entry.file], tensor.start_byte, tensor.dtype.value_or(DType::f32), region,
                        source.data());
  ensure(entry.kind == JoinedTensor::Kind::experts, "'{}' is quantized, and cannot be written", tensor.name);
  const int64_t period = element_count(whole_box(entries_[entry.pieces[0]].tensor.shape));
  for_each_period(region, period, [&](int64_t index, const Region& part, int64_t first) {
    write_entry(entries_[entry.pieces[index]], part, source.subspan(first, element_count(part)));
  });
}

void WeightFiles::read_in_pieces(const StoredTensor& tensor, int64_t most_elements,
                                 const std::function<void(const Region&, std::span<float>)>& visit) const {
  const int64_t count = element_count(whole_box(tensor.shape));
  std::vector<float> values;
  for (int64_t first = 0; first < count; first += most_elements) {
    values.resize(std::min(most_elements, count - first));
    const Region region{first, {std::ssize(values)}, {1}};
    read(tensor.name, region, values);
    visit(region, values);
  }
}

void WeightFiles::sync() const {
  for (const File& file : files_) {
    file.sync();
    ::posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

std::string sampled_digest(const WeightFiles& files) {
  constexpr int64_t kSampledElements = 256;
  uint64_t digest = 0;
  for (const StoredTensor& tensor : files.tensors()) {
    if (!tensor.dtype || tensor.size_bytes == 0) continue;
    std::vector<float> values(std::min(kSampledElements, tensor.size_bytes / element_bytes(*tensor.dtype)));
    files.read(tensor.name, {0, {std::ssize(values)}, {1}}, values);
    // A sum, so that the files' order does not count.
    digest += hash_bytes({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }
  return digest_text(digest);
}

void create_weight_files(const Path& folder, const WeightLayout& layout) {
  make_folder(folder);
  for (const ShardLayout& shard : layout.shards) {
    const File file(folder / shard.name, File::Mode::create);
    file.append(shard.header);
    reserve(file, shard.size_bytes);
  }
  if (!layout.index.empty()) write_file(folder / kWeightsIndexName, layout.index);
}

}  // namespace redco
