#include "cli/terminal.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/base/error.h"

namespace redco {
namespace {

constexpr std::string_view kClearLine = "\r\033[K";

void write_status(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

std::string label(std::string_view word, int colour) {
  const char* no_colour = std::getenv("NO_COLOR");
  const bool is_coloured = status_is_terminal() && (no_colour == nullptr || *no_colour == '\0');
  return is_coloured ? fmt::format("\033[1;{}m{}:\033[0m ", colour, word) : fmt::format("{}: ", word);
}

int terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_run("cannot write to standard output: {}", std::strerror(errno));
  }
}

void print_status(const std::string& message) {
  write_status(
      fmt::format("{}{}{}", status_is_terminal() ? kClearLine : "", message, message.ends_with('\n') ? "" : "\n"));
}

void print_note(const std::string& message) { print_status(label("note", 33) + message); }
void print_error(const std::string& message) { print_status(label("error", 31) + message); }

bool status_is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

void draw_bar(double fraction, std::string_view text) {
  const int columns = terminal_columns() - 1;
  const int width = std::min(30, columns - static_cast<int>(text.size()) - 3);
  const int filled = static_cast<int>(fraction * width);
  const std::string bar = width < 5 ? "" : fmt::format("[{:=<{}}{:<{}}] ", "", filled, "", width - filled);
  write_status(fmt::format("{}{}{}", kClearLine, bar, text.substr(0, columns)));
}

void clear_bar() {
  if (status_is_terminal()) write_status(kClearLine);
}

std::string format_table(const std::vector<std::vector<std::string>>& rows, size_t first_number) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      text += "  " + (column < first_number ? row[column] + padding : padding + row[column]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace redco
