// What reading some of the data has shown, beside its tokens.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/text.h"
#include "core/text/tokenizer.h"

namespace redco {

struct Findings {
  std::vector<std::string> used_columns;  // as the files spell them
  std::vector<std::string> seen_columns;
  std::vector<std::string> notes;
  std::optional<int32_t> end_token;
  std::optional<int32_t> end_of_turn_token;
  std::optional<int32_t> unknown_token;  // once the tokenizer has given it for text that it cannot spell
  std::vector<std::string> unknown_characters;
  // These three are known together, once masks are to be drawn.
  std::optional<int32_t> mask_token;
  std::vector<int32_t> special_tokens;
  SpecialFrame text_frame;
  // What a column such as `split` has said. The second is the error for a file that has both.
  bool has_training_record = false;
  std::string about_held_out_record;

  void note(const std::string& text) {
    constexpr size_t kMostNotes = 12;
    add_once(text, notes, kMostNotes);
  }

  void add_unknown_character(const std::string& character) {
    constexpr size_t kMostCharacters = 16;
    add_once(character, unknown_characters, kMostCharacters);
  }

  void add(const Findings& later) {
    for (const std::string& name : later.used_columns) add_once(name, used_columns);
    for (const std::string& name : later.seen_columns) add_once(name, seen_columns);
    for (const std::string& text : later.notes) note(text);
    if (later.end_token) end_token = later.end_token;
    if (later.end_of_turn_token) end_of_turn_token = later.end_of_turn_token;
    if (later.unknown_token) unknown_token = later.unknown_token;
    for (const std::string& character : later.unknown_characters) add_unknown_character(character);
    has_training_record = has_training_record || later.has_training_record;
    if (about_held_out_record.empty()) about_held_out_record = later.about_held_out_record;
    if (!later.mask_token) return;
    mask_token = later.mask_token;
    special_tokens = later.special_tokens;
    text_frame = later.text_frame;
  }
};

}  // namespace redco
