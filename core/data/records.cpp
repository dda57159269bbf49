#include "core/data/records.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/data/json.h"

namespace redco {
namespace {

constexpr int64_t kLargestRecordBytes = 64 * kMiB;
constexpr std::string_view kOneObjectEachLine = "a JSONL file has one whole JSON object on each line";

// The line at the start of the window, without its end.
std::optional<std::string_view> peek_line(TextFile& file) {
  for (size_t searched = 0;;) {
    const size_t end = file.window().find('\n', searched);
    if (end != std::string_view::npos) return file.window().substr(0, end);
    searched = file.window().size();
    if (searched > kLargestRecordBytes) {
      fail_at({&file.path(), file.line()},
              fmt::format("this line is longer than {}; {}", format_bytes(kLargestRecordBytes), kOneObjectEachLine));
    }
    if (!file.read_more()) return searched == 0 ? std::nullopt : std::optional(file.window());
  }
}

// Python writes NaN and Infinity, which JSON lacks, and mostly in columns that are not trained on.
std::string with_nulls_for_non_finite(std::string_view line) {
  constexpr std::array<std::string_view, 3> kWords{"NaN", "Infinity", "-Infinity"};
  std::string json;
  for (bool in_string = false; !line.empty();) {
    const auto opens_line = [&](std::string_view word) { return line.starts_with(word); };
    if (const auto* word = std::ranges::find_if(kWords, opens_line); !in_string && word != kWords.end()) {
      json += fmt::format("{:{}}", "null", word->size());
      line.remove_prefix(word->size());
      continue;
    }
    if (line[0] == '"') in_string = !in_string;
    const std::string_view kept = line.substr(0, line[0] == '\\' ? 2 : 1);
    json += kept;
    line.remove_prefix(kept.size());
  }
  return json;
}

Record parse_record(std::string_view line, const Place& place) {
  const bool may_be_python =
      line.find("NaN") != std::string_view::npos || line.find("Infinity") != std::string_view::npos;
  Datum datum;
  try {
    datum = parse_json(may_be_python ? with_nulls_for_non_finite(line) : line, *place.path, place.line);
  } catch (const Error& error) {
    fail_input("{}; {}", error.what(), kOneObjectEachLine);
  }
  auto* columns = std::get_if<Datum::Map>(&datum.value);
  if (columns == nullptr) fail_at(place, fmt::format("this line is {}; {}", kind_of(datum), kOneObjectEachLine));
  return {std::move(*columns), place};
}

}  // namespace

void fail_at(const Place& place, std::string_view problem) {
  fail_input("{}:{}: {}", place.path->string(), place.line, problem);
}

std::optional<Record> next_jsonl_record(TextFile& file) {
  while (const std::optional<std::string_view> line = peek_line(file)) {
    const Place place{&file.path(), file.line()};
    file.consume(line->size() + 1);
    if (line->find_first_not_of(" \t") != std::string_view::npos) return parse_record(*line, place);
  }
  return std::nullopt;
}

}  // namespace redco
