#include "core/store/four_bits.h"

#include <cstring>

#include "core/base/error.h"
#include "core/base/json.h"

namespace redco {
namespace {

constexpr int64_t kMostStateBytes = 64 * kKiB;
constexpr int64_t kLargestSize = int64_t{1} << 30;

template <typename T>
std::vector<T> read_run(const ReadPiece& read, FourBitTensor::Piece piece, int64_t first, int64_t count) {
  std::vector<T> values(count);
  read(piece, first * static_cast<int64_t>(sizeof(T)), std::as_writable_bytes(std::span(values)));
  return values;
}

}  // namespace

std::optional<FourBitTensor> as_four_bits(const StoredTensor& tensor, const TensorsByName& all, const Path& folder,
                                          const ReadWhole& read_whole) {
  const std::string prefix = tensor.name + ".quant_state.bitsandbytes__";
  const auto state = all.lower_bound(prefix);
  const bool has_state = state != all.end() && state->first.starts_with(prefix);
  if (!has_state && !all.contains(tensor.name + ".quant_map")) return std::nullopt;
  const auto require = [&](bool holds) {
    if (!holds)
      fail_input("{}: '{}' is not as bitsandbytes saves a matrix in four bits. Download or copy the model again.",
                 folder.string(), tensor.name);
  };
  require(has_state);
  FourBitTensor stored{
      .whole = {.name = tensor.name}, .pieces = {tensor.name}, .is_nf4 = state->first.ends_with("nf4")};
  const auto add_piece = [&](const char* suffix, const char* dtype, int64_t bytes) {
    const auto piece = all.find(stored.pieces.emplace_back(tensor.name + suffix));
    require(piece != all.end() && piece->second.format_dtype == dtype && piece->second.size_bytes == bytes);
    return piece->second;
  };
  const auto read_levels = [&](const char* suffix, int64_t count) {
    std::vector<float> levels(count);
    std::memcpy(levels.data(), read_whole(add_piece(suffix, "F32", 4 * count)).data(), 4 * count);
    return levels;
  };

  require(state->second.size_bytes <= kMostStateBytes);
  try {
    const auto json = parse_ordered_json(read_whole(state->second));
    stored.whole.shape = json.at("shape").get<std::vector<int64_t>>();
    const std::string dtype = json.at("dtype");
    stored.whole.dtype = dtype == "float32" ? DType::f32 : dtype == "float16" ? DType::f16 : DType::bf16;
    stored.block = json.at("blocksize");
    stored.group = json.value("nested_blocksize", int64_t{0});
    stored.offset = json.value("nested_offset", 0.0F);
  } catch (const nlohmann::json::exception&) {
    require(false);
  }
  const auto is_size = [](int64_t size) { return size > 0 && size <= kLargestSize; };
  const std::vector<int64_t>& shape = stored.whole.shape;
  require(shape.size() == 2 && std::ranges::all_of(shape, is_size) && is_size(stored.block) &&
          (stored.group == 0 || is_size(stored.group)));
  const int64_t elements = shape[0] * shape[1];
  require(tensor.size_bytes >= ceil_div(elements, 2));
  stored.whole.size_bytes = elements * element_bytes(stored.whole.dtype.value_or(DType::f32));
  stored.whole.format_dtype = stored.is_nf4 ? "NF4" : "FP4";

  const int64_t blocks = ceil_div(elements, stored.block);
  add_piece(".absmax", stored.group > 0 ? "U8" : "F32", stored.group > 0 ? blocks : 4 * blocks);
  if (stored.group > 0) {
    add_piece(".nested_absmax", "F32", 4 * ceil_div(blocks, stored.group));
    stored.scale_levels = read_levels(".nested_quant_map", 256);
  }
  stored.levels = read_levels(".quant_map", 16);
  stored.pieces.push_back(state->first);
  return stored;
}

Nf4Scales read_scales(const FourBitTensor& tensor, const ReadPiece& read, int64_t first, int64_t count) {
  if (tensor.group == 0) return {read_run<float>(read, FourBitTensor::scales, first, count)};
  const int64_t first_group = first / tensor.group;
  Nf4Scales scales{.codes = read_run<uint8_t>(read, FourBitTensor::scales, first, count),
                   .of_groups = read_run<float>(read, FourBitTensor::group_scales, first_group,
                                                (first + count - 1) / tensor.group - first_group + 1),
                   .offset = tensor.offset};
  for (int64_t block = 0; block < count; ++block) {
    scales.of_blocks.push_back(tensor.scale_levels[scales.codes[block]] *
                                   scales.of_groups[(first + block) / tensor.group - first_group] +
                               tensor.offset);
  }
  return scales;
}

void read_four_bits(const FourBitTensor& tensor, const ReadPiece& read, int64_t row, const Region& region,
                    std::span<float> target) {
  const int64_t first = row * tensor.whole.shape[1];
  const int64_t last = first + tensor.whole.shape[1] - 1;
  const std::vector<uint8_t> pairs = read_run<uint8_t>(read, FourBitTensor::codes, first / 2, last / 2 - first / 2 + 1);
  const int64_t first_block = first / tensor.block;
  const Nf4Scales scales = read_scales(tensor, read, first_block, last / tensor.block - first_block + 1);
  for_each_element(region, [&](int64_t place, int64_t column) {
    const int64_t element = first + column;
    const int code = (pairs[element / 2 - first / 2] >> (element % 2 == 0 ? 4 : 0)) & 15;
    target[place] = tensor.levels[code] * scales.of_blocks[element / tensor.block - first_block];
  });
}

}  // namespace redco
