// A tree of plain values: a parsed JSON document, or one record of a table.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace redco {

struct Datum {
  struct Member;
  using List = std::vector<Datum>;
  using Map = std::vector<Member>;  // in the order of the file

  std::variant<std::monostate, bool, int64_t, double, std::string, List, Map> value;

  bool is_null() const { return value.index() == 0; }

  // Null when the value is of another kind.
  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&value);
  }
};

struct Datum::Member {
  std::string name;
  Datum datum;
};

// Null unless `datum` is a map with that member.
inline const Datum* find_member(const Datum& datum, std::string_view name) {
  if (const auto* members = datum.as<Datum::Map>()) {
    for (const Datum::Member& member : *members) {
      if (member.name == name) return &member.datum;
    }
  }
  return nullptr;
}

// For messages.
inline std::string_view kind_of(const Datum& datum) {
  constexpr std::string_view kKinds[]{"null", "true or false", "a whole number", "a decimal number",
                                      "text", "a list",        "an object"};
  return kKinds[datum.value.index()];
}

}  // namespace redco
