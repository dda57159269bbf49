// Small operations on text, and the wording of messages.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace redco {

// A short name for npos.
constexpr size_t kNowhere = std::string_view::npos;

// Changes only ASCII letters, whatever the locale.
std::string to_lower(std::string_view text);

// Without ASCII white space at either end.
std::string_view trimmed(std::string_view text);

// The candidate that `word` most likely is a misspelling of, if any is near.
std::optional<std::string> nearest_word(std::string_view word, std::span<const std::string> candidates);

std::string join(std::span<const std::string> parts, std::string_view separator);

// Appends `text`, unless the list has it already or is full.
void add_once(const std::string& text, std::vector<std::string>& list, size_t most = 64);

// "1 row", "1,200 rows".
std::string counted(int64_t count, std::string_view noun);

}  // namespace redco
