#include "core/data/readers/parquet_module.h"

#include <arrow/array.h>
#include <arrow/datum.h>  // left undefined, its Datum looks to clang-tidy like a slip for ours
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <stdexcept>

namespace redco {
namespace {

constexpr int64_t kBatchRows = 256;
constexpr int kDeepestNesting = 64;

// Turns one row's cells into plain values, and counts their size.
struct CellReader {
  int64_t most_bytes;
  int64_t bytes = 0;

  template <typename Array>
  Datum number(const arrow::Array& array, int64_t index) {
    const auto value = static_cast<const Array&>(array).Value(index);
    if constexpr (std::is_floating_point_v<decltype(value)>) {
      return {static_cast<double>(value)};
    } else {
      return {static_cast<int64_t>(value)};
    }
  }

  template <typename Array>
  Datum text(const arrow::Array& array, int64_t index) {
    const std::string_view cell = static_cast<const Array&>(array).GetView(index);
    bytes += std::ssize(cell);
    return {std::string(cell)};
  }

  template <typename Array>
  Datum list(const arrow::Array& array, int64_t index, int depth) {
    const auto& lists = static_cast<const Array&>(array);
    Datum::List items;
    for (int64_t item = 0; item < lists.value_length(index) && bytes <= most_bytes; ++item) {
      items.push_back(read(*lists.values(), lists.value_offset(index) + item, depth + 1));
    }
    return {std::move(items)};
  }

  // A struct has every member that any row has, so a null one was not there.
  Datum members(const arrow::StructArray& structs, int64_t index, int depth) {
    Datum::Map map;
    for (int field = 0; field < structs.num_fields(); ++field) {
      Datum member = read(*structs.field(field), index, depth + 1);
      if (!member.is_null()) map.push_back({structs.type()->field(field)->name(), std::move(member)});
    }
    return {std::move(map)};
  }

  // Other kinds, such as times and images, are null.
  Datum read(const arrow::Array& array, int64_t index, int depth = 0) {
    if (depth > kDeepestNesting) throw std::runtime_error("a row is nested more than 64 deep");
    if (++bytes > most_bytes || array.IsNull(index)) return {};
    switch (array.type_id()) {
      case arrow::Type::BOOL: return {static_cast<const arrow::BooleanArray&>(array).Value(index)};
      case arrow::Type::INT8: return number<arrow::Int8Array>(array, index);
      case arrow::Type::INT16: return number<arrow::Int16Array>(array, index);
      case arrow::Type::INT32: return number<arrow::Int32Array>(array, index);
      case arrow::Type::INT64: return number<arrow::Int64Array>(array, index);
      case arrow::Type::UINT8: return number<arrow::UInt8Array>(array, index);
      case arrow::Type::UINT16: return number<arrow::UInt16Array>(array, index);
      case arrow::Type::UINT32: return number<arrow::UInt32Array>(array, index);
      case arrow::Type::UINT64: return number<arrow::UInt64Array>(array, index);
      case arrow::Type::FLOAT: return number<arrow::FloatArray>(array, index);
      case arrow::Type::DOUBLE: return number<arrow::DoubleArray>(array, index);
      case arrow::Type::STRING: return text<arrow::StringArray>(array, index);
      case arrow::Type::LARGE_STRING: return text<arrow::LargeStringArray>(array, index);
      case arrow::Type::STRING_VIEW: return text<arrow::StringViewArray>(array, index);
      case arrow::Type::LIST: return list<arrow::ListArray>(array, index, depth);
      case arrow::Type::LARGE_LIST: return list<arrow::LargeListArray>(array, index, depth);
      case arrow::Type::FIXED_SIZE_LIST: return list<arrow::FixedSizeListArray>(array, index, depth);
      case arrow::Type::STRUCT: return members(static_cast<const arrow::StructArray&>(array), index, depth);
      case arrow::Type::DICTIONARY: {
        const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
        return read(*coded.dictionary(), coded.GetValueIndex(index), depth);
      }
      default: return {};
    }
  }
};

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename Made>
Made checked(arrow::Result<Made> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

class ArrowFile final : public ParquetFile {
 public:
  explicit ArrowFile(const char* path) {
    // Streams, and no reading ahead, so that memory does not grow with the file.
    parquet::ReaderProperties pages;
    pages.enable_buffered_stream();
    parquet::ArrowReaderProperties batches;
    batches.set_batch_size(kBatchRows);
    batches.set_pre_buffer(false);
    parquet::arrow::FileReaderBuilder builder;
    try {
      check(builder.OpenFile(path, false, pages));
      file_ = checked(builder.properties(batches)->Build());
      batches_ = checked(file_->GetRecordBatchReader());
    } catch (const std::exception& error) {
      problem = error.what();
    }
  }

  int64_t rows() const override { return file_->parquet_reader()->metadata()->num_rows(); }

  bool read(ParquetRow& row, int64_t most_bytes) override {
    try {
      while (batch_ == nullptr || index_ == batch_->num_rows()) {
        check(batches_->ReadNext(&batch_));
        if (batch_ == nullptr) return false;
        check(batch_->ValidateFull());  // which also finds text that is not UTF-8
        index_ = 0;
      }
      CellReader cells{most_bytes};
      for (int column = 0; column < batch_->num_columns(); ++column)
        row.columns.push_back({batch_->column_name(column), cells.read(*batch_->column(column), index_)});
      ++index_;
      row.bytes = cells.bytes;
      return true;
    } catch (const std::exception& error) {
      problem = error.what();
      return false;
    }
  }

 private:
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  int64_t index_ = 0;  // in the batch
};

}  // namespace

ParquetFile* redco_open_parquet(const char* path) { return new ArrowFile(path); }

}  // namespace redco
