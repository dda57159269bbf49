// Tensors that a model's files keep in several pieces, or quantized, presented as plain ones.
//
// Experts that are stored singly are one tensor [expert, rows, columns], whose name says where its pieces are:
// "mlp.experts.*.{gate_proj,up_proj}.weight" has, for each number in the place of the *, the rows of the two in turn.
#pragma once

#include <functional>
#include <memory>

#include "core/store/four_bits.h"
#include "core/store/region.h"
#include "core/store/safetensors.h"

namespace redco {

struct JoinedTensor {
  enum class Kind : uint8_t {
    experts,
    fp8,        // E4M3 elements, and a scale for each block of them
    mxfp4,      // E2M1 elements, and an exponent for each 32; the files have each matrix transposed
    four_bits,  // as bitsandbytes saves them
  };

  Kind kind = Kind::experts;
  StoredTensor whole;
  std::vector<std::string> pieces;  // in order; or the elements, and then their scales
  std::shared_ptr<const FourBitTensor> four_bits;
};

// These may rest on each other: the quantized ones come first. `folder` is for errors.
std::vector<JoinedTensor> find_joined_tensors(std::span<const StoredTensor> tensors, const Path& folder,
                                              const ReadWhole& read_whole);

// As the files hold them.
std::vector<TensorToSave> with_experts_apart(std::span<const TensorToSave> tensors);

// Cuts a region where it passes from one run of `period` elements to the next. Each part's floats are contiguous among
// the whole's, from `first` on, and its offset counts from the start of its run.
void for_each_period(const Region& region, int64_t period,
                     const std::function<void(int64_t index, const Region& part, int64_t first)>& visit);

// Elements that are quantized, with the file that holds them.
struct QuantizedSource {
  const File& file;
  const StoredTensor& tensor;
};

// Each value is rounded to bf16, as transformers has it once it has widened the weights.
void read_fp8(const QuantizedSource& elements, std::span<const int64_t> scale_shape, std::span<const float> scales,
              const Region& region, std::span<float> target);
void read_mxfp4(const QuantizedSource& elements, const QuantizedSource& exponents, const Region& region,
                std::span<float> target);

}  // namespace redco
