#include "core/data/records.h"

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

Record parse_record(std::string_view line, const Place& place) {
  Datum datum;
  try {
    datum = parse_json(line, *place.path, place.line);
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
