// The archive that torch.export.save writes: a graph as JSON, and tensors as raw bytes. Its pickles are never read.
#pragma once

#include <map>
#include <string>

#include "core/base/array.h"

namespace redco {

inline bool is_exported_module(const Path& path) { return path.extension() == ".pt2"; }

struct ArchivedTensor {
  Array array;
  bool requires_grad = false;
};

struct Pt2Archive {
  SharedBytes whole;
  SharedBytes graph_json;
  std::map<std::string, ArchivedTensor> state_dict;  // tied tensors have the same bytes
  std::map<std::string, ArchivedTensor> constants;   // with the buffers that are not persistent
};

Pt2Archive open_pt2(const Path& path);

// Whether these are one tensor under two names.
bool are_tied(const Array& one, const Array& other);

}  // namespace redco
