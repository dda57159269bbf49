// CSV and TSV as spreadsheets and scripts write them. Every cell is text.
#include <algorithm>

#include "core/base/text.h"
#include "core/data/records.h"
#include "core/data/unicode.h"

namespace redco {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr int kMostRowsAboveHeader = 20;
constexpr size_t kMostCells = 100'000;
constexpr char kOneColumn = '\n';  // as a delimiter
constexpr std::string_view kLostQuote = "look for a quote that is not closed";

struct Dialect {
  char delimiter = ',';
  bool has_space_after_delimiter = false;
};

struct CsvRow {
  std::vector<std::string> cells;
  size_t bytes = 0;          // with its line end
  std::string_view problem;  // empty for a good row

  int64_t filled_cells() const {
    return std::ranges::count_if(cells, [](const std::string& cell) { return !strip_white_space(cell).empty(); });
  }
};

// The offset of the quote that closes the one at `open`.
size_t find_closing_quote(std::string_view text, size_t open) {
  size_t quote = text.find('"', open + 1);
  while (quote != kNowhere && text.substr(quote).starts_with("\"\"")) quote = text.find('"', quote + 2);
  return quote;
}

std::string unquoted(std::string_view inside) {
  std::string cell;
  for (size_t quote = 0; (quote = inside.find('"')) != kNowhere; inside.remove_prefix(quote + 2)) {
    cell += inside.substr(0, quote + 1);
  }
  return cell.append(inside);
}

// The row that opens `text`, or nothing if that depends on what follows.
std::optional<CsvRow> parse_row(std::string_view text, bool is_at_end, Dialect dialect) {
  const auto ends_cell = [&](char letter) { return letter == dialect.delimiter || letter == '\n'; };
  CsvRow row;
  for (size_t at = 0; row.cells.size() < kMostCells;) {
    size_t end = kNowhere;
    if (text.substr(at).starts_with('"')) {
      const size_t close = find_closing_quote(text, at);
      if (close == kNowhere && !is_at_end) return std::nullopt;
      if (close == kNowhere) return CsvRow{.problem = "a quote in this row is never closed"};
      const std::string_view inside = text.substr(at + 1, close - at - 1);
      const size_t after = std::min(text.find_first_not_of(' ', close + 1), text.size());
      // Where cells seldom need quotes, many scripts write none, and a cell may just begin with a quotation.
      const bool may_be_unquoted =
          (dialect.delimiter == '\t' || dialect.delimiter == kOneColumn) && std::ranges::none_of(inside, ends_cell);
      if (after == text.size() || ends_cell(text[after])) {
        row.cells.push_back(unquoted(inside));
        end = after;
      } else if (!may_be_unquoted) {
        return CsvRow{.problem = R"(a cell goes on after its closing quote; within quotes, write a quote as "")"};
      }
    }
    if (end == kNowhere) {
      end = std::find_if(text.begin() + at, text.end(), ends_cell) - text.begin();
      row.cells.emplace_back(text.substr(at, end - at));
    }
    if (end == text.size() && !is_at_end) return std::nullopt;
    if (end == text.size() || text[end] == '\n') {
      row.bytes = std::min(end + 1, text.size());
      return row;
    }
    at = end + (dialect.has_space_after_delimiter && text.substr(end + 1).starts_with(' ') ? 2 : 1);
  }
  return CsvRow{.problem = "this row has more than 100,000 cells"};
}

struct Header {
  Dialect dialect;
  size_t offset = 0;
  int64_t names = 0;
  bool is_known = false;

