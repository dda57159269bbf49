// An interned name, which is copied and compared as a pointer.
#pragma once

#include <string>
#include <string_view>

namespace redco {

class Symbol {
 public:
  Symbol() = default;
  Symbol(std::string_view text);
  Symbol(const char* text) : Symbol(std::string_view(text)) {}

  std::string_view text() const { return text_ == nullptr ? std::string_view() : *text_; }
  bool operator==(const Symbol&) const = default;

 private:
  const std::string* text_ = nullptr;
};

}  // namespace redco
