#include "cli/output/html.h"

#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "cli/output/report.h"
#include "core/base/encoding.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace redco {
namespace {

constexpr std::string_view kStyle = R"(
body { font: 15px/1.4 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em; color: #222; }
.verdict { font-size: 1.15em; white-space: pre-line; } .summary td:first-child { color: #666; vertical-align: top; }
table { border-collapse: collapse; } th, td { text-align: left; padding: .15em 1.5em .15em 0; }
th { border-bottom: 1px solid #999; } svg { width: 100%; } svg text { font-size: 11px; }
.key { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 1em; }
)";

constexpr std::array kColours = {"#4477aa", "#66ccee", "#228833", "#ccbb44", "#ee6677", "#bbbbbb"};
constexpr int kLabelWidth = 130;
constexpr int kBarWidth = 800;
constexpr int kRowHeight = 18;

// Names come from users' files.
std::string escape(std::string_view text) {
  std::string escaped;
  for (const char letter : with_visible_controls(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    escaped += is_markup ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return escaped;
}

std::string table(const Table& rows, bool has_heading = true) {
  std::string html = has_heading ? "<table>\n" : "<table class=\"summary\">\n";
  for (const std::vector<std::string>& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row)
      html += fmt::format("<{0}>{1}</{0}>", has_heading && &row == rows.data() ? "th" : "td", escape(cell));
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

// Rows of bars, whose lengths are shares of the whole width.
class Chart {
 public:
  explicit Chart(std::vector<std::string> series) : series_(std::move(series)) {}

  void begin_row(std::string_view label, std::string_view figure = "") {
    top_ += kRowHeight;
    body_ += fmt::format(R"(<text x="0" y="{0}">{1}</text><text x="{2}" y="{0}">{3}</text>)", top_ + 12, escape(label),
                         kLabelWidth + kBarWidth + 6, escape(figure));
    body_ += '\n';
  }

  void add_bar(size_t series, double begin, double length, std::string_view tip) {
    body_ += fmt::format(R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="{}" fill="{}"><title>{}</title></rect>)",
                         kLabelWidth + begin * kBarWidth, top_, length * kBarWidth, kRowHeight - 3, kColours.at(series),
                         escape(tip));
  }

  // These two go after the last row. A rule crosses all the rows, and has its label below them.
  void add_rule(double at, std::string_view label, std::string_view colour, int depth = 1) {
    body_ += fmt::format(R"(<line x1="{0:.2f}" x2="{0:.2f}" y1="0" y2="{1}" stroke="{2}" stroke-opacity=".6"/>)"
                         R"(<text x="{0:.2f}" y="{3}" text-anchor="middle" fill="{2}">{4}</text>)",
                         kLabelWidth + at * kBarWidth, top_ + depth * kRowHeight, colour,
                         top_ + depth * kRowHeight + 12, escape(label));
    body_ += '\n';
    depth_ = std::max(depth_, depth);
  }

  // Rules at round numbers, where the whole width is `whole`.
  void add_axis(double whole, const std::function<std::string(double)>& label) {
    double step = std::pow(10, std::floor(std::log10(whole)) - 1);
    for (const double factor : {2.0, 2.5, 2.0, 2.0}) step *= whole / step > 8 ? factor : 1;
    for (int tick = 0; tick * step <= whole; ++tick)
      add_rule(tick * step / whole, tick == 0 ? "0" : label(tick * step), "#777");
  }

  std::string html() const {
    std::string key;
    for (size_t index = 0; index < series_.size(); ++index) {
      key += fmt::format(R"(<span class="key" style="background: {}"></span>{})", kColours.at(index), series_[index]);
    }
    return fmt::format("<p>{}</p>\n<svg viewBox=\"0 0 {} {}\">\n{}</svg>\n", key, kLabelWidth + kBarWidth + 70,
                       top_ + (1 + depth_) * kRowHeight, body_);
  }

 private:
  std::vector<std::string> series_;
  std::string body_;
  int top_ = -kRowHeight;
  int depth_ = 0;  // the rows of labels below the bars
};

std::string memory_chart(const Plan& plan) {
  const std::vector<std::string> uses{"parameters", "gradients", "optimizer", "activations", "buffers", "reserved"};
  const auto whole = static_cast<double>(std::max(plan.peak_bytes(), plan.cluster.device_memory_bytes));
  const std::vector<int> like_ranks = find_like_ranks(plan.step);
  Chart chart(uses);
  for (int rank = 0; rank < plan.devices(); ++rank) {
    if (like_ranks[rank] != rank) continue;
    const Footprint& footprint = plan.footprints[rank];
    const auto others = std::ranges::count(like_ranks, rank) - 1;
    chart.begin_row(fmt::format("rank {}{}", rank, others > 0 ? fmt::format(" and {} more", others) : ""),
                    format_bytes(footprint.peak_bytes()));
    double begin = 0;
    for (size_t use = 0; use < uses.size(); ++use) {
      const int64_t bytes = use < kUseCount ? footprint.bytes_by_use[use] : footprint.reserved_bytes;
      chart.add_bar(use, begin, static_cast<double>(bytes) / whole, uses[use] + ": " + format_bytes(bytes));
      begin += static_cast<double>(bytes) / whole;
    }
  }
  const int64_t limit = plan.cluster.device_memory_bytes;
  chart.add_rule(static_cast<double>(limit) / whole, "the limit, " + format_bytes(limit), "#c00");
  return chart.html();
}

// A step may have millions of spans, so each column of the picture shows only what takes most of its time.
std::string timeline_chart(const Timeline& timeline, double step_seconds) {
  const std::vector<std::string> kinds{"forward", "backward", "update", "copies", "traffic"};
  using Column = std::array<double, 5>;
  std::map<std::pair<int, Stream>, std::vector<Column>> rows;
  for (const Span& span : timeline) {
    size_t kind = span.is_traffic ? 4 : 3;
    for (size_t phase = 0; phase < 3 && span.stream == Stream::compute; ++phase) {
      if (span.site.ends_with(kinds[phase])) kind = phase;
    }
    std::vector<Column>& columns = rows.try_emplace({span.rank, span.stream}, kBarWidth).first->second;
    const double begin = span.start_seconds / step_seconds * kBarWidth;
    const double end = std::min<double>(kBarWidth, begin + span.seconds / step_seconds * kBarWidth);
    for (auto column = static_cast<int>(begin); column < end; ++column) {
      columns[column][kind] += std::min(end, column + 1.0) - std::max<double>(begin, column);
    }
  }

  constexpr std::array kStreams = {"compute", "network", "copy", "hosts"};
  Chart chart(kinds);
  for (const auto& [row, columns] : rows) {
    std::vector<int> shown;
    double owed = 0;  // so that a stream that is busy a tenth of the time fills a tenth of its columns
    for (const Column& column : columns) {
      const double busy = std::reduce(column.begin(), column.end());
      owed += busy;
      shown.push_back(busy > 0 && owed >= 0.5 ? static_cast<int>(std::ranges::max_element(column) - column.begin())
                                              : -1);
      owed -= shown.back() >= 0 ? 1 : 0;
    }
    if (std::ranges::max(shown) < 0) continue;
    chart.begin_row(fmt::format("rank {}, {}", row.first, kStreams.at(static_cast<size_t>(row.second))));
    for (int begin = 0, end = 0; begin < kBarWidth; begin = end) {
      while (end < kBarWidth && shown[end] == shown[begin]) ++end;
      if (shown[begin] >= 0)
        chart.add_bar(shown[begin], 1.0 * begin / kBarWidth, 1.0 * (end - begin) / kBarWidth, kinds[shown[begin]]);
    }
  }
  chart.add_axis(step_seconds, [&](double seconds) {
    return step_seconds < 1 ? fmt::format("{:g} ms", 1000 * seconds) : fmt::format("{:g} s", seconds);
  });
  return chart.html();
}

// A row for each stage and a cell for each rank, with gaps between the groups. A large mesh shows only its corner.
std::string mesh_picture(const Plan& plan) {
  constexpr int kMostStages = 16;
  constexpr int kMostRanks = 32;
  constexpr int kCell = 21;
  const Mesh& mesh = plan.step.strategy.mesh;
  const int tensor = mesh.size(mesh.named(kTensorAxis).set());
  const int context = mesh.size(mesh.named(kContextAxis).set());
  const int stage_ranks = mesh.devices() / mesh.stages;
  const int stages = std::min(mesh.stages, kMostStages);
  std::string body;
  for (int stage = 0; stage < stages; ++stage) {
    const int top = stage * (kCell + 4);
    body += fmt::format(R"(<text x="0" y="{}">{}</text>)", top + 14,
                        mesh.stages > 1 ? fmt::format("stage {}", stage) : "ranks");
    int left = kLabelWidth;
    for (int index = 0; index < std::min(stage_ranks, kMostRanks); ++index) {
      const int rank = stage * stage_ranks + index;
      const int host = rank / plan.cluster.devices_per_host;
      body += fmt::format(
          R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}"><title>rank {} on host {}: d={} x={} t={}</title></rect>)",
          left, top, kCell - 1, kCell, kColours.at(host % kColours.size()), rank, host, index / tensor / context,
          index / tensor % context, index % tensor);
      left += kCell + ((index + 1) % tensor == 0 ? 2 : 0) + ((index + 1) % (tensor * context) == 0 ? 3 : 0);
    }
    if (stage_ranks > kMostRanks)
      body += fmt::format(R"(<text x="{}" y="{}">+{}</text>)", left, top + 14, stage_ranks - kMostRanks);
    body += '\n';
  }
  return fmt::format(
      "<p>Each square is a device, coloured by its host. {}Squares that touch split the same tensors.{}</p>\n"
      "<svg viewBox=\"0 0 {} {}\">\n{}</svg>\n",
      mesh.stages > 1 ? "Each row is a stage of the pipeline. " : "",
      mesh.stages > stages ? fmt::format(" These are the first {} of {} stages.", stages, mesh.stages) : "",
      kLabelWidth + kBarWidth + 70, stages * (kCell + 4), body);
}

std::string cost_section(const LoadedJob& job, const Plan& plan) {
  if (plan.device_counts.empty()) return {};
  const auto cost_of = [](const Offer& offer) { return offer.devices * offer.step_seconds; };
  const double dearest = cost_of(std::ranges::max(plan.device_counts, {}, cost_of));
  const Table lines = offer_lines(job, plan);
  Chart chart({"chosen", "others"});
  for (size_t index = 0; index < plan.device_counts.size(); ++index) {
    const Offer& offer = plan.device_counts[index];
    const std::string& figure = lines[index + 1].back();
    chart.begin_row(counted(offer.devices, "device"), figure);
    chart.add_bar(offer.devices == plan.devices() ? 0 : 1, 0, cost_of(offer) / dearest,
                  lines[0].back() + ": " + figure);
  }
  return "<h2>Cost against the number of devices</h2>\n" + chart.html() + table(lines);
}

std::string blocks_table(const Plan& plan) {
  const Graph& graph = plan.step.sharded.graph;
  const Strategy& strategy = plan.step.strategy;
  Table rows{{"from", "to", "stage", "strategy"}};
  for (int block = 0; block < std::ssize(graph.blocks); ++block) {
    const std::string& name = graph.blocks[block].name;
    std::vector<std::string> row{name, name, std::to_string(strategy.stage_of(block)),
                                 describe_parallel({parallel_of_block(graph, strategy, block)})};
    if (row[2] == rows.back()[2] && row[3] == rows.back()[3]) {
      rows.back()[1] = name;
    } else {
      rows.push_back(std::move(row));
    }
  }
  return table(rows);
}

std::string alternatives_table(const Plan& plan) {
  if (plan.alternatives.empty()) return "<p>No other plan was compiled.</p>\n";
  Table rows{{"plan", "rows at a time", "a step", "peak", "fits"}};
  for (const auto& [parallel, step_seconds, peak_bytes, fits] : plan.alternatives) {
    rows.push_back({describe_parallel(parallel), std::to_string(parallel.micro_batch_size),
                    format_duration(step_seconds), format_bytes(peak_bytes), fits ? "yes" : "no"});
  }
  return table(rows);
}

}  // namespace

std::string to_html(const LoadedJob& job, const Plan& plan, const Timeline& timeline) {
  double step_seconds = 0;  // of the step's largest shape, where the plan has the mean
  for (const Span& span : timeline) step_seconds = std::max(step_seconds, span.start_seconds + span.seconds);
  const std::string title = escape(
      "The plan for " + (job.spec.model.path.empty() ? architecture_of(job.task(), job.model) : job.spec.model.path));
  std::string html = fmt::format(
      "<!doctype html>\n<html lang=\"en\">\n<meta "
      "charset=\"utf-8\">\n<title>{0}</title>\n<style>{1}</style>\n<h1>{0}</h1>\n",
      title, kStyle);
  html += fmt::format("<p class=\"verdict\">{}</p>\n", escape(describe_verdict(plan)));
  html += table(summary_lines(job, plan), /*has_heading=*/false);
  if (plan.devices() > 1) html += "<h2>Mesh</h2>\n" + mesh_picture(plan);
  html += "<h2>Blocks</h2>\n" + blocks_table(plan);
  html += "<h2>Memory at the peak</h2>\n" + memory_chart(plan);
  html += fmt::format("<h2>One step of {}, as simulated</h2>\n", format_duration(step_seconds));
  html += timeline_chart(timeline, step_seconds) + cost_section(job, plan);
  return html + "<h2>Runners-up</h2>\n" + alternatives_table(plan) + "</html>\n";
}

}  // namespace redco
