// What the import of a module depends on. All ranks import it with the same.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/base/file.h"

namespace redco {

struct ModuleSettings {
  Path file;
  Path eval_file;                                         // the same module after eval(); may be empty
  std::map<std::string, std::vector<int64_t>> row_sizes;  // of the data's columns, for dynamic axes
  bool masks_have_gaps = false;
  bool is_private = false;

  bool operator==(const ModuleSettings&) const = default;
};

}  // namespace redco
