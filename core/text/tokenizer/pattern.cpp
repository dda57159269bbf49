#include "core/text/tokenizer/pattern.h"

#include <oniguruma.h>

#include <array>
#include <mutex>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/text/tokenizer/component.h"

namespace redco {
namespace {

const OnigUChar* bytes_of(std::string_view text) { return reinterpret_cast<const OnigUChar*>(text.data()); }

std::string message_of(int code, OnigErrorInfo* details) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  const int bytes = onig_error_code_to_str(message.data(), code, details);
  return {message.begin(), message.begin() + bytes};
}

// Null, with `problem` set, when the expression is wrong.
std::shared_ptr<regex_t> compile(std::string_view expression, OnigSyntaxType* syntax, std::string& problem) {
  static std::mutex library_mutex;  // compiling fills global tables
  const std::scoped_lock lock(library_mutex);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  regex_t* compiled = nullptr;
  OnigErrorInfo details{};
  const int code = onig_new(&compiled, bytes_of(expression), bytes_of(expression) + expression.size(), ONIG_OPTION_NONE,
                            encoding, syntax, &details);
  if (code == ONIG_NORMAL) return {compiled, onig_free};
  problem = message_of(code, &details);
  return nullptr;
}

// Replacements in a row could otherwise multiply a text until the memory is full.
void check_growth(const std::string& text) {
  constexpr int64_t kLargestTextBytes = 256 * kMiB;
  if (std::ssize(text) > kLargestTextBytes)
    fail_input("the tokenizer makes a text of over {}", format_bytes(kLargestTextBytes));
}

}  // namespace

Pattern::Pattern(std::string_view expression) {
  std::string problem;
  compiled_ = compile(expression, ONIG_SYNTAX_DEFAULT, problem);
  ensure(compiled_ != nullptr, "pattern {}: {}", expression, problem);
}

Pattern::Pattern(const Component& component) {
  const Component literal = component["String"];
  std::string problem;
  compiled_ = literal.is_null() ? compile(component["Regex"].text(), ONIG_SYNTAX_DEFAULT, problem)
                                : compile(literal.text(), ONIG_SYNTAX_ASIS, problem);
  if (compiled_ == nullptr) component.fail("this is not a valid pattern: " + problem);
  if (!literal.is_null()) literal_ = literal.text();
}

Pattern::Pattern(std::string_view expression, std::string_view where) {
  std::string problem;
  compiled_ = compile(expression, ONIG_SYNTAX_PYTHON, problem);
  if (compiled_ == nullptr) fail_input("{}'{}' is no regular expression: {}", where, expression, problem);
}

std::optional<std::string_view> Pattern::find_last(std::string_view text) const {
  const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region(onig_region_new(),
                                                                  [](OnigRegion* held) { onig_region_free(held, 1); });
  const OnigUChar* begin = bytes_of(text);
  const OnigUChar* end = begin + text.size();
  std::optional<std::string_view> last;
  for (size_t from = 0; from < text.size() || from == 0;) {
    const int result = onig_search(compiled_.get(), begin, end, begin + from, end, region.get(), ONIG_OPTION_NONE);
    if (result == ONIG_MISMATCH) break;
    if (OnigErrorInfo details{}; result < 0)
      fail_input("a pattern cannot search this text: {}", message_of(result, &details));
    const int group = region->num_regs > 1 && region->beg[1] >= 0 ? 1 : 0;
    const bool is_empty = region->end[0] == result;
    if (!is_empty || !last) last = text.substr(region->beg[group], region->end[group] - region->beg[group]);
    from = region->end[0];
    if (is_empty) from += from < text.size() ? first_character(text.substr(from)).bytes : 1;
  }
  return last;
}

std::optional<Pattern::Match> Pattern::find(std::string_view text, size_t from) const {
  const OnigUChar* begin = bytes_of(text);
  const OnigUChar* end = begin + text.size();
  const auto match_at = [&](size_t offset) {
    return onig_match(compiled_.get(), begin, end, begin + offset, nullptr, ONIG_OPTION_NONE);
  };
  // A tokenizer's pattern nearly always matches where the last match ended, and trying is cheaper than searching.
  int result = match_at(from);
  if (result == ONIG_MISMATCH) {
    result = onig_search(compiled_.get(), begin, end, begin + from, end, nullptr, ONIG_OPTION_NONE);
    if (result == ONIG_MISMATCH) return std::nullopt;
    if (result >= 0) {
      from = result;
      result = match_at(from);
    }
  }
  if (result < 0) {
    OnigErrorInfo details{};
    fail_input("the tokenizer's pattern cannot split this text: {}", message_of(result, &details));
  }
  // A pattern can name single bytes.
  const size_t match_end = from + result;
  if (match_end < text.size() && continues_character(text[match_end]))
    fail_input("the tokenizer's pattern cuts a character");
  return Match{from, match_end};
}

std::string Pattern::replace_all(std::string_view text, std::string_view replacement) const {
  if (text.empty() || !literal_.empty()) return replace_text(text, literal_, replacement);
  std::string replaced;
  size_t done = 0;
  for_each_match(text, [&](const Match& match) {
    check_growth(replaced.append(text.substr(done, match.begin - done)).append(replacement));
    done = match.end;
  });
  return replaced.append(text.substr(done));
}

std::string replace_text(std::string_view text, std::string_view old, std::string_view replacement) {
  std::string replaced;
  for (size_t found = 0; !old.empty() && (found = text.find(old)) != std::string_view::npos;) {
    check_growth(replaced.append(text.substr(0, found)).append(replacement));
    text.remove_prefix(found + old.size());
  }
  return replaced.append(text);
}

}  // namespace redco
