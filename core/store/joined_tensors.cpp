#include "core/store/joined_tensors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/base/error.h"

namespace redco {
namespace {

constexpr int64_t kMxfp4Block = 32;
constexpr int64_t kUsualFp8Block = 128;

StoredTensor widened(std::string name, std::vector<int64_t> shape) {
  const int64_t bytes = element_count(whole_box(shape)) * element_bytes(DType::bf16);
  return {.name = std::move(name),
          .dtype = DType::bf16,
          .format_dtype = "BF16",
          .shape = std::move(shape),
          .size_bytes = bytes};
}

// Of one of the elements' dimensions, or 0 if so many scales suit no block.
int64_t fp8_block(int64_t size, int64_t scales) {
  if (scales == ceil_div(size, kUsualFp8Block)) return kUsualFp8Block;
  return scales > 0 && size % scales == 0 ? size / scales : 0;
}

// A scale for each block of the last dimensions, or one for all.
bool suits_as_scales(const StoredTensor& elements, const StoredTensor& scales) {
  if (!scales.dtype || elements.size_bytes == 0 || elements.shape.empty()) return false;
  if (element_count(whole_box(scales.shape)) == 1) return true;
  return std::ranges::equal(elements.shape, scales.shape,
                            [](int64_t size, int64_t count) { return fp8_block(size, count) > 0; });
}

std::optional<JoinedTensor> as_quantized(const StoredTensor& tensor, const TensorsByName& all, const Path& folder) {
  const auto require = [&](bool holds, const std::string& scales) {
    if (!holds)
      fail_input("{}: '{}' does not have the shape of the scales of '{}'. Download or copy the model again.",
                 folder.string(), scales, tensor.name);
  };
  if (const auto scales = all.find(tensor.name + "_scale_inv");
      scales != all.end() && tensor.format_dtype == "F8_E4M3") {
    require(suits_as_scales(tensor, scales->second), scales->first);
    return JoinedTensor{JoinedTensor::Kind::fp8, widened(tensor.name, tensor.shape), {tensor.name, scales->first}};
  }
  constexpr std::string_view kBlocks = "_blocks";
  if (!tensor.name.ends_with(kBlocks) || tensor.format_dtype != "U8") return std::nullopt;
  const std::string name = tensor.name.substr(0, tensor.name.size() - kBlocks.size());
  const auto scales = all.find(name + "_scales");
  if (scales == all.end() || all.contains(name)) return std::nullopt;
  const std::vector<int64_t>& shape = scales->second.shape;
  require(shape.size() == 3 && scales->second.format_dtype == "U8" && tensor.size_bytes > 0 &&
              tensor.shape == std::vector{shape[0], shape[1], shape[2], kMxfp4Block / 2},
          scales->first);
  return JoinedTensor{JoinedTensor::Kind::mxfp4,
                      widened(name, {shape[0], shape[2] * kMxfp4Block, shape[1]}),
                      {tensor.name, scales->first}};
}

// The names of one expert's pieces.
std::vector<std::string> pieces_of_expert(std::string name, int64_t expert) {
  name.replace(name.find('*'), 1, std::to_string(expert));
  const size_t open = name.find('{');
  const size_t comma = name.find(',', open);
  const size_t close = name.find('}', comma);
  if (close == std::string::npos) return {name};
  const auto with = [&](size_t before, size_t end) {
    return name.substr(0, open) + name.substr(before + 1, end - before - 1) + name.substr(close + 1);
  };
  return {with(open, comma), with(comma, close)};
}

// As many experts as follow each other from 0 on, alike in shape. Any others stay apart.
std::optional<JoinedTensor> as_experts(const StoredTensor& first, const TensorsByName& all) {
  constexpr std::string_view kFirst = ".experts.0.";
  constexpr auto kEndings =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"gate_proj.weight", "{gate_proj,up_proj}.weight"},
                                                                    {"down_proj.weight", "down_proj.weight"},
                                                                    {"w1.weight", "{w1,w3}.weight"},
                                                                    {"w2.weight", "w2.weight"}});
  const size_t at = first.name.rfind(kFirst);
  if (at == std::string::npos || first.shape.size() != 2 || !first.dtype || first.size_bytes == 0 ||
      first.name.find_first_of("*{") != std::string::npos)
    return std::nullopt;
  const auto* ending = std::ranges::find(kEndings, std::string_view(first.name).substr(at + kFirst.size()),
                                         [](const auto& each) { return each.first; });
  if (ending == kEndings.end()) return std::nullopt;
  JoinedTensor joined{.whole = first};
  joined.whole.name = fmt::format("{}.experts.*.{}", first.name.substr(0, at), ending->second);
  const auto is_alike = [&](const std::string& name) {
    const auto piece = all.find(name);
    return piece != all.end() && piece->second.shape == first.shape && piece->second.dtype == first.dtype;
  };
  int64_t experts = 0;
  for (;; ++experts) {
    const std::vector<std::string> pieces = pieces_of_expert(joined.whole.name, experts);
    if (!std::ranges::all_of(pieces, is_alike)) break;
    joined.pieces.insert(joined.pieces.end(), pieces.begin(), pieces.end());
  }
  if (experts == 0) return std::nullopt;
  joined.whole.shape = {experts, first.shape[0] * std::ssize(joined.pieces) / experts, first.shape[1]};
  joined.whole.size_bytes = first.size_bytes * std::ssize(joined.pieces);
  return joined;
}

