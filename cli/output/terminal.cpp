#include "cli/output/terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/base/encoding.h"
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

void print_labelled(std::string_view label, const std::string& message) {
  write_status(fmt::format("{}{}{}{}", status_is_terminal() ? kClearLine : "", label, with_visible_controls(message),
                           message.ends_with('\n') ? "" : "\n"));
}

// For a cell or a bar, in which a line end or a tab can only be the user's.
std::string on_one_line(std::string_view text) {
  std::string line;
  for (const char letter : with_visible_controls(text)) {
    line += letter == '\n' ? "\\n" : letter == '\t' ? "\\t" : std::string(1, letter);
  }
  return line;
}

}  // namespace

void print_result(std::string_view result) {
  const std::string text = with_visible_controls(result);
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_run("cannot write to standard output: {}", std::strerror(errno));
  }
}

void print_status(const std::string& message) { print_labelled("", message); }
void print_note(const std::string& message) { print_labelled(label("note", 33), message); }
void print_error(const std::string& message) { print_labelled(label("error", 31), message); }

bool status_is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

void draw_bar(double fraction, std::string_view caption) {
  std::string text = on_one_line(caption);
  const int columns = terminal_columns() - 1;
  const int width = std::min(30, columns - static_cast<int>(text.size()) - 3);
  const int filled = static_cast<int>(fraction * width);
  const std::string bar = width < 5 ? "" : fmt::format("[{:=<{}}{:<{}}] ", "", filled, "", width - filled);
  size_t end = std::min<size_t>(columns, text.size());
  while (end > 0 && continues_character(text[end])) --end;
  text.resize(end);
  write_status(fmt::format("{}{}{}", kClearLine, bar, text));
}

void clear_bar() {
  if (status_is_terminal()) write_status(kClearLine);
}

std::string format_table(std::vector<std::vector<std::string>> rows, size_t first_number) {
  std::vector<size_t> widths;
  for (std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = on_one_line(row[column]);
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
