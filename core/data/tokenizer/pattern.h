// A regular expression over UTF-8, run by Oniguruma as in `tokenizers`: other engines split some text differently.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

struct re_pattern_buffer;

namespace redco {

class Component;

// Any number of threads may search with one Pattern.
class Pattern {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  // One of our own expressions.
  explicit Pattern(std::string_view expression);
  // {"Regex": ...} or {"String": ...}.
  explicit Pattern(const Component& component);

  // The first match that begins at `from` or later. `text` is valid UTF-8.
  std::optional<Match> find(std::string_view text, size_t from = 0) const;

 private:
  std::shared_ptr<re_pattern_buffer> compiled_;
};

}  // namespace redco
