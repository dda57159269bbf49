#include "core/data/text_file.h"

#include <algorithm>

#include "core/base/units.h"

namespace redco {
namespace {

constexpr int64_t kBlockBytes = 64 * kKiB;

}  // namespace

TextFile::TextFile(const Path& path) : file_(path, File::Mode::read), decoder_(path), size_bytes_(file_.size_bytes()) {}

int64_t TextFile::offset_bytes() const {
  if (window().empty()) return read_bytes_;
  const double file_bytes_per_byte = static_cast<double>(read_bytes_) / static_cast<double>(decoded_bytes_);
  return read_bytes_ - static_cast<int64_t>(static_cast<double>(window().size()) * file_bytes_per_byte);
}

bool TextFile::read_more() {
  if (read_bytes_ == size_bytes_) return false;
  std::string block(std::min(kBlockBytes, size_bytes_ - read_bytes_), '\0');
  file_.read_at(read_bytes_, block.data(), std::ssize(block));
  read_bytes_ += std::ssize(block);

  text_.erase(0, consumed_);
  consumed_ = 0;
  const int64_t kept_bytes = std::ssize(text_);
  decoder_.decode(block, read_bytes_ == size_bytes_, text_);
  decoded_bytes_ += std::ssize(text_) - kept_bytes;
  return true;
}

void TextFile::consume(size_t bytes) {
  const std::string_view passed = window().substr(0, bytes);
  line_ += std::ranges::count(passed, '\n');
  consumed_ += passed.size();
}

}  // namespace redco