void cut_into_periods(const Region& region, int64_t period, int64_t first,
                      const std::function<void(int64_t index, const Region& part, int64_t first)>& visit) {
  int64_t last = region.offset;
  for (size_t dim = 0; dim < region.sizes.size(); ++dim) last += (region.sizes[dim] - 1) * region.strides[dim];
  if (last / period == region.offset / period)
    return visit(last / period, {region.offset % period, region.sizes, region.strides}, first);
  // The outermost dimension is cut after the last index that still lies in the first run, or else after its first.
  const size_t dim = std::ranges::find_if(region.sizes, [](int64_t size) { return size > 1; }) - region.sizes.begin();
  const int64_t stride = region.strides[dim];
  const int64_t inner_span = last - region.offset - (region.sizes[dim] - 1) * stride;
  const int64_t inner_count = element_count(region) / region.sizes[dim];
  Region part = region;
  for (int64_t done = 0; done < region.sizes[dim]; done += part.sizes[dim]) {
    part.offset = region.offset + done * stride;
    const int64_t room = period - 1 - part.offset % period - inner_span;
    part.sizes[dim] = std::clamp<int64_t>(room / stride + 1, 1, region.sizes[dim] - done);
    cut_into_periods(part, period, first + done * inner_count, visit);
  }
}

std::vector<uint8_t> read_bytes(const QuantizedSource& source, int64_t first, int64_t count) {
  std::vector<uint8_t> bytes(count);
  source.file.read_at(source.tensor.start_byte + first, bytes.data(), count);
  return bytes;
}

float e4m3_value(unsigned bits) {
  const int exponent = static_cast<int>(bits >> 3 & 15);
  const auto fraction = static_cast<float>(bits & 7);
  const float size = (bits & 127) == 127 ? NAN
                     : exponent == 0     ? std::ldexp(fraction, -9)
                                         : std::ldexp(8 + fraction, exponent - 10);
  return bits >= 128 ? -size : size;
}

}  // namespace

