// A PyTorch module's state_dict, in a .pt2 archive or a safetensors file.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/base/array.h"

namespace redco {

using Arrays = std::map<std::string, Array>;

Arrays map_safetensors(const Path& file);
void write_safetensors(const Path& file, const Arrays& arrays);

Arrays map_state_dict(const Path& file);

// Makes the weights in `folder` one file that `load_state_dict` takes: with the names and types of `exported`, where
// they have only what training can change, and integers as floats. The rest comes from `source`, bit for bit. With
// `dtype`, the reals among that rest are converted.
void complete_state_dict(const Path& folder, const Path& exported, const Path& source, std::optional<DType> dtype);

}  // namespace redco
