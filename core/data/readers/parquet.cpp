// Parquet files, through the module that has Arrow.
#include <dlfcn.h>

#include <memory>

#include "core/base/encoding.h"
#include "core/data/readers/parquet_module.h"
#include "core/data/readers/records.h"

namespace redco {
namespace {

void check_parquet(const ParquetFile& file, const Path& path) {
  if (!file.problem.empty())
    fail_input("{}: this cannot be read as Parquet: {}", path.string(), repair_utf8(file.problem));
}

// The module is found by the program's own search path.
std::shared_ptr<ParquetFile> open_parquet(const Path& path) {
  void* module = ::dlopen("libredco_parquet.so", RTLD_NOW | RTLD_NODELETE);
  if (module == nullptr)
    fail_run("{}: the part of redco that reads Parquet did not load: {}. Install redco again.", path.string(),
             ::dlerror());
  const auto open = reinterpret_cast<decltype(&redco_open_parquet)>(::dlsym(module, "redco_open_parquet"));
  std::shared_ptr<ParquetFile> file(open(path.c_str()));
  check_parquet(*file, path);
  return file;
}

}  // namespace

NextRecord read_parquet_records(const Path& path) {
  const auto size_bytes = static_cast<double>(File(path, File::Mode::read).size_bytes());
  return [&path, size_bytes, file = open_parquet(path), number = int64_t{0}]() mutable -> std::optional<DataRecord> {
    ParquetRow row;
    const bool has_row = file->read(row, kLargestRecordBytes);
    check_parquet(*file, path);
    if (!has_row) return std::nullopt;
    const FilePlace place{&path, ++number};
    check_record_size(place, row.bytes, "split it into several");
    const double share = static_cast<double>(number) / static_cast<double>(std::max(file->rows(), number));
    return DataRecord{.columns = std::move(row.columns),
                      .place = place,
                      .size_bytes = row.bytes,
                      .end_offset_bytes = static_cast<int64_t>(share * size_bytes)};
  };
}

int64_t count_parquet_records(const Path& path) { return open_parquet(path)->rows(); }

}  // namespace redco
