#include "core/data/dense/tables.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/base/staging.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/data/examples/columns.h"
#include "core/data/field.h"
#include "core/data/image/image.h"
#include "core/data/preparation/chunks.h"
#include "core/spec/yaml.h"

namespace redco {
namespace {

bool may_be_image(const DenseField& field) {
  return !field.is_integer && field.sizes.size() == 3 && (field.sizes[0] == 1 || field.sizes[0] == 3);
}

void visit_dense_records(std::span<const DataFile> tables, const DenseOptions& options,
                         const std::function<bool(const DataRecord&)>& visit) {
  const auto is_header = [&](std::span<const std::string> names) {
    return std::ranges::all_of(options.fields, [&](const DenseField& field) {
      return std::ranges::count(names, options.column_of(field),
                                [](const std::string& name) { return trimmed(name); }) > 0;
    });
  };
  Findings findings;
  visit_records(tables, is_header, findings,
                [&](const DataRecord& record) { return is_blank(record) || visit(record); });
}

// A cell of a CSV file is text, in which a list is written as JSON.
Datum cell_in(const DataRecord& record, const DenseOptions& options, const DenseField& field) {
  const auto found = std::ranges::find(record.columns, options.column_of(field),
                                       [](const Datum::Member& column) { return trimmed(column.name); });
  if (found == record.columns.end()) {
    std::vector<std::string> names;
    for (const Datum::Member& column : record.columns) names.push_back(column.name);
    fail_input("{}: the module takes a '{}', and this record has only: {}. Say which it is in dataset.columns{}.",
               describe(record.place), options.column_of(field), join(names, ", "),
               field.width() > 1 ? ". All its numbers go in one cell, as a list" : "");
  }
  const std::string_view text =
      found->datum.as<std::string>() != nullptr ? trimmed(*found->datum.as<std::string>()) : "";
  if (const std::optional<double> number = parse_number(text)) return {*number};
  if (to_lower(text) == "true" || to_lower(text) == "false") return {to_lower(text) == "true"};
  if (!text.starts_with('[')) return found->datum;
  DataRecord list{.place = record.place, .json = fmt::format("{{\"list\": {}}}", text)};
  try {
    parse_columns(list);
  } catch (const Error&) {
    fail_input("{}: '{}' is not a list of finite numbers with commas, such as [1, 2.5]. Write an array with tolist().",
               describe(record.place), options.column_of(field));
  }
  return list.columns[0].datum;
}

std::vector<int64_t> list_sizes(const Datum& datum) {
  std::vector<int64_t> sizes;
  for (const auto* list = datum.as<Datum::List>(); list != nullptr;
       list = list->empty() ? nullptr : list->front().as<Datum::List>())
    sizes.push_back(std::ssize(*list));
  return sizes;
}

// Returns what is wrong with an element, or nothing.
std::string_view append_numbers(const Datum& datum, std::span<const int64_t> sizes, std::vector<double>& values) {
  const auto* list = datum.as<Datum::List>();
  if ((list != nullptr) != !sizes.empty() || (list != nullptr && std::ssize(*list) != sizes[0]))
    return "lists of unequal lengths";
  for (const Datum& item : list != nullptr ? std::span(*list) : std::span<const Datum>()) {
    if (const std::string_view problem = append_numbers(item, sizes.subspan(1), values); !problem.empty())
      return problem;
  }
  if (const auto* truth = datum.as<bool>()) values.push_back(*truth ? 1 : 0);
  if (const auto* whole = datum.as<int64_t>()) values.push_back(static_cast<double>(*whole));
  if (const auto* real = datum.as<double>()) values.push_back(*real);
  return datum.is_null() || datum.as<std::string>() != nullptr || datum.as<Datum::Map>() != nullptr ? kind_of(datum)
                                                                                                    : "";
}

class TableConverter {
 public:
  TableConverter(std::span<const DataFile> tables, const DenseOptions& options, DenseFacts& facts)
      : tables_(tables), options_(options), facts_(facts) {
    facts.class_names = options.class_names;
  }

  TableLayout run(const File& target) && {
    std::vector<int32_t> words;
    const auto flush = [&] {
      target.append({reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int32_t)});
      words.clear();
    };
    visit_dense_records(tables_, options_, [&](const DataRecord& record) {
      const size_t before = words.size();
      for (const DenseField& field : options_.fields) append_cell(record, field, words);
      layout_.row_words = static_cast<int64_t>(words.size() - before);
      if (layout_.rows++ == 0) note_ignored_columns(record);
      if (std::ssize(words) > 256 * kKiB) flush();
      return true;
    });
    flush();
    return std::move(layout_);
  }

 private:
  void note_ignored_columns(const DataRecord& record) {
    for (const Datum::Member& column : record.columns) {
      if (std::ranges::none_of(options_.fields, [&](const DenseField& field) {
            return options_.column_of(field) == trimmed(column.name);
          }))
        facts_.ignored_columns.push_back(column.name);
    }
  }

