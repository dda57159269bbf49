// The one exception type, whose kind decides the exit code.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <stdexcept>
#include <string>

namespace redco {

// The values are the exit codes.
enum class ErrorKind { run_failed = 1, bad_input = 2, does_not_fit = 3 };

// The message is for the user: where (`file:line: `), what is wrong, and what to do about it.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

// How `core`, which prints nothing, hands a warning or a note to its caller.
using Notify = std::function<void(const std::string& message)>;
inline void ignore_note(const std::string& /*message*/) {}

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args);
[[noreturn]] void throw_internal_error(fmt::string_view format, fmt::format_args args);

// fmt 9 has only the conversion, which fmt 12 deprecates.
template <typename Format>
fmt::string_view format_text(const Format& format) {
  if constexpr (requires { format.get(); }) {
    return format.get();
  } else {
    return format;
  }
}

// A mistake in the command line, the spec, the model or the data.
template <typename... Args>
[[noreturn]] void fail_input(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::bad_input, format_text(format), fmt::make_format_args(args...));
}

// A failure of the machine, the network or a library.
template <typename... Args>
[[noreturn]] void fail_run(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::run_failed, format_text(format), fmt::make_format_args(args...));
}

// A bug in redco.
template <typename... Args>
[[noreturn]] void fail_internal(fmt::format_string<Args...> format, Args&&... args) {
  throw_internal_error(format_text(format), fmt::make_format_args(args...));
}

// An invariant, checked in every build.
template <typename... Args>
void ensure(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw_internal_error(format_text(format), fmt::make_format_args(args...));
}

}  // namespace redco
