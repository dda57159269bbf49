// A window of decoded text that slides over a file of any size.
#pragma once

#include "core/base/encoding.h"
#include "core/base/file.h"

namespace redco {

class TextFile {
 public:
  explicit TextFile(const Path& path);

  const Path& path() const { return file_.path(); }
  Encoding encoding() const { return decoder_.encoding(); }

  // What has been read and not yet consumed. It is valid until `read_more`.
  std::string_view window() const { return std::string_view(text_).substr(consumed_); }
  // The line on which the window begins.
  int64_t line() const { return line_; }
  // About where in the file the window begins.
  int64_t offset_bytes() const;

  // Extends the window; false at the end of the file.
  bool read_more();
  void consume(size_t bytes);

 private:
  File file_;
  TextDecoder decoder_;
  int64_t size_bytes_;
  int64_t read_bytes_ = 0;
  int64_t decoded_bytes_ = 0;
  std::string text_;
  size_t consumed_ = 0;
  int64_t line_ = 1;
};

}  // namespace redco
