// A matrix as bitsandbytes saves it in NF4 or FP4: its codes under the weight's name, and beside them its scales, its
// levels, and a tensor of bytes with the rest as JSON.
#pragma once

#include <functional>

#include "core/base/nf4.h"
#include "core/store/region.h"
#include "core/store/safetensors.h"

namespace redco {

using TensorsByName = std::map<std::string, StoredTensor, std::less<>>;
using ReadWhole = std::function<std::string(const StoredTensor&)>;

struct FourBitTensor {
  enum Piece : uint8_t { codes, scales, group_scales };

  StoredTensor whole;
  std::vector<std::string> pieces;  // those three first, the last only with double quantization
  bool is_nf4 = false;
  int64_t block = 0;
  int64_t group = 0;  // blocks; 0 without double quantization
  float offset = 0;
  std::vector<float> levels, scale_levels;
};

// Nothing, unless `tensor` is such codes. Pieces that do not suit each other are bad input.
std::optional<FourBitTensor> as_four_bits(const StoredTensor& tensor, const TensorsByName& all, const Path& folder,
                                          const ReadWhole& read_whole);

using ReadPiece = std::function<void(FourBitTensor::Piece piece, int64_t first_byte, std::span<std::byte> bytes)>;

// Of `count` blocks from `first` on.
Nf4Scales read_scales(const FourBitTensor& tensor, const ReadPiece& read, int64_t first, int64_t count);

// The region's offset counts from the start of that row.
void read_four_bits(const FourBitTensor& tensor, const ReadPiece& read, int64_t row, const Region& region,
                    std::span<float> target);

}  // namespace redco
