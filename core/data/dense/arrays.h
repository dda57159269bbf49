// Files of named arrays: safetensors, and NumPy's .npz.
#pragma once

#include "core/store/state_dict.h"

namespace redco {

inline bool is_array_file(const Path& path) { return path.extension() == ".safetensors" || path.extension() == ".npz"; }

// An array of a type that is no number, such as text, is there with a null type.
Arrays map_arrays(const Path& file);

}  // namespace redco
