#include "core/store/nf4_weight.h"

#include <cmath>
#include <cstring>

namespace redco {
namespace {

constexpr int64_t kQuantizedAtOnce = 128 * kKiB;

}  // namespace

Nf4Weight::Nf4Weight(const WeightFiles& files, const StoredTensor& tensor, const Nf4State& form)
    : files_(files), tensor_(tensor), is_transposed_(form.is_transposed) {
  if (std::optional<Nf4Scales> saved = files.nf4_scales(tensor.name);
      saved && saved->codes.empty() != form.has_byte_scales) {
    scales_ = *std::move(saved);
    magnitudes_ = scales_.of_blocks;
    return;
  }
  magnitudes_.resize(ceil_div(element_count(whole_box(tensor.shape)), kNf4Block));
  files.read_in_pieces(tensor, kQuantizedAtOnce, [&](const Region& region, std::span<float> values) {
    for_each_element(region, [&](int64_t place, int64_t element) {
      float& magnitude = magnitudes_[block_of(element)];
      magnitude = std::max(magnitude, std::abs(values[place]));
    });
  });
  scales_ = form.has_byte_scales ? quantize_scales(magnitudes_) : Nf4Scales{magnitudes_};
}

int64_t Nf4Weight::block_of(int64_t element) const {
  return (is_transposed_ ? element % tensor_.shape[1] * tensor_.shape[0] + element / tensor_.shape[1] : element) /
         kNf4Block;
}

void Nf4Weight::read(const Region& region, std::span<float> values) const {
  files_.read(tensor_.name, region, values);
  for_each_element(region, [&](int64_t place, int64_t element) {
    const int64_t block = block_of(element);
    values[place] = kNf4Levels[nf4_code(values[place], magnitudes_[block])] * scales_.of_blocks[block];
  });
}

void Nf4Weight::read_codes(const StoredAs& stored, const Shape& weight, const Box& box,
                           std::span<std::byte> bytes) const {
  const Dim& packed = steadiest_dim(weight);
  const int dim = find_dim(weight, packed.name);
  std::vector<int64_t> sizes;
  for (const Range& range : box) sizes.push_back(range.size);
  Region among_bytes = whole_region(sizes);
  std::ranges::fill(bytes, std::byte{0});
  for (int half = 0; half < 2; ++half) {
    Box part = box;
    part[dim].begin += half * ceil_div(packed.size, 2);
    among_bytes.sizes[dim] = part[dim].size = std::min(part[dim].size, packed.size - part[dim].begin);
    if (part[dim].size <= 0) return;
    const Region region = region_of(stored, part);
    std::vector<float> values(element_count(region));
    std::vector<uint8_t> codes(values.size());
    files_.read(tensor_.name, region, values);
    for_each_element(region, [&](int64_t place, int64_t element) {
      codes[place] = nf4_code(values[place], magnitudes_[block_of(element)]);
    });
    for_each_element(among_bytes,
                     [&](int64_t place, int64_t at) { bytes[at] |= std::byte{codes[place]} << (4 * half); });
  }
}

void Nf4Weight::read_state(const StoredAs& stored, const Nf4State& state, const Shape& shape, const Box& box,
                           std::span<std::byte> bytes) const {
  if (state.part == Nf4State::Part::codes) {
    return for_each_run(box, kQuantizedAtOnce, [&](const Box& piece) {
      read_codes(stored, state.shape, piece, bytes.subspan(offset_within(piece, box), element_count(piece)));
    });
  }
  const int64_t first_block = state.offset / kNf4Block;
  const auto put = [&](int64_t place, auto value) { std::memcpy(&bytes[place * sizeof value], &value, sizeof value); };
  for_each_element(region_of({.strides = dense_strides(shape)}, box), [&](int64_t place, int64_t index) {
    // The last row of scales may reach past the tensor's end.
    const int64_t block = std::min(first_block + index, std::ssize(magnitudes_) - 1);
    if (state.part == Nf4State::Part::group_scales) {
      put(place, index % 2 == 0 ? scales_.of_groups[first_block / kNf4Group + index / 2] : scales_.offset);
    } else if (state.has_byte_scales) {
      put(place, scales_.codes[block]);
    } else {
      put(place, scales_.of_blocks[block]);
    }
  });
}

}  // namespace redco
