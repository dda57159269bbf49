// For names that may be written in any letter case.
#pragma once

#include <string>
#include <string_view>

namespace redco {

// Changes only ASCII letters, whatever the locale.
inline std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

}  // namespace redco
