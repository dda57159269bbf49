// Plain values as bytes and back, for messages between ranks and for caches. Only the same build can read the bytes.
//
// It takes numbers, enums, Path, Symbol, the standard containers, optional, variant, tuple, and structs of those, which
// need no list of their fields. A struct with a base class or private members gives one:
//   auto fields() { return std::tie(first_, second_); }
#pragma once

#include <cstring>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "core/base/error.h"
#include "core/base/symbol.h"

namespace redco {
namespace serialization {

template <typename T, template <typename...> class Template>
constexpr bool kIsA = false;
template <typename... Arguments, template <typename...> class Template>
inline constexpr bool kIsA<Template<Arguments...>, Template> = true;

template <typename T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <typename T>
concept TupleLike = requires {
  std::tuple_size<T>::value;
};

// Copied in one piece.
template <typename T>
concept NumberArray = Number<typename T::value_type> && requires(T array) {
  array.data();
};

struct AnyField {
  template <typename T>
  operator T() const;
};

// A struct has as many fields as its braces take values.
template <typename T, typename... Fields>
constexpr size_t count_fields() {
  if constexpr (requires { T{Fields{}..., AnyField{}}; }) {
    return count_fields<T, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

// References to a struct's fields. C++20 can take a struct apart only into a fixed number of names.
template <typename T>
auto fields_of(T& value) {
  constexpr size_t kCount = count_fields<std::remove_const_t<T>>();
  static_assert(kCount <= 72, "a struct with so many fields must list them in fields()");
#define REDCO_FIELDS(count, ...)     \
  if constexpr (kCount == (count)) { \
    auto& [__VA_ARGS__] = value;     \
    return std::tie(__VA_ARGS__);    \
  }
#define REDCO_NAMES(p) p##1, p##2, p##3, p##4, p##5, p##6, p##7, p##8,
// The eight counts after `base`, whose names are those given and then p1, p2...
#define REDCO_EIGHT(base, p, ...)                                                \
  REDCO_FIELDS((base) + 1, __VA_ARGS__ p##1)                                     \
  REDCO_FIELDS((base) + 2, __VA_ARGS__ p##1, p##2)                               \
  REDCO_FIELDS((base) + 3, __VA_ARGS__ p##1, p##2, p##3)                         \
  REDCO_FIELDS((base) + 4, __VA_ARGS__ p##1, p##2, p##3, p##4)                   \
  REDCO_FIELDS((base) + 5, __VA_ARGS__ p##1, p##2, p##3, p##4, p##5)             \
  REDCO_FIELDS((base) + 6, __VA_ARGS__ p##1, p##2, p##3, p##4, p##5, p##6)       \
  REDCO_FIELDS((base) + 7, __VA_ARGS__ p##1, p##2, p##3, p##4, p##5, p##6, p##7) \
  REDCO_FIELDS((base) + 8, __VA_ARGS__ p##1, p##2, p##3, p##4, p##5, p##6, p##7, p##8)
  REDCO_EIGHT(0, a, )
  REDCO_EIGHT(8, b, REDCO_NAMES(a))
  REDCO_EIGHT(16, c, REDCO_NAMES(a) REDCO_NAMES(b))
  REDCO_EIGHT(24, d, REDCO_NAMES(a) REDCO_NAMES(b) REDCO_NAMES(c))
  REDCO_EIGHT(32, e, REDCO_NAMES(a) REDCO_NAMES(b) REDCO_NAMES(c) REDCO_NAMES(d))
  REDCO_EIGHT(40, f, REDCO_NAMES(a) REDCO_NAMES(b) REDCO_NAMES(c) REDCO_NAMES(d) REDCO_NAMES(e))
  REDCO_EIGHT(48, g, REDCO_NAMES(a) REDCO_NAMES(b) REDCO_NAMES(c) REDCO_NAMES(d) REDCO_NAMES(e) REDCO_NAMES(f))
  REDCO_EIGHT(56, h,
              REDCO_NAMES(a) REDCO_NAMES(b) REDCO_NAMES(c) REDCO_NAMES(d) REDCO_NAMES(e) REDCO_NAMES(f) REDCO_NAMES(g))
  REDCO_EIGHT(64, i,
              REDCO_NAMES(a) REDCO_NAMES(b) REDCO_NAMES(c) REDCO_NAMES(d) REDCO_NAMES(e) REDCO_NAMES(f) REDCO_NAMES(g)
                  REDCO_NAMES(h))
#undef REDCO_EIGHT
#undef REDCO_NAMES
#undef REDCO_FIELDS
  if constexpr (kCount == 0) return std::tuple();
}

template <typename T>
void write(std::string& bytes, const T& value) {
  if constexpr (Number<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    write(bytes, value.native());
  } else if constexpr (std::is_same_v<T, Symbol>) {
    write(bytes, value.text());
  } else if constexpr (kIsA<T, std::optional>) {
    write(bytes, value.has_value());
    if (value) write(bytes, *value);
  } else if constexpr (kIsA<T, std::variant>) {
    write(bytes, value.index());
    std::visit([&](const auto& held) { write(bytes, held); }, value);
  } else if constexpr (TupleLike<T>) {
    std::apply([&](const auto&... each) { (write(bytes, each), ...); }, value);
  } else if constexpr (requires(T other) { other.fields(); }) {
    write(bytes, const_cast<T&>(value).fields());  // NOLINT: one list serves both directions, and this only reads
  } else if constexpr (std::is_aggregate_v<T>) {
    write(bytes, fields_of(value));
  } else if constexpr (NumberArray<T>) {
    write(bytes, value.size());
    bytes.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof value[0]);
  } else {
    write(bytes, value.size());
    for (const auto& item : value) write(bytes, item);
  }
}

// These remove what they read from the front of `bytes`.
inline void read_bytes(std::string_view& bytes, void* target, size_t count) {
  ensure(count <= bytes.size(), "a serialized value ends too soon");
  bytes.remove_prefix(bytes.copy(static_cast<char*>(target), count));
}

template <typename T>
void read(std::string_view& bytes, T& value);

template <typename T>
T take(std::string_view& bytes) {
  T value{};
  read(bytes, value);
  return value;
}

template <typename Variant, size_t... kIndices>
void read_variant(std::string_view& bytes, Variant& value, std::index_sequence<kIndices...> /*all*/) {
  const auto index = take<size_t>(bytes);
  ensure(index < sizeof...(kIndices), "a serialized variant has no alternative {}", index);
  ((index == kIndices ? read(bytes, value.template emplace<kIndices>()) : void()), ...);
}

template <typename Container>
void read_container(std::string_view& bytes, Container& container) {
  const auto size = take<size_t>(bytes);
  ensure(size <= bytes.size(), "a serialized value ends too soon");
  container.clear();
  if constexpr (NumberArray<Container>) {
    container.resize(size);
    read_bytes(bytes, container.data(), size * sizeof container[0]);
  } else if constexpr (requires { typename Container::mapped_type; }) {
    using Entry = std::pair<typename Container::key_type, typename Container::mapped_type>;
    for (size_t index = 0; index < size; ++index) container.insert(take<Entry>(bytes));
  } else {
    for (size_t index = 0; index < size; ++index) {
      container.insert(container.end(), take<typename Container::value_type>(bytes));
    }
  }
}

template <typename T>
void read(std::string_view& bytes, T& value) {
  if constexpr (Number<T>) {
    read_bytes(bytes, &value, sizeof value);
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    value = take<std::string>(bytes);
  } else if constexpr (std::is_same_v<T, Symbol>) {
    const auto text = take<std::string>(bytes);
    value = text.empty() ? Symbol() : Symbol(text);
  } else if constexpr (kIsA<T, std::optional>) {
    value.reset();
    if (take<bool>(bytes)) read(bytes, value.emplace());
  } else if constexpr (kIsA<T, std::variant>) {
    read_variant(bytes, value, std::make_index_sequence<std::variant_size_v<T>>());
  } else if constexpr (TupleLike<T>) {
    std::apply([&](auto&... each) { (read(bytes, each), ...); }, value);
  } else if constexpr (requires { value.fields(); }) {
    auto fields = value.fields();
    read(bytes, fields);
  } else if constexpr (std::is_aggregate_v<T>) {
    auto fields = fields_of(value);
    read(bytes, fields);
  } else {
    read_container(bytes, value);
  }
}

}  // namespace serialization

template <typename T>
std::string serialize(const T& value) {
  std::string bytes;
  serialization::write(bytes, value);
  return bytes;
}

// Bytes that are not exactly one T are an internal error, so check a file's checksum first.
template <typename T>
T deserialize(std::string_view bytes) {
  T value = serialization::take<T>(bytes);
  ensure(bytes.empty(), "{} bytes follow a serialized value", bytes.size());
  return value;
}

}  // namespace redco
