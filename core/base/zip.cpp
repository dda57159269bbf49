#include "core/base/zip.h"

#include <archive.h>
#include <archive_entry.h>

#include <clocale>

#include "core/base/error.h"
#include "core/base/units.h"

namespace redco {
namespace {

// libarchive gives names in the thread's locale, and none that the locale cannot spell.
class Utf8Locale {
 public:
  Utf8Locale() = default;
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    ::uselocale(before_);
    if (own_ != nullptr) ::freelocale(own_);
  }

 private:
  locale_t own_ = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  locale_t before_ = ::uselocale(own_);
};

}  // namespace

ZipFiles read_zip(const SharedBytes& archive, const Path& path, std::string_view writer) {
  const Utf8Locale locale;
  const std::unique_ptr<::archive, int (*)(::archive*)> reader(archive_read_new(), archive_read_free);
  const auto check = [&](int status) {
    if (status >= ARCHIVE_WARN) return status;
    const char* cause = archive_error_string(reader.get());
    fail_input("{}: this is not a whole zip archive ({}). Copy it again, or save it with {}.", path.string(),
               cause == nullptr ? "it is damaged" : cause, writer);
  };
  check(archive_read_support_format_zip_seekable(reader.get()));
  check(archive_read_set_options(reader.get(), "zip:ignorecrc32"));  // which would read every file
  check(archive_read_open_memory(reader.get(), archive.view.data(), archive.view.size()));

  ZipFiles files;
  int64_t inflated_bytes = 0;
  for (archive_entry* entry = nullptr; check(archive_read_next_header(reader.get(), &entry)) != ARCHIVE_EOF;) {
    const char* name = archive_entry_pathname(entry);
    SharedBytes& file = files[name == nullptr ? "" : name];
    const auto copy = std::make_shared<std::string>();
    const void* block = nullptr;
    size_t size = 0;
    for (la_int64_t offset = 0; check(archive_read_data_block(reader.get(), &block, &size, &offset)) != ARCHIVE_EOF;) {
      const auto place = reinterpret_cast<uintptr_t>(block) - reinterpret_cast<uintptr_t>(archive.view.data());
      if (place < archive.view.size() && static_cast<int64_t>(size) == archive_entry_size(entry)) {
        file = archive.part(place, size);
        break;
      }
      if (copy->empty() && (inflated_bytes += archive_entry_size(entry)) > kMostInflatedBytes)
        fail_input("{}: this unpacks to more than {}. Save it without compression.", path.string(),
                   format_bytes(kMostInflatedBytes));
      if (std::ssize(copy->append(static_cast<const char*>(block), size)) > archive_entry_size(entry))
        check(ARCHIVE_FATAL);
      file = {*copy, copy};
    }
  }
  return files;
}

}  // namespace redco
