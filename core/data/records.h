// Reads the records of a table. What comes after knows nothing of the file's format.
#pragma once

#include <optional>

#include "core/data/datum.h"
#include "core/data/text_file.h"

namespace redco {

// A line of a data file. The path outlives it.
struct Place {
  const Path* path = nullptr;
  int64_t line = 0;
};

// Bad input, as `file:line: problem`.
[[noreturn]] void fail_at(const Place& place, std::string_view problem);

struct Record {
  Datum::Map columns;
  Place place;
};

// Nothing at the end of the file. Blank lines are skipped.
std::optional<Record> next_jsonl_record(TextFile& file);

}  // namespace redco
