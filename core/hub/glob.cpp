#include "core/hub/glob.h"

#include <fnmatch.h>

#include <algorithm>

namespace redco {

std::vector<std::string> parts_of(const Path& path) {
  std::vector<std::string> parts(path.begin(), path.end());
  std::erase(parts, "");
  return parts;
}

// `reached` says, for each count of the name's parts, whether the pattern so far matches just those.
GlobMatch match_glob(std::span<const std::string> pattern, std::span<const std::string> name) {
  std::vector<bool> reached(name.size() + 1);
  reached[0] = true;
  for (const std::string& part : pattern) {
    std::vector<bool> next(reached.size());
    for (size_t count = 0; count < name.size(); ++count) {
      if (part == "**") {
        next[count] = next[count] || reached[count];
        next[count + 1] = next[count];
      } else {
        next[count + 1] =
            reached[count] && (part == name[count] || ::fnmatch(part.c_str(), name[count].c_str(), FNM_PERIOD) == 0);
      }
    }
    reached = std::move(next);
  }
  if (reached.back()) return GlobMatch::by_name;
  return std::count(reached.begin(), reached.end(), true) > 0 ? GlobMatch::in_folder : GlobMatch::none;
}

}  // namespace redco
