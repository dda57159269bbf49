// A model's parameters in safetensors files. Each rank reads and writes only its own shards.
#pragma once

#include "core/device/world.h"
#include "core/models/model.h"
#include "core/runtime/executor.h"
#include "core/store/weight_files.h"

namespace redco {

// The files of a pretrained model, checked against the parameters that its config calls for.
class SourceWeights {
 public:
  // A tensor that is missing, or of another shape, is bad input.
  SourceWeights(const Path& folder, const Model& model, const std::vector<StateInfo>& states);

  DType dtype() const { return dtype_; }  // of most of the weights

  void load(Executor& executor, const StateShard& shard, const StoredAs& stored) const;

 private:
  WeightFiles files_;
  std::map<std::string, std::string> names_;  // ours to the files'
  DType dtype_ = DType::f32;
};

// All ranks call this together, and must all see the folder.
void save_weights(const Path& folder, DType dtype, const std::vector<StateInfo>& states, Executor& executor,
                  World& world);

}  // namespace redco
