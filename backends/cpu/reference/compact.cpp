// The ops for states that are kept in few bits.
#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/reference/numbers.h"
#include "core/base/nf4.h"
#include "core/base/random.h"
#include "core/base/units.h"

namespace redco::reference {
namespace {

std::vector<int64_t> coordinates_of(const TensorView& view, int64_t index) {
  std::vector<int64_t> at(view.extents.size());
  for (size_t dim = at.size(); dim-- > 0; index /= view.extents[dim].size) at[dim] = index % view.extents[dim].size;
  return at;
}

int64_t offset_in(const TensorView& view, const std::vector<int64_t>& at) {
  int64_t offset = 0;
  for (size_t dim = 0; dim < at.size(); ++dim) offset += at[dim] * view.extents[dim].stride;
  return offset;
}

int64_t global_offset(const TensorView& view, const std::vector<int64_t>& at, const std::vector<int64_t>& strides) {
  int64_t offset = 0;
  for (size_t dim = 0; dim < at.size(); ++dim) offset += (view.extents[dim].origin + at[dim]) * strides[dim];
  return offset;
}

// How a moment is held as bytes.
struct MomentCode {
  double largest, power, least_positive;

  double share(double code) const { return std::copysign(std::pow(std::abs(code) / largest, power), code); }
  int round(double exact, uint32_t bits) const {
    const double low = std::min(std::floor(largest * std::pow(std::abs(exact), 1 / power)), largest - 1);
    const double chance = (std::abs(exact) - share(low)) / (share(low + 1) - share(low));
    const double code = ((bits & 0xffffU) + 0.5) / 65536 < chance ? low + 1 : low;
    return static_cast<int>(exact < 0 ? -code : std::max(code, exact > 0 ? least_positive : 0));
  }
};

}  // namespace

void run(const Dequantize& op, const KernelCall& call) {
  const TensorView& weight = call.outputs[0];
  const TensorView& scales = call.inputs[1];
  const int packed = find_dim(weight.shape(), op.packed);
  const int64_t pairs = call.inputs[0].extents[packed].size;
  const int64_t skipped = scales.extents.size() > 1 ? scales.extents[0].origin * scales.extents[1].size : 0;
  Numbers values(weight.element_count());
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    std::vector<int64_t> at = coordinates_of(weight, index);
    const int64_t block = (op.offset + global_offset(weight, at, op.strides)) / kNf4Block;
    const int64_t place = block - op.offset / kNf4Block - skipped;
    const int64_t half = at[packed] / pairs;
    at[packed] %= pairs;
    const double level = kNf4Levels[(call.inputs[0].as<uint8_t>()[offset_in(call.inputs[0], at)] >> (4 * half)) & 15];
    if (scales.dtype == DType::f32) {
      values[index] = level * scales.as<float>()[place];
    } else {
      const float* group = call.inputs[2].as<float>() + 2 * (block / kNf4Group - op.offset / kNf4Block / kNf4Group);
      values[index] = level * (double{nf4_scale_levels()[scales.as<uint8_t>()[place]]} * group[0] + group[1]);
    }
  }
  write(weight, values);
}

// It is an Update in floats, between widening the states and rounding them.
void run(const CompactUpdate& op, const KernelCall& call) {
  constexpr int kParameter = Update::kScalarCount + 1;
  constexpr std::array kCodes{MomentCode{127, 2, 0}, MomentCode{255, 4, 1}};
  if (std::isnan(read(call.inputs[2])[0])) return;
  const TensorView& parameter = call.inputs[kParameter];
  const int64_t count = parameter.element_count();
  const int dim = find_dim(parameter.shape(), op.dim);
  const uint64_t key = fold(op.key, static_cast<int64_t>(read(call.inputs[1])[0]));
  const auto bits_of = [&](int64_t index) {
    const auto global = static_cast<uint64_t>(global_offset(parameter, coordinates_of(parameter, index), op.strides));
    return random_bits(key, static_cast<uint32_t>(global));
  };
  const auto scale_of = [&](int moment, int64_t index) -> float& {
    const TensorView& scales = call.inputs[kParameter + 3 + moment];
    std::vector<int64_t> at = coordinates_of(parameter, index);
    at[dim] %= scales.extents[dim].size;
    return scales.as<float>()[offset_in(scales, at)];
  };

  KernelCall plain{op.update,
                   {call.inputs.begin(), call.inputs.begin() + Update::kScalarCount + op.update.inputs_per_tensor()}};
  std::vector<std::vector<float>> wide(op.has_byte_moments ? 3 : 1, std::vector<float>(count));
  convert_to_floats(parameter.dtype, parameter.data, wide[0].data(), count);
  for (int moment = 0; moment + 1 < std::ssize(wide); ++moment) {
    const int8_t* codes = call.inputs[kParameter + 1 + moment].as<int8_t>();
    for (int64_t index = 0; index < count; ++index) {
      const int code = moment == 0 ? codes[index] + 0 : static_cast<uint8_t>(codes[index]);
      wide[1 + moment][index] = static_cast<float>(kCodes[moment].share(code) * scale_of(moment, index));
    }
  }
  for (size_t index = 0; index < wide.size(); ++index)
    plain.inputs[kParameter + index] = {reinterpret_cast<std::byte*>(wide[index].data()), DType::f32,
                                        parameter.extents};
  run(op.update, plain);

  for (int64_t index = 0; parameter.dtype == DType::bf16 && index < count; ++index)
    wide[0][index] =
        std::bit_cast<float>((std::bit_cast<uint32_t>(wide[0][index]) + (bits_of(index) & 0xffffU)) & 0xffff0000U);
  convert_from_floats(parameter.dtype, wide[0].data(), parameter.data, count);
  for (int moment = 0; moment + 1 < std::ssize(wide); ++moment) {
    const std::vector<float>& values = wide[1 + moment];
    for (int64_t index = 0; index < count; ++index) scale_of(moment, index) = 0;
    for (int64_t index = 0; index < count; ++index)
      scale_of(moment, index) = std::max(scale_of(moment, index), std::abs(values[index]));
    for (int64_t index = 0; index < count; ++index) {
      const double share = values[index] == 0 ? 0 : values[index] / scale_of(moment, index);
      call.inputs[kParameter + 1 + moment].as<uint8_t>()[index] =
          static_cast<uint8_t>(kCodes[moment].round(share, moment == 0 ? bits_of(index) >> 16 : mix(bits_of(index))));
    }
  }
}

}  // namespace redco::reference