  // Classes that go by name are numbered in the order of their names, as torchvision's ImageFolder does it.
  Datum class_of(const DataRecord& record, const DenseField& field, const std::string& name) {
    if (facts_.class_names.empty()) {
      std::set<std::string> names;
      visit_dense_records(tables_, options_, [&](const DataRecord& each) {
        const Datum cell = cell_in(each, options_, field);
        if (cell.as<std::string>() == nullptr || trimmed(*cell.as<std::string>()).empty())
          fail_input(
              "{}: '{}' is no class's name here, and {} has the text '{}' in it. Use names throughout, or numbers.",
              describe(each.place), field.name, describe(record.place), name);
        names.emplace(trimmed(*cell.as<std::string>()));
        return true;
      });
      facts_.class_names.assign(names.begin(), names.end());
      for (const IdRange& range : field.ranges) {
        if (std::ssize(names) > range.count)
          fail_input(
              "{}: '{}' names {} classes, and the module takes {}: {}. Correct any that are misspelt.",
              record.place.path->string(), field.name, names.size(), range.count,
              join(std::vector(names.begin(), std::next(names.begin(), std::min<int64_t>(std::ssize(names), 30))),
                   ", "));
      }
    }
    const auto found = std::ranges::lower_bound(facts_.class_names, name);
    if (found == facts_.class_names.end() || *found != name)
      fail_input("{}: '{}' is none of the classes that the training data names. Only one column may name classes.",
                 describe(record.place), name);
    return {int64_t{found - facts_.class_names.begin()}};
  }

  void append_cell(const DataRecord& record, const DenseField& field, std::vector<int32_t>& words) {
    Datum cell = cell_in(record, options_, field);
    const std::string text(cell.as<std::string>() != nullptr ? trimmed(*cell.as<std::string>()) : "");
    if (layout_.rows == 0 ? may_be_image(field) && !text.empty() : layout_.images.contains(field.name)) {
      if (text.empty())
        fail_input("{}: '{}' must be the path of an image, as in the rows before", describe(record.place), field.name);
      const Path path = std::filesystem::absolute(
          is_named_like_image(*record.place.path) ? Path(text) : record.place.path->parent_path() / text);
      check_image(path);
      layout_.images[field.name].push_back(path);
      return words.push_back(static_cast<int32_t>(layout_.rows));
    }
    if (!text.empty() && field.is_integer && field.width() == 1) cell = class_of(record, field, text);
    const std::vector<int64_t> sizes = list_sizes(cell);
    values_.clear();
    if (const std::string_view problem = append_numbers(cell, sizes, values_); !problem.empty())
      fail_input("{}: '{}' has {}, and the module takes numbers there. Fill it in, or remove the record.",
                 describe(record.place), field.name,
                 cell.as<std::string>() == nullptr
                     ? std::string(problem)
                     : (text.empty() ? "nothing" : fmt::format("the text '{}'", text.substr(0, 40))));
    if (std::ssize(values_) != field.width() || (sizes.size() > 1 && sizes != field.sizes))
      fail_input("{}: '{}' is [{}], and the module takes [{}]. Pad or cut it to that.", describe(record.place),
                 field.name, fmt::join(sizes, ", "), fmt::join(field.sizes, ", "));
    if (const std::string problem = describe_bad_row(field, values_); !problem.empty())
      fail_input("{}: {}.", describe(record.place), problem);
    for (const double value : values_)
      words.push_back(field.is_integer ? static_cast<int32_t>(value) : word_of(static_cast<float>(value)));
  }

  std::span<const DataFile> tables_;
  const DenseOptions& options_;
  DenseFacts& facts_;
  TableLayout layout_;
  std::vector<double> values_;
};

}  // namespace

std::vector<DataFile> find_dense_tables(const DenseOptions& options, const Notify& notify) {
  const bool takes_images = std::ranges::any_of(options.fields, [&](const DenseField& field) {
    return may_be_image(field) && options.column_of(field) == "image";
  });
  std::vector<DataFile> files =
      (takes_images ? find_image_files : find_data_files)(options.paths, notify, options.encoding);
  for (const DataFile& file : files) {
    if (!is_text(file)) continue;
    fail_input("{}: a module's data is .safetensors, .npz, a table or images. For text, add 'tokenizer' to the job.",
               file.path.string());
  }
  return files;
}

TableLayout convert_tables(std::span<const DataFile> tables, const DenseOptions& options, const Path& target,
                           DenseFacts& facts) {
  const Staging staging(target);
  const File file(staging.contents(), File::Mode::create);
  TableLayout layout = TableConverter(tables, options, facts).run(file);
  file.sync();
  staging.commit();
  return layout;
}

bool holds_table(const Path& file, const TableLayout& layout) {
  const auto are_there = [](const auto& field) {
    return std::ranges::all_of(field.second, [](const std::string& image) { return is_file(image); });
  };
  return is_file(file) && std::filesystem::file_size(file) == layout.rows * layout.row_words * sizeof(int32_t) &&
         std::ranges::all_of(layout.images, are_there);
}

DenseFile open_converted(const Path& file, const TableLayout& layout, const DenseOptions& options) {
  const SharedBytes bytes = map_file(file);
  DenseFile opened{options.paths[0], layout.rows};
  for (int64_t first = 0; const DenseField& field : layout.rows > 0 ? options.fields : std::vector<DenseField>()) {
    const bool has_images = layout.images.contains(field.name);
    const int64_t width = has_images ? 1 : field.width();
    const NumberType* type = find_number_type(&NumberType::name, field.is_integer || has_images ? "I32" : "F32");
    opened.columns[field.name] = {
        {type, {layout.rows, width}, {layout.row_words, 1}, bytes.part(first * sizeof(int32_t), kNowhere)},
        has_images ? layout.images.at(field.name) : std::vector<std::string>()};
    first += width;
  }
  return opened;
}

std::vector<int64_t> sizes_in_first_record(const DenseOptions& options, const DenseField& field) {
  std::vector<int64_t> sizes;
  visit_dense_records(find_dense_tables(options, ignore_note), options, [&](const DataRecord& record) {
    sizes = list_sizes(cell_in(record, options, field));
    return false;
  });
  return sizes;
}

}  // namespace redco