std::vector<JoinedTensor> find_joined_tensors(std::span<const StoredTensor> tensors, const Path& folder,
                                              const ReadWhole& read_whole) {
  TensorsByName all;
  for (const StoredTensor& tensor : tensors) all.emplace(tensor.name, tensor);
  std::vector<JoinedTensor> found;
  for (const StoredTensor& tensor : tensors) {
    if (std::optional<JoinedTensor> joined = as_quantized(tensor, all, folder)) found.push_back(*std::move(joined));
    if (std::optional<FourBitTensor> stored = as_four_bits(tensor, all, folder, read_whole))
      found.push_back(
          {JoinedTensor::Kind::four_bits, stored->whole, stored->pieces, std::make_shared<FourBitTensor>(*stored)});
  }
  for (const JoinedTensor& joined : found) all[joined.whole.name] = joined.whole;
  for (const auto& [name, tensor] : all) {
    if (std::optional<JoinedTensor> joined = as_experts(tensor, all)) found.push_back(*std::move(joined));
  }
  return found;
}

std::vector<TensorToSave> with_experts_apart(std::span<const TensorToSave> tensors) {
  std::vector<TensorToSave> apart;
  for (const TensorToSave& tensor : tensors) {
    const bool is_joined = tensor.shape.size() == 3 && tensor.name.find(".experts.*.") != std::string::npos;
    if (!is_joined) apart.push_back(tensor);
    for (int64_t expert = 0; is_joined && expert < tensor.shape[0]; ++expert) {
      const std::vector<std::string> pieces = pieces_of_expert(tensor.name, expert);
      for (const std::string& piece : pieces)
        apart.push_back({piece, tensor.dtype, {tensor.shape[1] / std::ssize(pieces), tensor.shape[2]}});
    }
  }
  return apart;
}

void for_each_period(const Region& region, int64_t period,
                     const std::function<void(int64_t index, const Region& part, int64_t first)>& visit) {
  if (element_count(region) > 0) cut_into_periods(region, period, 0, visit);
}

void read_fp8(const QuantizedSource& elements, std::span<const int64_t> scale_shape, std::span<const float> scales,
              const Region& region, std::span<float> target) {
  std::array<float, 256> values{};
  for (unsigned bits = 0; bits < values.size(); ++bits) values[bits] = e4m3_value(bits);
  const std::vector<int64_t>& shape = elements.tensor.shape;
  const int64_t width = shape.back();
  const int64_t block = scales.size() == 1 ? width : fp8_block(width, scale_shape.back());
  for_each_period(region, width, [&](int64_t row, const Region& part, int64_t first) {
    int64_t row_scales = 0;
    int64_t below = scales.size() == 1 ? 0 : scale_shape.back();
    for (int64_t dim = std::ssize(shape) - 2, rest = row; dim >= 0 && below > 0;
         below *= scale_shape[dim], rest /= shape[dim--])
      row_scales += rest % shape[dim] / fp8_block(shape[dim], scale_shape[dim]) * below;
    const std::vector<uint8_t> bytes = read_bytes(elements, row * width, width);
    for_each_element(part, [&](int64_t place, int64_t column) {
      target[first + place] = to_float(to_bfloat16(values[bytes[column]] * scales[row_scales + column / block]));
    });
  });
}

void read_mxfp4(const QuantizedSource& elements, const QuantizedSource& exponents, const Region& region,
                std::span<float> target) {
  constexpr std::array kSizes{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  const int64_t outs = exponents.tensor.shape[1];
  const int64_t ins = exponents.tensor.shape[2] * kMxfp4Block;
  // A few rows of a matrix lie all over its transpose, so each part reads one whole.
  for_each_period(region, ins * outs, [&](int64_t matrix, const Region& part, int64_t first) {
    const std::vector<uint8_t> pairs = read_bytes(elements, matrix * ins * outs / 2, ins * outs / 2);
    const std::vector<uint8_t> powers =
        read_bytes(exponents, matrix * ins * outs / kMxfp4Block, ins * outs / kMxfp4Block);
    for_each_element(part, [&](int64_t place, int64_t element) {
      const int64_t at = element % outs * ins + element / outs;
      const unsigned bits = pairs[at / 2] >> (at % 2 * 4);
      const float size = std::ldexp(kSizes[bits & 7], powers[at / kMxfp4Block] - 127);
      target[first + place] = (bits & 8) != 0 ? -size : size;
    });
  });
}

}  // namespace redco