  // A known one first, then the earliest, then the widest.
  bool is_better_than(const Header& other) const {
    if (is_known != other.is_known) return is_known;
    return is_known && offset != other.offset ? offset < other.offset : names > other.names;
  }
};

// One known name could be a cell of data, so it counts only below rows that are narrower, as titles are. If no row has
// known names, the first of the widest is taken.
Header find_header(std::string_view text, char delimiter, const IsHeader& is_header) {
  Header best{{delimiter}};
  size_t offset = 0;
  for (int rows = 0; rows <= kMostRowsAboveHeader && offset < text.size() && !best.is_known;) {
    const CsvRow row = parse_row(text.substr(offset), true, {delimiter}).value_or(CsvRow{});
    const int64_t names = row.filled_cells();
    if (names > 0) {
      const bool is_spaced =
          row.cells.size() > 1 &&
          std::all_of(row.cells.begin() + 1, row.cells.end(), [](const auto& cell) { return cell.starts_with(' '); });
      const Dialect dialect{row.cells.size() == 1 ? kOneColumn : delimiter, is_spaced};
      const std::vector<std::string> cells = parse_row(text.substr(offset), true, dialect).value_or(row).cells;
      const auto is_enough = [&](const std::string& cell) { return is_header({&cell, 1}); };
      const bool is_known =
          is_header(cells) && (names > best.names || best.names == 1 || std::ranges::none_of(cells, is_enough));
      if (is_known || names > best.names) best = {dialect, offset, names, is_known};
      ++rows;
    }
    offset = row.problem.empty() ? offset + row.bytes : std::min(text.find('\n', offset), text.size()) + 1;
  }
  return best;
}

class CsvReader {
 public:
  CsvReader(TextFile& file, char usual_delimiter, const IsHeader& is_header, const Notify& notify) : file_(&file) {
    file.read_more();
    std::string delimiters = {usual_delimiter, ',', ';', '\t', '|'};
    // Excel's way to name the delimiter.
    if (const std::string_view text = file.window(); text.starts_with("sep=") && text.find('\n') == 5) {
      delimiters = text[4];
      file.consume(6);
    }
    Header header{{usual_delimiter}};
    for (const char delimiter : delimiters) {
      const Header candidate = find_header(file.window(), delimiter, is_header);
      if (candidate.is_better_than(header)) header = candidate;
    }
    dialect_ = header.dialect;
    const bool has_title = file.window().substr(0, header.offset).find_first_not_of(" \n,;\t|\"") != kNowhere;
    file.consume(header.offset);
    if (has_title) {
      notify(
          fmt::format("{}: the header is on line {}; what is above it was skipped", file.path().string(), file.line()));
    }
    names_ = next_row().cells;
  }

  std::optional<DataRecord> operator()() {
    while (!file_->window().empty() || !file_->is_at_end()) {
      DataRecord record{.place = {&file_->path(), file_->line()}};
      CsvRow row = next_row();
      // Files that were joined repeat their header.
      if (row.filled_cells() == 0 || (names_.size() > 1 && repeats_header(row.cells))) continue;
      check_width(row, record.place);
      for (size_t column = 0; column < std::min(names_.size(), row.cells.size()); ++column) {
        if (!names_[column].empty()) record.columns.push_back({names_[column], {std::move(row.cells[column])}});
      }
      record.size_bytes = static_cast<int64_t>(row.bytes);
      record.end_offset_bytes = file_->offset_bytes();
      return record;
    }
    return std::nullopt;
  }

 private:
  CsvRow next_row() {
    std::optional<CsvRow> row;
    while (!(row = parse_row(file_->window(), file_->is_at_end(), dialect_))) read_more_of_record(*file_, kLostQuote);
    const FilePlace place{&file_->path(), file_->line()};
    if (!row->problem.empty()) fail_at(place, row->problem);
    check_record_size(place, row->bytes, kLostQuote);
    file_->consume(row->bytes);
    return *std::move(row);
  }

  bool repeats_header(const std::vector<std::string>& cells) const {
    return cells.size() == names_.size() && (cells[0] == names_[0] || cells[0] == "\ufeff" + names_[0]) &&
           std::equal(cells.begin() + 1, cells.end(), names_.begin() + 1);
  }

  // Empty cells at the end of a row, or of the header, do not count.
  void check_width(const CsvRow& row, const FilePlace& place) const {
    const auto width = [](const std::vector<std::string>& cells) {
      return std::find_if(cells.rbegin(), cells.rend(), [](const auto& cell) { return !cell.empty(); }).base() -
             cells.begin();
    };
    if (width(row.cells) <= width(names_) && std::ssize(row.cells) >= width(names_)) return;
    if (row.cells.size() == names_.size()) return;
    fail_at(place, fmt::format("this row has {}, and the header has {}; a cell that holds {} or a line break must be "
                               "in double quotes",
                               counted(std::ssize(row.cells), "cell"), names_.size(),
                               dialect_.delimiter == '\t' ? "a tab" : fmt::format("'{}'", dialect_.delimiter)));
  }

  TextFile* file_;
  Dialect dialect_;
  std::vector<std::string> names_;
};

}  // namespace

NextRecord read_csv_records(TextFile& file, char usual_delimiter, const IsHeader& is_header, const Notify& notify) {
  return CsvReader(file, usual_delimiter, is_header, notify);
}

}  // namespace redco
