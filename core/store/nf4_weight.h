// A tensor of a model's files as NF4 holds it. It is quantized a piece at a time, so that it is never in memory whole.
#pragma once

#include "core/store/weight_files.h"

namespace redco {

class Nf4Weight {
 public:
  // This reads all of the tensor once, for its scales, unless the files have those. Both outlive this.
  Nf4Weight(const WeightFiles& files, const StoredTensor& tensor, const Nf4State& form);

  // As WeightFiles::read, but with the values that the codes stand for.
  void read(const Region& region, std::span<float> values) const;

  // A box of one of the states that hold it. `shape` is that state's.
  void read_state(const StoredAs& stored, const Nf4State& state, const Shape& shape, const Box& box,
                  std::span<std::byte> bytes) const;

 private:
  int64_t block_of(int64_t element) const;
  void read_codes(const StoredAs& stored, const Shape& weight, const Box& box, std::span<std::byte> bytes) const;

  const WeightFiles& files_;
  const StoredTensor& tensor_;
  bool is_transposed_;
  Nf4Scales scales_;
  std::vector<float> magnitudes_;  // of the blocks. The codes are relative to these, and not to their rounded scales
};

}  // namespace redco
