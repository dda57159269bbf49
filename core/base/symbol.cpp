#include "core/base/symbol.h"

#include <mutex>
#include <set>

namespace redco {

Symbol::Symbol(std::string_view text) {
  if (text.empty()) return;
  static std::mutex mutex;
  static std::set<std::string, std::less<>> table;
  const std::lock_guard lock(mutex);
  const auto found = table.find(text);
  text_ = &*(found != table.end() ? found : table.emplace(text).first);
}

}  // namespace redco
