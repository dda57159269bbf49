#include "core/store/checkpoint_shards.h"

#include <algorithm>
#include <limits>
#include <sstream>

#include "core/store/region.h"
#include "core/store/safetensors.h"

namespace redco {
namespace {

constexpr std::string_view kShardPrefix = "rank-";

// "model.norm.weight[0:64]".
std::string name_of(const StatePiece& piece) {
  std::string name = piece.state + "[";
  for (size_t dim = 0; dim < piece.sizes.size(); ++dim) {
    name += fmt::format("{}{}:{}", dim == 0 ? "" : ",", piece.origin[dim], piece.origin[dim] + piece.sizes[dim]);
  }
  return name + "]";
}

StatePiece piece_of(const StoredTensor& tensor, const Path& file) {
  const size_t bracket = tensor.name.rfind('[');
  StatePiece piece{tensor.name.substr(0, bracket), std::vector<int64_t>(tensor.shape.size()), tensor.shape};
  std::istringstream ranges(tensor.name.substr(bracket + 1));
  for (int64_t& origin : piece.origin) (ranges >> origin).ignore(std::numeric_limits<int>::max(), ',');
  if (tensor.dtype != DType::f32 || name_of(piece) != tensor.name) {
    throw DamagedCheckpoint(fmt::format("{} holds '{}', which is no piece of a state", file.string(), tensor.name));
  }
  return piece;
}

StatePiece intersect(StatePiece piece, const StatePiece& other) {
  for (size_t dim = 0; dim < piece.sizes.size(); ++dim) {
    const int64_t end = std::min(piece.origin[dim] + piece.sizes[dim], other.origin[dim] + other.sizes[dim]);
    piece.origin[dim] = std::max(piece.origin[dim], other.origin[dim]);
    piece.sizes[dim] = std::max<int64_t>(end - piece.origin[dim], 0);
  }
  return piece;
}

// Where `part` lies in a row-major buffer that holds `whole`.
Region region_within(const StatePiece& part, const StatePiece& whole) {
  Region region = whole_region(whole.sizes);
  region.sizes = part.sizes;
  for (size_t dim = 0; dim < part.sizes.size(); ++dim) {
    region.offset += (part.origin[dim] - whole.origin[dim]) * region.strides[dim];
  }
  return region;
}

// Copies a region of a file's tensor to one of the same sizes in `values`: at once if that is dense, else by rows.
void copy_region(const File& file, int64_t start_byte, const Region& source, const Region& target, float* values) {
  if (target.strides == whole_region(target.sizes).strides) {
    return read_region(file, start_byte, DType::f32, source, values + target.offset);
  }
  const auto rest_of = [](const Region& region, int64_t index) {
    return Region{region.offset + index * region.strides[0],
                  {region.sizes.begin() + 1, region.sizes.end()},
                  {region.strides.begin() + 1, region.strides.end()}};
  };
  for (int64_t index = 0; index < target.sizes[0]; ++index) {
    copy_region(file, start_byte, rest_of(source, index), rest_of(target, index), values);
  }
}

}  // namespace

bool overlap(const StatePiece& one, const StatePiece& other) {
  return one.state == other.state && one.sizes.size() == other.sizes.size() &&
         std::ranges::count(intersect(one, other).sizes, 0) == 0;
}

bool is_shard_file(const SavedFile& file) { return file.name.starts_with(kShardPrefix); }

ShardWriter::ShardWriter(const Path& checkpoint, int rank, std::span<const StatePiece> pieces)
    : file_(checkpoint / fmt::format("{}{:05}.safetensors", kShardPrefix, rank), File::Mode::create) {
  std::vector<TensorToSave> tensors;
  for (const StatePiece& piece : pieces) tensors.push_back({name_of(piece), DType::f32, piece.sizes});
  const ShardLayout layout = lay_out_weights(tensors, std::numeric_limits<int64_t>::max() / 2).shards.front();
  size_bytes_ = layout.size_bytes;
  append_bytes(layout.header);
}

void ShardWriter::append(std::span<const float> values) {
  append_bytes({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

void ShardWriter::append_bytes(std::string_view bytes) {
  checksum_.add(bytes);
  file_.write_at(written_bytes_, bytes.data(), std::ssize(bytes));
  written_bytes_ += std::ssize(bytes);
}

SavedFile ShardWriter::finish() const {
  ensure(written_bytes_ == size_bytes_, "{} of a shard's {} bytes were written", written_bytes_, size_bytes_);
  file_.sync();
  return {file_.path().filename(), size_bytes_, checksum_.value()};
}

ShardReader::ShardReader(Path checkpoint, const Manifest& manifest,
                         const std::function<bool(const StatePiece&)>& is_wanted)
    : checkpoint_(std::move(checkpoint)) {
  for (const SavedFile& saved : manifest.files) {
    if (!is_shard_file(saved)) continue;
    const File file(checkpoint_ / saved.name, File::Mode::read);
    for (const StoredTensor& tensor : read_safetensors_header(file)) {
      const StatePiece piece = piece_of(tensor, file.path());
      if (is_wanted(piece)) places_[piece.state].push_back({piece, saved.name, tensor.start_byte});
    }
  }
}

void ShardReader::read(const StatePiece& piece, std::span<float> values) const {
  int64_t found = 0;
  if (const auto places = places_.find(piece.state); places != places_.end()) {
    for (const Place& place : places->second) {
      if (!overlap(piece, place.piece)) continue;
      const StatePiece part = intersect(piece, place.piece);
      const Region source = region_within(part, place.piece);
      // Opened for each read, since a checkpoint may have more files than a process may hold open.
      const File file(checkpoint_ / place.file, File::Mode::read);
      copy_region(file, place.start_byte, source, region_within(part, piece), values.data());
      found += element_count(source);
    }
  }
  if (found == std::ssize(values)) return;
  throw DamagedCheckpoint(
      fmt::format("{} holds {} of the {} elements of {}", checkpoint_.string(), found, values.size(), name_of(piece)));
}

}  // namespace redco
