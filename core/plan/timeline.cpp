#include "core/plan/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/base/json.h"
#include "core/base/units.h"

namespace redco {
namespace {

using TraceJson = nlohmann::json;

// The spans of one stream follow each other in time.
std::string describe_traffic(const std::vector<const Span*>& spans) {
  std::vector<const Span*> computing;
  std::ranges::copy_if(spans, std::back_inserter(computing),
                       [](const Span* span) { return span->stream == Stream::compute; });
  double total = 0;
  double hidden = 0;
  for (const Span* span : spans) {
    if (!span->is_traffic) continue;
    total += span->seconds;
    const double end = span->start_seconds + span->seconds;
    auto other = std::ranges::partition_point(
        computing, [&](const Span* each) { return each->start_seconds + each->seconds <= span->start_seconds; });
    for (; other != computing.end() && (*other)->start_seconds < end; ++other) {
      hidden += std::min(end, (*other)->start_seconds + (*other)->seconds) -
                std::max(span->start_seconds, (*other)->start_seconds);
    }
  }
  return total == 0 ? ""
                    : fmt::format(": traffic {}, exposed {}", format_duration(total),
                                  format_duration(std::max(0.0, total - hidden)));
}

}  // namespace

std::string to_trace(const Timeline& timeline) {
  constexpr std::array kStreams = {"compute", "communication", "copy", "between hosts", "copy back"};
  std::map<int, std::vector<const Span*>> ranks;
  for (const Span& span : timeline) ranks[span.rank].push_back(&span);

  std::string events;
  const auto add = [&](const TraceJson& event) { events += (events.empty() ? "" : ",\n") + dump_json(event); };
  for (const auto& [rank, spans] : ranks) {
    const std::string name = fmt::format("rank {}{}", rank, describe_traffic(spans));
    add({{"ph", "M"}, {"name", "process_name"}, {"pid", rank}, {"args", {{"name", name}}}});
    // Perfetto takes equal numbers for one thread, whatever their processes.
    const int first_thread = 1 + rank * kStreamCount;
    for (int stream = 0; stream < kStreamCount; ++stream) {
      if (stream > static_cast<int>(Stream::copy) &&
          std::ranges::count(spans, static_cast<Stream>(stream), &Span::stream) == 0)
        continue;
      add({{"ph", "M"},
           {"name", "thread_name"},
           {"pid", rank},
           {"tid", first_thread + stream},
           {"args", {{"name", kStreams.at(stream)}}}});
    }
    for (const Span* span : spans) {
      TraceJson event{{"ph", "X"},
                      {"name", span->name},
                      {"pid", rank},
                      {"tid", first_thread + static_cast<int>(span->stream)},
                      {"ts", span->start_seconds * 1e6},
                      {"dur", span->seconds * 1e6}};
      if (!span->site.empty()) event["args"] = {{"site", span->site}};
      if (span->bytes > 0) event["args"] = {{"flops", span->flops}, {"bytes", span->bytes}};
      add(event);
    }
  }
  return "{\"traceEvents\": [\n" + events + "\n]}\n";
}

}  // namespace redco
