// What the module that reads Parquet gives the program. Arrow is larger than all of redco and starts threads of its
// own, so only a process that opens such a file loads it. The two may have different C++ runtimes, so nothing is
// thrown.
#pragma once

#include "core/text/datum.h"

namespace redco {

struct ParquetRow {
  Datum::Map columns;
  int64_t bytes = 0;  // once they pass the limit, the rest of the row is not read
};

class ParquetFile {
 public:
  virtual ~ParquetFile() = default;

  virtual int64_t rows() const = 0;
  // False at the end, or if there is a problem.
  virtual bool read(ParquetRow& row, int64_t most_bytes) = 0;

  std::string problem;  // also in opening it
};

// The caller owns the result.
extern "C" [[gnu::visibility("default")]] ParquetFile* redco_open_parquet(const char* path);

}  // namespace redco
