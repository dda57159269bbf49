#include "core/data/dense/rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/data/field.h"
#include "core/data/image/image.h"

namespace redco {
namespace {

// Resized to the field, and from 0 to 1, as torchvision's Resize and ToTensor make it. One channel is its brightness.
void fill_image(const DenseField& field, const Path& file, std::span<int32_t> words) {
  const std::vector<float> pixels =
      load_image(file, {.height = field.sizes[1], .width = field.sizes[2], .mean = {}, .deviation = {1, 1, 1}});
  const size_t area = pixels.size() / 3;
  for (size_t at = 0; at < words.size(); ++at) {
    const bool is_grey = field.sizes[0] == 1;
    words[at] = word_of(is_grey ? 0.299F * pixels[at] + 0.587F * pixels[area + at] + 0.114F * pixels[2 * area + at]
                                : pixels[at]);
  }
}

}  // namespace

DenseRows::DenseRows(std::vector<DenseFile> files) : files_(std::move(files)) {
  for (const DenseFile& file : files_) ends_.push_back((ends_.empty() ? 0 : ends_.back()) + file.rows);
}

void DenseRows::fill(const DenseField& field, int64_t row, std::span<int32_t> words) const {
  const size_t index = std::ranges::upper_bound(ends_, row) - ends_.begin();
  const auto& [array, images] = files_.at(index).columns.at(field.name);
  row -= ends_[index] - files_[index].rows;
  if (!images.empty()) return fill_image(field, images.at(static_cast<size_t>(array.at(row))), words);
  const int64_t first = row * std::ssize(words);
  const bool is_one_run = array.is_row_major() || (array.sizes.size() == 2 && array.strides[1] == 1);
  if (is_one_run && array.type->name == (field.is_integer ? "I32" : "F32")) {
    std::memcpy(words.data(), array.address(first), words.size_bytes());
    return;
  }
  std::vector<double> values(words.size());
  array.read(first, values);
  std::ranges::transform(values, words.begin(), [&](double value) {
    return field.is_integer ? static_cast<int32_t>(value) : word_of(static_cast<float>(value));
  });
}

std::map<std::string, std::string> DenseRows::images_of(int64_t row) const {
  const size_t index = std::ranges::upper_bound(ends_, row) - ends_.begin();
  std::map<std::string, std::string> files;
  for (const auto& [name, column] : files_.at(index).columns) {
    if (!column.images.empty())
      files[name] = column.images.at(static_cast<size_t>(column.array.at(row - ends_[index] + files_[index].rows)));
  }
  return files;
}

std::string describe_bad_row(const DenseField& field, std::span<const double> values) {
  for (const double value : field.is_integer ? values : std::span<const double>()) {
    if (value != std::floor(value) || std::abs(value) > INT32_MAX)
      return fmt::format("'{}' has {}, and the module takes whole numbers of at most 32 bits there", field.name, value);
  }
  for (const IdRange& range : field.ranges) {
    for (const int32_t element : range.elements) {
      const auto id = static_cast<int64_t>(values[element]);
      if ((id >= 0 && id < range.count) || id == range.ignored) continue;
      return fmt::format("'{}' has {}{}, and the module takes 0 to {} there", field.name, id,
                         values.size() > 1 ? fmt::format(" as element {}", element) : "", range.count - 1);
    }
  }
  return "";
}

bool has_gap(std::span<const double> mask) {
  const auto is_token = [](double value) { return value != 0; };
  return std::any_of(std::find(std::ranges::find_if(mask, is_token), mask.end(), 0), mask.end(), is_token);
}

}  // namespace redco
