// Writes a model's folder from a checkpoint or from another model's folder, without the model's code and in little
// memory.
#pragma once

#include "core/store/checkpoint.h"
#include "core/store/model_writer.h"
#include "core/store/run_layout.h"

namespace redco {

// How weights are written. Without `dtype`, a checkpoint's get its model_dtype, and a model's keep their own.
struct WeightFormat {
  std::optional<DType> dtype;
  uint64_t seed = 0;  // for the rounding
};

// Both create `folder`. The first verifies the checkpoint before that.
void export_checkpoint(const Path& checkpoint, const Path& folder, const WeightFormat& format,
                       const CarriedTensors& carried = {});
void export_model(const Path& model, const Path& folder, const WeightFormat& format);

// Whether a model or its tokenizer may have a file or a folder of this name.
bool is_model_file_name(std::string_view name);

}  // namespace redco
