// Which files and rows of a data set the `datasets` package would give, for a configuration and a split.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/box.h"

namespace redco {

struct NamedSplit {
  std::string name;
  std::vector<std::string> files;
};

// `files` are all of the repository's, and `card` is its README.md. `where` opens any error.
std::vector<NamedSplit> find_splits(std::span<const std::string> files, std::string_view card,
                                    const std::optional<std::string>& configuration, std::string_view where);

// One term of a text such as "train[:10%]+test[-5:]".
struct SplitSlice {
  std::string split;
  std::optional<int64_t> from, to;
  bool is_percent = false;
  bool drops_remainder = false;  // so that every percent has as many rows

  bool is_whole() const { return !from && !to; }
  bool needs_row_count() const { return is_percent || from.value_or(0) < 0 || to.value_or(0) < 0; }
  Range rows_among(int64_t count) const;
};

// "all" stands for each of the splits in turn.
std::vector<SplitSlice> parse_slices(std::string_view text, std::span<const NamedSplit> splits, std::string_view where);

}  // namespace redco
