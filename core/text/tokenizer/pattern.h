// A regular expression over UTF-8, run by Oniguruma as in `tokenizers`: other engines split some text differently.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/encoding.h"

struct re_pattern_buffer;

namespace redco {

class Component;

// The \w of Rust's regex crate, which is not quite Oniguruma's, to go within brackets.
constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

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

  // One of a job's, in the syntax of Python's `re`. `where` opens its errors.
  Pattern(std::string_view expression, std::string_view where);

  // The last match, or its first group if the expression has groups.
  std::optional<std::string_view> find_last(std::string_view text) const;

  // The first match that begins at `from` or later. `text` is valid UTF-8.
  std::optional<Match> find(std::string_view text, size_t from = 0) const;

  // Calls `visit` with each match in turn. An empty one counts, unless it touches the match before it.
  template <typename Visit>
  void for_each_match(std::string_view text, const Visit& visit) const {
    for (size_t from = 0, last_end = std::string_view::npos; from <= text.size();) {
      const std::optional<Match> match = find(text, from);
      if (!match) return;
      if (match->end > match->begin || match->begin != last_end) visit(*match);
      from = last_end = match->end;
      if (match->end == match->begin) from += from < text.size() ? first_character(text.substr(from)).bytes : 1;
    }
  }

  std::string replace_all(std::string_view text, std::string_view replacement) const;

 private:
  std::string literal_;  // empty for an expression
  std::shared_ptr<re_pattern_buffer> compiled_;
};

// An empty `old` matches nothing.
std::string replace_text(std::string_view text, std::string_view old, std::string_view replacement);

}  // namespace redco
