#include "core/data/examples.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace redco {
namespace {

[[noreturn]] void fail_kind(const Datum::Member& column, const Place& place, std::string_view expected) {
  fail_at(place, fmt::format("'{}' must be {}, and is {}", column.name, expected, kind_of(column.datum)));
}

// Data frames write whole numbers as 7.0 in a column that once had a gap.
std::optional<int64_t> whole_number(const Datum& datum) {
  constexpr double kLargestExact = 0x1p53;
  if (const auto* whole = datum.as<int64_t>()) return *whole;
  const auto* real = datum.as<double>();
  if (real == nullptr || std::abs(*real) > kLargestExact || *real != std::trunc(*real)) return std::nullopt;
  return static_cast<int64_t>(*real);
}

std::vector<int64_t> read_numbers(const Datum::Member& column, const Place& place) {
  const auto* list = column.datum.as<Datum::List>();
  if (list == nullptr) fail_kind(column, place, "a list of whole numbers");
  std::vector<int64_t> numbers;
  numbers.reserve(list->size());
  for (const Datum& item : *list) {
    const std::optional<int64_t> number = whole_number(item);
    if (!number) {
      fail_at(place,
              fmt::format("{}[{}] must be a whole number, and is {}", column.name, numbers.size(), kind_of(item)));
    }
    numbers.push_back(*number);
  }
  return numbers;
}

void check_length(const Datum::Member& column, size_t length, const Example& example) {
  if (length == example.input_ids.size()) return;
  fail_at(example.place, fmt::format("'{}' has {} for {}; give one for each token", column.name,
                                     counted(length, "value"), counted(std::ssize(example.input_ids), "input id")));
}

// Rows that were padded beforehand would teach the model their padding.
void remove_padding(const Datum::Member& column, Example& example) {
  const std::vector<int64_t> mask = read_numbers(column, example.place);
  check_length(column, mask.size(), example);
  if (std::ranges::any_of(mask, [](int64_t value) { return value != 0 && value != 1; })) {
    fail_at(example.place, fmt::format("'{}' may hold only 0 and 1", column.name));
  }
  const auto compact = [&](std::vector<int32_t>& ids) {
    size_t kept = 0;
    for (size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] == 1) ids[kept++] = ids[i];
    }
    ids.resize(kept);
  };
  compact(example.input_ids);
  if (example.labels) compact(*example.labels);
}

bool is_given(const Datum::Member* column) { return column != nullptr && !column->datum.is_null(); }

}  // namespace

Example ExampleEncoder::encode(const MatchedRecord& record) {
  switch (record.form) {
    case Form::token_ids: return encode_token_ids(record);
    case Form::text: return encode_text(record);
  }
  fail_internal("unknown form of record");
}

Example ExampleEncoder::encode_token_ids(const MatchedRecord& record) const {
  Example example{.input_ids = read_ids(*record.find("input_ids"), record.place, false),
                  .overlong_default = Overlong::truncate,
                  .place = record.place};
  if (const Datum::Member* labels = record.find("labels"); is_given(labels)) {
    example.labels = read_ids(*labels, record.place, true);
    check_length(*labels, example.labels->size(), example);
  }
  if (const Datum::Member* mask = record.find("attention_mask"); is_given(mask)) remove_padding(*mask, example);
  return example;
}

Example ExampleEncoder::encode_text(const MatchedRecord& record) {
  const Datum::Member& column = *record.find("text");
  const auto* text = column.datum.as<std::string>();
  if (text == nullptr) fail_kind(column, record.place, "text in double quotes");
  Example example{.overlong_default = Overlong::split, .place = record.place};
  tokenizer().encode(*text, example.input_ids);
  open_text(example.input_ids);
  close_text(example.input_ids);
  check_tokenized(example.input_ids, record.place, false);
  return example;
}

void ExampleEncoder::encode_plain_text(TextFile& file, const std::function<bool(std::span<const int32_t>)>& emit) {
  if (!file.read_more() || file.window().empty()) return;
  std::vector<int32_t> ids;
  for (bool is_first = true, is_last = false; !is_last;) {
    is_last = !file.read_more();
    const std::optional<size_t> cut = is_last ? file.window().size() : tokenizer().find_seam(file.window());
    if (!cut) continue;
    tokenizer().encode(file.window().substr(0, *cut), ids);
    if (std::exchange(is_first, false)) open_text(ids);
    if (is_last) close_text(ids);
    check_tokenized(ids, {&file.path(), file.line()}, true);
    file.consume(*cut);
    if (!emit(ids)) return;
    ids.clear();
  }
}

std::optional<int32_t> ExampleEncoder::end_token() const {
  return tokenizer_ ? tokenizer_->end_token() : presumed_end_token(source_);
}

std::vector<int32_t> ExampleEncoder::read_ids(const Datum::Member& column, const Place& place, bool are_labels) const {
  std::vector<int32_t> ids;
  for (const int64_t id : read_numbers(column, place)) {
    if ((id < 0 || id >= vocab_size_) && (!are_labels || id != kIgnoredLabel)) {
      fail_at(place, fmt::format("{}[{}] is {}, outside the model's vocabulary (0 to {}); {}", column.name, ids.size(),
                                 id, vocab_size_ - 1,
                                 are_labels ? "a label that is not trained is -100" : "use the model's own tokenizer"));
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

Tokenizer& ExampleEncoder::tokenizer() { return tokenizer_ ? *tokenizer_ : tokenizer_.emplace(source_); }

// Text that went through a chat template already spells the begin token.
void ExampleEncoder::open_text(std::vector<int32_t>& ids) {
  const std::vector<int32_t>& before = tokenizer().frame().before;
  const bool is_open = std::ranges::mismatch(before, ids).in1 == before.end();
  if (!is_open) ids.insert(ids.begin(), before.begin(), before.end());
}

void ExampleEncoder::close_text(std::vector<int32_t>& ids) {
  const std::optional<int32_t> end = tokenizer().end_token();
  if (!end) {
    fail_input("{}: the tokenizer has no end token; set 'eos_token' in its tokenizer_config.json",
               source_.folder.string());
  }
  const std::vector<int32_t>& after = tokenizer().frame().after;
  ids.insert(ids.end(), after.begin(), after.end());
  if (after.empty() || after.back() != *end) ids.push_back(*end);
}

void ExampleEncoder::check_tokenized(std::span<const int32_t> ids, Place place, bool spans_lines) {
  const auto outside = std::ranges::find_if(ids, [&](int32_t id) { return id < 0 || id >= vocab_size_; });
  if (outside == ids.end()) return;
  if (spans_lines) place.line += std::ranges::count(tokenizer().decode({ids.begin(), outside}), '\n');
  fail_at(place,
          fmt::format("the tokenizer gives id {} here, outside the model's vocabulary (0 to {}); use the model's "
                      "own tokenizer, or a model with a vocab_size of at least {}",
                      *outside, vocab_size_ - 1, std::max(tokenizer().vocab_size(), *outside + 1)));
}

}  // namespace redco
