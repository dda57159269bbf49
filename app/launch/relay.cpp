#include "app/launch/relay.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <sstream>

namespace redco {
namespace {

constexpr char kReportMark = '\x1e';
constexpr char kLineBreak = '\x1f';  // within a report

// mpirun reads 4,096 bytes at a time, and tags each piece.
constexpr size_t kMostRelayedBytes = 2000;

constexpr std::string_view kOutputTag = "]<stdout>:";
constexpr std::string_view kErrorTag = "]<stderr>:";

Report read_report(std::string line) {
  std::ranges::replace(line, kLineBreak, '\n');
  std::istringstream words(line);
  Report report;
  int kind = 0;
  std::getline(words >> kind >> report.number >> std::ws, report.text, '\0');
  report.kind = static_cast<Report::Kind>(kind);
  return report;
}

}  // namespace

void relay_report(const Report& report) {
  std::string text = report.text.substr(0, kMostRelayedBytes);
  std::ranges::replace(text, '\n', kLineBreak);
  std::fputs(fmt::format("{}{} {} {}\n", kReportMark, static_cast<int>(report.kind), report.number, text).c_str(),
             stderr);
}

Relay::Relay() {
  std::array<int, 2> ends{};
  check_call(::pipe2(ends.data(), O_CLOEXEC), "listen to mpirun");
  reader_ = Descriptor(ends[0]);
  writer_ = Descriptor(ends[1]);
  check_call(::fcntl(reader_.get(), F_SETFL, O_NONBLOCK), "listen to mpirun");
}

std::vector<Report> Relay::receive() {
  std::array<char, 4096> block{};
  for (ssize_t bytes = 0; (bytes = ::read(reader_.get(), block.data(), block.size())) > 0;) {
    unended_line_.append(block.data(), bytes);
  }
  std::vector<Report> reports;
  for (size_t end = 0; (end = unended_line_.find('\n')) != std::string::npos; unended_line_.erase(0, end + 1)) {
    const std::string line = unended_line_.substr(0, end);
    // "[1,0]<stderr>:text"
    const std::string_view tag = std::string_view(line).substr(std::min(line.find(']'), end), kErrorTag.size());
    if (tag != kOutputTag && tag != kErrorTag) {
      log_ += line + "\n";
    } else if (const size_t mark = line.find(kReportMark); mark != std::string::npos) {
      reports.push_back(read_report(line.substr(mark + 1)));
    } else {
      std::fprintf(tag == kOutputTag ? stdout : stderr, "%s\n", tag.data() + tag.size());
      std::fflush(stdout);
    }
  }
  return reports;
}

}  // namespace redco
