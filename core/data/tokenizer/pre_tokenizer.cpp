// Pre-tokenizers: how text is cut into words.
#include "core/base/encoding.h"
#include "core/data/tokenizer/byte_level.h"
#include "core/data/tokenizer/pattern.h"
#include "core/data/tokenizer/stages.h"

namespace redco {
namespace {

constexpr std::string_view kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of a delimiter.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior load_behavior(const Component& component) {
  const std::string& name = component.text();
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  component.fail_unsupported(name);
}

bool stay_together(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::merged_with_previous: return !left_is_delimiter && right_is_delimiter;
    case Behavior::merged_with_next: return left_is_delimiter && !right_is_delimiter;
    case Behavior::contiguous: return left_is_delimiter == right_is_delimiter;
    default: return false;
  }
}

struct Split {
  Pattern pattern;
  Behavior behavior = Behavior::isolated;
  bool invert = false;  // the delimiters are what lies between the matches

  void operator()(std::string_view text, const EmitWord& emit) const {
    size_t word_begin = 0;
    size_t word_end = 0;
    bool after_delimiter = false;
    const auto end_word = [&] {
      if (word_end > word_begin) emit(text.substr(word_begin, word_end - word_begin));
      word_begin = word_end;
    };
    const auto advance_to = [&](size_t end, bool is_match) {
      const bool is_delimiter = is_match != invert;
      if (!stay_together(behavior, after_delimiter, is_delimiter)) end_word();
      word_end = end;
      if (is_delimiter && behavior == Behavior::removed) word_begin = end;
      after_delimiter = is_delimiter;
    };

    for (size_t from = 0; from < text.size();) {
      const std::optional<Pattern::Match> match = pattern.find(text, from);
      if (!match) break;
      const bool is_empty = match->begin == match->end;
      const bool follows_gap = match->begin > word_end;
      if (follows_gap) advance_to(match->begin, false);
      // An empty match counts, unless it touches the match before it.
      if (!is_empty || follows_gap || from == 0) advance_to(match->end, true);
      from = match->end;
      if (is_empty && from < text.size()) from += first_character(text.substr(from)).bytes;
    }
    if (text.size() > word_end) advance_to(text.size(), false);
    end_word();
  }
};

void keep_whole(std::string_view text, const EmitWord& emit) { emit(text); }

PreTokenizer chain(PreTokenizer first, PreTokenizer second) {
  return [first = std::move(first), second = std::move(second)](std::string_view text, const EmitWord& emit) {
    first(text, [&](std::string_view word) { second(word, emit); });
  };
}

void add_prefix_space(std::string_view text, const EmitWord& emit) {
  emit(text.starts_with(' ') ? std::string(text) : ' ' + std::string(text));
}

PreTokenizer load_byte_level(const Component& component) {
  PreTokenizer steps = [](std::string_view text, const EmitWord& emit) { emit(spell_bytes(text)); };
  if (component["use_regex"].flag(true)) steps = chain(Split{Pattern(kGpt2Words)}, steps);
  if (component["add_prefix_space"].flag(true)) steps = chain(add_prefix_space, steps);
  return steps;
}

Split load_split(const Component& component) {
  return {Pattern(component["pattern"]), load_behavior(component["behavior"]), component["invert"].flag(false)};
}

Split load_digits(const Component& component) {
  return {Pattern(R"(\p{N})"), component["individual_digits"].flag(false) ? Behavior::isolated : Behavior::contiguous};
}

PreTokenizer load_sequence(const Component& component) {
  constexpr size_t kMostSteps = 64;  // each is a level of the call stack
  const std::vector<Component> items = component["pretokenizers"].items();
  if (items.size() > kMostSteps) component.fail("this sequence has too many steps");
  PreTokenizer steps = keep_whole;
  for (const Component& step : items) steps = chain(std::move(steps), load_pre_tokenizer(step));
  return steps;
}

}  // namespace

PreTokenizer load_pre_tokenizer(const Component& component) {
  if (component.is_null()) return keep_whole;
  const std::string& type = component.type();
  if (type == "ByteLevel") return load_byte_level(component);
  if (type == "Digits") return load_digits(component);
  if (type == "Sequence") return load_sequence(component);
  if (type == "Split") return load_split(component);
  component.fail_unsupported(type);
}

}  // namespace redco
