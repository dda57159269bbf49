// Writes a model's weights, for a run, an export and a merge alike.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "core/store/rounding.h"
#include "core/store/weight_files.h"

namespace redco {

// Part of a tensor, as it will be in the file.
struct WeightPiece {
  std::string tensor;
  Region region;
  std::string bytes;      // row-major over the region's sizes, in the tensor's dtype
  uint64_t checksum = 0;  // taken where the piece was made, so that it also guards the way to the writer
};

// Rounds the values in place. Any rank or thread may do so: the result depends only on the arguments.
WeightPiece round_weights(const std::string& tensor, DType dtype, uint64_t seed, const Region& region,
                          std::span<float> values);

// One process writes all the files. The hosts of a network file system write back whole pages, so two that shared a
// file would undo each other's writes.
class ModelWriter {
 public:
  // `seed` is the one that the pieces are rounded with.
  ModelWriter(const Path& folder, std::span<const TensorToSave> tensors, uint64_t seed);

  // Several threads may call this at once.
  void write(const WeightPiece& piece);

  // Reads the files back from the disk, and fails unless the pieces covered them and are there unchanged.
  void finish() const;

 private:
  WeightFiles files_;
  uint64_t seed_;
  std::atomic<uint64_t> checksum_ = 0;
};

// Takes a piece of a tensor, and may change the values.
using WeightSink = std::function<void(const Region& region, std::span<float> values)>;

// Gives each element of the tensor to the sink once. It is called on several threads.
using WeightSource = std::function<void(const TensorToSave& tensor, const WeightSink& sink)>;

// Tensors that are saved as a model's source has them.
struct CarriedTensors {
  std::vector<TensorToSave> tensors;
  WeightSource source;

  // As a WeightSource, which gives nothing for any other tensor.
  void give(const TensorToSave& tensor, const WeightSink& sink) const;
};

// Runs a ModelWriter over weights that this process can read by itself.
void write_weights(const Path& folder, std::span<const TensorToSave> tensors, uint64_t seed,
                   const WeightSource& source);

inline DType saved_dtype(const StoredAs& stored, DType of_model) { return stored.stays_f32 ? DType::f32 : of_model; }

// A tensor for each that is named, in the order of their first mention.
std::vector<TensorToSave> tensors_to_save(std::span<const StoredAs> parameters, DType dtype);

}  // namespace redco
