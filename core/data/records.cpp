#include "core/data/records.h"

#include "core/data/json.h"
#include "core/data/unicode.h"

namespace redco {

void fail_at(const Place& place, std::string_view problem) {
  fail_input("{}:{}: {}", place.path->string(), place.line, problem);
}

void fail_kind(const Datum::Member& column, const Place& place, std::string_view expected) {
  fail_at(place, fmt::format("'{}' must be {}, and is {}", column.name, expected, kind_of(column.datum)));
}

Datum::List list_in(const Datum::Member& column, const Place& place, std::string_view expected) {
  if (const auto* list = column.datum.as<Datum::List>()) return *list;
  const auto* text = column.datum.as<std::string>();
  if (text == nullptr || !strip_white_space(*text).starts_with('[')) fail_kind(column, place, expected);
  try {
    return std::get<Datum::List>(parse_json(strip_white_space(*text), *place.path, place.line).value);
  } catch (const Error& error) {
    fail_input("{}; that is within '{}', which must hold a list as JSON (from Python, write it with json.dumps)",
               error.what(), column.name);
  }
}

std::string text_in(const Datum::Member& column, const Place& place) {
  if (const auto* text = column.datum.as<std::string>()) return *text;
  if (const auto* whole = column.datum.as<int64_t>()) return std::to_string(*whole);
  if (column.datum.as<Datum::List>() == nullptr && column.datum.as<Datum::Map>() == nullptr) {
    fail_kind(column, place, "text in double quotes");
  }
  fail_at(place, fmt::format("'{}' must be text, and is {}; if the table was saved column by column, save it as "
                             "records (in pandas, orient='records')",
                             column.name, kind_of(column.datum)));
}

void read_more_of_record(TextFile& file, std::string_view hint) {
  check_record_size({&file.path(), file.line()}, file.window().size(), hint);
  file.read_more();
}

void check_record_size(const Place& place, size_t bytes, std::string_view hint) {
  if (bytes <= kLargestRecordBytes) return;
  fail_at(place, fmt::format("this record is longer than {}; {}", format_bytes(kLargestRecordBytes), hint));
}

}  // namespace redco
