#include "cli/output/report.h"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "cli/output/terminal.h"
#include "core/base/text.h"
#include "core/data/length_losses.h"
#include "core/job/module_job.h"
#include "core/plan/provision.h"
#include "core/plan/remedies.h"
#include "core/plan/smaller_steps.h"
#include "core/plan/tensor_plans.h"
#include "core/plan/user_tactics.h"
#include "core/tasks/task.h"

namespace redco {
namespace {

constexpr size_t kAllText = 99;

std::string describe_shortfall(const Plan& plan) {
  if (plan.peak_bytes() <= plan.cluster.device_memory_bytes) {
    return fmt::format("{} of each host's memory, and a host has {}", format_bytes(plan.peak_host_bytes()),
                       format_bytes(plan.cluster.host_memory_bytes));
  }
  const std::string need = format_bytes(plan.peak_bytes());
  const std::string limit = fmt::format("{} ({} too little)", format_bytes(plan.cluster.device_memory_bytes),
                                        format_bytes(plan.peak_bytes() - plan.cluster.device_memory_bytes));
  if (plan.devices() == 1) return fmt::format("{} on its device, which has {}", need, limit);
  return fmt::format("{} on the fullest of {} devices, and they have {}", need, plan.devices(), limit);
}

std::string describe_mesh(const Plan& plan) {
  const Parallel& parallel = plan.parallel;
  std::vector<std::string> parts{describe_parallel(parallel)};
  const Strategy& strategy = plan.step.strategy;
  if (strategy.mesh.lanes() > 1) parts.push_back(counted(strategy.mesh.lanes(), "lane"));
  if (!strategy.host_axes.empty()) parts.emplace_back("collectives in two levels");
  if (const AxisList idle(idle_axes(strategy)); !idle.empty()) {
    parts.push_back(
        fmt::format("but no tactic uses {}, so its ranks repeat the same work", to_string(strategy.mesh, idle)));
  }
  const int count = plan.step.strategy.mesh.micro_batches();
  return fmt::format("{}; {} micro-batch{} of {}{}", join(parts, ", "), count, count == 1 ? "" : "es",
                     parallel.micro_batch_size == 1 ? "" : "up to ", counted(parallel.micro_batch_size, "row"));
}

std::string describe_data(const LoadedJob& job, const Plan& plan) {
  const bool is_dense = reads_dense_rows(job.spec);
  std::string batch = fmt::format("{}{} in a step", counted(job.data.shape.rows, "row"),
                                  is_dense ? "" : " of up to " + counted(job.data.shape.length, "token"));
  if (job.spec.privacy.is_on() && job.spec.dataset.shuffle)
    batch = fmt::format("a secret sample of about {} in a step", counted(job.spec.global_batch_size, "row"));
  if (job.shapes.rollouts) {
    batch += fmt::format(", which are the answers to {}; they are timed as if each took all of its {}",
                         counted(job.data.shape.rows / job.spec.rollouts.group_size(), "prompt"),
                         counted(job.shapes.rollouts->new_tokens, "new token"));
  } else if (plan.steps.size() > 1) {
    batch += fmt::format(", which takes one of {} shapes and on average {:.2g}% of the largest one's time",
                         plan.steps.size(), std::min(99.0, 100 * plan.step_seconds / plan.programs[0].seconds));
  }
  if (!job.data.has_rows()) return "none given; " + batch;
  if (const double padding = plan.padding_share; padding >= 0.005 && !job.shapes.rollouts)
    batch += fmt::format("; {:.0f}% of a step is padding", 100 * padding);
  const DatasetSummary& data = job.data.summary;
  const std::string held_out =
      data.held_out.rows > 0 ? fmt::format(", and {} held out", format_count(data.held_out.rows)) : "";
  const std::string amount = job.model.kind == ModelKind::vision || is_dense
                                 ? counted(data.totals.rows, is_dense ? "row" : "image")
                                 : counted(data.totals.tokens, "token") + " in " + counted(data.totals.rows, "row");
  return fmt::format("{}{}{}; {}", data.estimated ? "about " : "", amount, held_out, batch);
}

std::string describe_weights(const LoadedJob& job) {
  if (!job.spec.lora.is_on() && job.spec.model.freeze.empty())
    return job.spec.model.init == WeightInit::random ? ", from random weights" : "";
  int64_t trained = 0;
  for (const Node& node : job.workload.main().nodes) {
    const StateInfo* state = job.workload.main().state_of(node);
    if (state != nullptr && state->is_trained()) trained += element_count(job.workload.main().shape(node.outputs[0]));
  }
  if (!job.spec.lora.is_on()) return "; it trains " + counted(trained, "parameter");
  return fmt::format("{}; {} of rank {} trains {}", job.model.nf4 ? ", frozen in NF4" : "",
                     job.spec.lora.use_dora == true ? "DoRA" : "LoRA", job.spec.lora.r.value_or(0),
                     counted(trained, "parameter"));
}

std::string describe_time(const LoadedJob& job, const Plan& plan) {
  std::string text = fmt::format("{} a step, {} {}/s", format_duration(plan.step_seconds),
                                 format_count(std::llround(job.data.size.tokens_per_step / plan.step_seconds)),
                                 reads_dense_rows(job.spec) ? "rows" : "tokens");
  if (job.data.size.steps) {
    text +=
        fmt::format("; {}{} in {}", job.data.size.is_estimated ? "about " : "", counted(*job.data.size.steps, "step"),
                    format_duration(plan.step_seconds * static_cast<double>(*job.data.size.steps)));
  }
  const bool is_gpu = plan.cluster.target.backend == Backend::cuda;
  if (!plan.cluster.measured.empty()) return text + " (predicted from a measured profile)";
  return text + (is_gpu ? " (predicted from a data sheet)" : " (a guess; `redco profile` measures this machine)");
}

// "0-3,6"
std::string format_numbers(const std::vector<int>& numbers) {
  constexpr size_t kMostRuns = 3;
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return runs.size() > kMostRuns ? fmt::format("{},{},... ({})", runs[0], runs[1], numbers.size()) : join(runs, ",");
}

// A row for each way in which some blocks differ from the commonest layer. Only layers recompute.
Table block_lines(const Plan& plan) {
  struct Way {
    BlockParallel parallel;
    std::vector<std::string> names;
    std::vector<int> layers;
  };
  const Graph& graph = plan.step.sharded.graph;
  std::vector<Way> ways;
  for (int block = 0, layer = 0; block < std::ssize(graph.blocks); ++block) {
    BlockParallel parallel = parallel_of_block(graph, plan.step.strategy, block);
    const bool is_layer = graph.blocks[block].kind == Block::Kind::layer;
    BlockParallel common = plan.parallel.block;
    if (!is_layer) common.recompute = parallel.recompute;
    if (!is_layer) common.offload.activations = parallel.offload.activations;
    layer += is_layer ? 1 : 0;
    if (parallel == common) continue;
    auto way = std::ranges::find(ways, parallel, &Way::parallel);
    if (way == ways.end()) way = ways.insert(way, {parallel});
    is_layer ? way->layers.push_back(layer - 1) : way->names.push_back(graph.blocks[block].name);
  }
  Table lines;
  for (auto& [parallel, names, layers] : ways) {
    const bool lacks_recompute =
        !layers.empty() && parallel.recompute == Recompute::none && plan.parallel.block.recompute != Recompute::none;
    if (!layers.empty()) names.push_back((layers.size() == 1 ? "layer " : "layers ") + format_numbers(layers));
    lines.push_back({lines.empty() ? "except" : "",
                     fmt::format("{}: {}{}{}", join(names, ", "), describe_parallel({parallel}),
                                 lacks_recompute ? ", no recomputation" : "",
                                 plan.parallel.block.offload.any() && !parallel.offload.any() ? ", no offload" : "")});
  }
  return lines;
}

Table job_lines(const LoadedJob& job, const Plan& plan) {
  const JobSpec& spec = job.spec;
  std::string task(name_of(job.task()));
  if (task_of(job.task()).data.has_classes()) task += fmt::format(" into {} classes", job.config.class_names.size());
  if (job.data.has_rows() && !job.data.summary.used_columns.empty())
    task += ", from " + join(job.data.summary.used_columns, job.data.summary.used_columns.size() > 2 ? ", " : " and ");
  if (job.data.has_rows() && !job.data.summary.ignored_columns.empty())
    task += "; ignoring " + join(job.data.summary.ignored_columns, ", ");
  Table lines{{"model", fmt::format("{}, {}, {}{}",
                                    spec.model.path.empty() ? architecture_of(job.task(), job.model) : spec.model.path,
                                    counted(parameter_count(job.workload.main()), "parameter"), spec.precision_name(),
                                    describe_weights(job))},
              {"task", task},
              {"data", describe_data(job, plan)},
              {"mesh", fmt::format("{} x {}: {}", plan.devices(), plan.cluster.device_name, describe_mesh(plan))}};
  std::ranges::move(block_lines(plan), std::back_inserter(lines));
  return lines;
}

// "model.layers.3.mlp" is of the kind "model.layers.*.mlp", in layer 3.
std::pair<std::string, int> kind_and_layer(std::string name) {
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    const size_t end = name.find_first_not_of("0123456789", dot + 1);
    if (end == dot + 1 || end == std::string::npos || name[end] != '.') continue;
    const int layer = std::stoi(name.substr(dot + 1));
    return {name.replace(dot + 1, end - dot - 1, "*"), layer};
  }
  return {name, 0};
}

// A row for each kind of weight, or where its layers differ, for each set of them.
std::string weights_table(const Plan& plan, bool with_reasons) {
  Table table;
  std::map<std::vector<std::string>, std::vector<int>> layers;
  std::map<std::string, int> rows_of_kind;
  int hidden = 0;
  for (const TensorPlan& tensor : tensor_plans(plan.step)) {
    const bool is_vector =
        tensor.name.find(".bias") != std::string::npos || tensor.layout.find(' ') == std::string::npos;
    if (is_vector && !with_reasons) {
      ++hidden;
      continue;
    }
    const auto [kind, layer] = kind_and_layer(tensor.name);
    std::vector<std::string> row{kind, tensor.layout};
    if (with_reasons) row.push_back(tensor.reason);
    if (!layers.contains(row)) {
      table.push_back(row);
      ++rows_of_kind[kind];
    }
    layers[row].push_back(layer);
  }
  for (std::vector<std::string>& row : table) {
    if (rows_of_kind[row[0]] > 1) row[0].replace(row[0].find('*'), 1, "[" + format_numbers(layers[row]) + "]");
  }
  if (hidden > 0) table.push_back({fmt::format("{} biases and norms", hidden), "see --explain"});
  return format_table(table, kAllText);
}

std::string memory_table(const Plan& plan) {
  constexpr size_t kMostRows = 8;
  Table cells;
  std::map<std::vector<std::string>, std::vector<int>> ranks;
  for (int rank = 0; rank < plan.devices(); ++rank) {
    const Footprint& footprint = plan.footprints[rank];
    std::vector<std::string> row;
    for (const int64_t bytes : footprint.bytes_by_use) row.push_back(format_bytes(bytes));
    row.insert(row.end(), {format_bytes(footprint.reserved_bytes), format_bytes(footprint.peak_bytes())});
    if (plan.parallel.offload) row.push_back(format_bytes(footprint.host_bytes));
    if (!ranks.contains(row)) cells.push_back(row);
    ranks[row].push_back(rank);
  }
  Table table{{"ranks", "parameters", "gradients", "optimizer", "activations", "buffers", "reserved", "peak"}};
  if (plan.parallel.offload) table[0].emplace_back("on the host");
  for (size_t index = 0; index < cells.size(); ++index) {
    if (index + 1 == kMostRows && cells.size() > kMostRows) table.push_back({"..."});
    if (index + 1 >= kMostRows && index + 1 < cells.size()) continue;
    table.push_back(cells[index]);
    table.back().insert(table.back().begin(), format_numbers(ranks[cells[index]]));
  }
  return format_table(table, 1);
}

double hours_of(const LoadedJob& job, double step_seconds) {
  return step_seconds * static_cast<double>(job.data.size.steps.value_or(0)) / 3600;
}

std::string format_cost(double cost) {
  return cost < 100 ? fmt::format("{:.2f}", cost) : format_count(std::llround(cost));
}

std::string describe_cost(const LoadedJob& job, const Plan& plan, double price) {
  const double hourly = price * plan.devices();
  const double per_billion = hourly * plan.step_seconds / 3600 * 1e9 / job.data.size.tokens_per_step;
  const std::string total =
      job.data.size.steps ? format_cost(hourly * hours_of(job, plan.step_seconds)) + " in all; " : "";
  return fmt::format("{}{} an hour for all devices, {} for a billion tokens", total, format_cost(hourly),
                     format_cost(per_billion));
}

// Against the same plan on devices with room for everything.
std::string describe_offload(const LoadedJob& job, const Plan& plan) {
  Strategy without = plan.step.strategy;
  for (Tactic& tactic : without.tactics) tactic.what = {};
  const double seconds = price(job.workload, std::move(without), plan.cluster).step_seconds;
  int64_t host_bytes = 0;
  for (const Footprint& footprint : plan.footprints) host_bytes += footprint.host_bytes;
  return fmt::format("makes a step {:.1f} times as long, and needs {} of host memory in all{}",
                     plan.step_seconds / seconds, format_bytes(host_bytes),
                     job.spec.parallel.offload || !plan.fits() ? "" : "; parallel.offload=false rules it out");
}

std::string offers_section(const LoadedJob& job, const Plan& plan) {
  if (plan.device_counts.empty()) return {};
  const int fewest = plan.device_counts.front().devices;
  const std::string heading =
      fewest == plan.devices()
          ? fmt::format("It needs at least {}", counted(fewest, "device"))
          : fmt::format("It fits on {}, but {} are the fewest that cost at most {} times the least",
                        counted(fewest, "device"), plan.devices(), kMostExtraCost);
  return fmt::format("\n{}; the times for more are rougher\n{}", heading, format_table(offer_lines(job, plan), 0));
}

std::string weights_section(const Plan& plan) {
  if (std::ranges::none_of(tensor_plans(plan.step), [](const TensorPlan& tensor) { return tensor.shards > 1; }))
    return {};
  return "\nWeights (a/t: dimension a is split over axis t)\n" + weights_table(plan, /*with_reasons=*/false);
}

std::string describe_traffic(const Plan& plan) {
  std::vector<std::string> kinds;
  for (const auto& [kind, count, bytes] : plan.traffic) {
    kinds.push_back(fmt::format("{} {} ({})", format_count(count), kind, format_bytes(bytes)));
  }
  return kinds.empty() ? "none" : join(kinds, ", ");
}

}  // namespace

std::string describe_parallel(const Parallel& parallel) {
  std::vector<std::string> parts;
  if (parallel.pipeline > 1) {
    const std::string shares = parallel.virtual_stages > 1 ? fmt::format(" x{}", parallel.virtual_stages) : "";
    parts.push_back(fmt::format("pipeline {} ({}{})", parallel.pipeline, name_of(parallel.schedule), shares));
  }
  if (parallel.block.data > 1) parts.push_back(fmt::format("data {} (d)", parallel.block.data));
  if (parallel.block.expert > 1) parts.push_back(fmt::format("expert {}", parallel.block.expert));
  if (parallel.context > 1) parts.push_back(fmt::format("context {} (x)", parallel.context));
  if (parallel.block.tensor > 1) parts.push_back(fmt::format("tensor {} (t)", parallel.block.tensor));
  if (parts.empty()) parts.emplace_back("no split");
  if (parallel.block.zero > 0) parts.push_back(fmt::format("ZeRO {}", parallel.block.zero));
  if (parallel.block.sequence && parallel.block.tensor > 1) parts.emplace_back("sequence");
  if (parallel.block.recompute != Recompute::none) {
    parts.push_back(fmt::format("{} recomputation", name_of(parallel.block.recompute)));
  }
  if (parallel.block.offload.any()) parts.push_back("offload (" + join(parallel.block.offload.words(), ", ") + ")");
  if (parallel.overlap) parts.emplace_back("overlap");
  return join(parts, ", ");
}

std::string describe_verdict(const Plan& plan) {
  if (!plan.fits()) return fmt::format("This job does not fit: it needs {}.", describe_shortfall(plan));
  const std::string need = fmt::format("needs at most {} of the {} on each device.", format_bytes(plan.peak_bytes()),
                                       format_bytes(plan.cluster.device_memory_bytes));
  if (!plan.faster_on_fewer) return "This job fits: it " + need;
  const auto [devices, step_seconds] = *plan.faster_on_fewer;
  return fmt::format("This job fits, but is faster with devices={}: {} a step, against {} on {}.\nOn {} it {}", devices,
                     format_duration(step_seconds), format_duration(plan.step_seconds), plan.devices(), plan.devices(),
                     need);
}

Table summary_lines(const LoadedJob& job, const Plan& plan) {
  Table lines = job_lines(job, plan);
  lines.push_back({"time", describe_time(job, plan)});
  if (const std::optional<double> price = job.spec.cluster.price)
    lines.push_back({"cost", describe_cost(job, plan, *price)});
  if (plan.parallel.offload) lines.push_back({"offload", describe_offload(job, plan)});
  if (const std::string way = plan.attention.describe(); !way.empty()) lines.push_back({"attention", way});
  return lines;
}

Table offer_lines(const LoadedJob& job, const Plan& plan) {
  if (plan.device_counts.empty()) return {};
  const std::optional<double> price = job.spec.cluster.price;
  Table table{{"devices", "a step"}};
  if (job.data.size.steps) table[0].insert(table[0].end(), {"in all", "device-hours"});
  table[0].emplace_back(job.data.size.steps && price ? "cost" : "relative cost");
  for (const auto& [devices, step_seconds] : plan.device_counts) {
    std::vector<std::string>& row =
        table.emplace_back(std::vector{format_count(devices), format_duration(step_seconds)});
    const double hours = hours_of(job, step_seconds);
    if (job.data.size.steps)
      row.insert(row.end(), {format_duration(hours * 3600), fmt::format("{:.1f}", hours * devices)});
    row.push_back(job.data.size.steps && price
                      ? format_cost(*price * hours * devices)
                      : fmt::format("{:.2f}", devices * step_seconds / (plan.devices() * plan.step_seconds)));
  }
  return table;
}

std::string describe_plan(const LoadedJob& job, const Plan& plan) {
  const std::string traffic =
      plan.traffic.empty()
          ? ""
          : fmt::format(
                "\nCollectives in a full step, on rank 0\n  {}\n"
                "  the busiest rank spends {} on them; what is not hidden lengthens the step by {}\n",
                describe_traffic(plan), format_duration(plan.traffic_seconds), format_duration(plan.exposed_seconds));
  return fmt::format("{}\n{}{}\nMemory at the peak\n{}{}{}", describe_verdict(plan),
                     format_table(summary_lines(job, plan), kAllText), weights_section(plan), memory_table(plan),
                     traffic, offers_section(job, plan));
}

std::string explain_plan(const LoadedJob& job, const Plan& plan) {
  const Strategy& whole = plan.step.strategy;
  Table table{{"after", "peak", "collectives in a step"}};
  for (size_t count = 0; count <= whole.tactics.size(); ++count) {
    Strategy part = whole;
    part.tactics.resize(count);
    const Plan partial = price(job.workload.main(), std::move(part), plan.cluster);
    table.push_back(
        {count == 0 ? "no tactic"
                    : fmt::format("{}. {}", count, describe(whole.tactics[count - 1], whole.mesh, job.workload.main())),
         format_bytes(partial.peak_bytes()), describe_traffic(partial)});
  }
  return fmt::format("\nTactics\n{}\nWhy each weight has its layout\n{}", format_table(table, kAllText),
                     weights_table(plan, /*with_reasons=*/true));
}

std::string describe_run(const LoadedJob& job, const Plan& plan) {
  Table lines = job_lines(job, plan);
  lines.push_back({"memory", fmt::format("at most {} of the {} on each device", format_bytes(plan.peak_bytes()),
                                         format_bytes(plan.cluster.device_memory_bytes))});
  return fmt::format("training into {}\n{}", job.spec.output_dir.string(), format_table(lines, kAllText));
}

void note_idle_devices(const LoadedJob& job, const Plan& plan) {
  constexpr double kLeastBusy = 0.8;
  constexpr double kAim = 0.9;
  const Parallel& parallel = plan.parallel;
  const int64_t rows = job.spec.global_batch_size;
  if (job.data.has_rows() && job.data.summary.totals.rows <= rows) return;
  // Filling and draining the pipeline takes as long as so many micro-batches, which are at best of one row.
  const int shrinkage = parallel.schedule == PipelineSchedule::zero_bubble ? 3 : parallel.virtual_stages;
  const double bubble_rows =
      (parallel.pipeline - 1.0) / shrinkage * static_cast<double>(job.spec.parallel.micro_batch_size.value_or(1));
  const int64_t data = parallel.block.data;
  const int64_t rank_rows = ceil_div(rows, data);
  const double busy =
      static_cast<double>(rows) / static_cast<double>(data) / (static_cast<double>(rank_rows) + bubble_rows);
  if (busy >= kLeastBusy) return;
  const int64_t better = data * std::max<int64_t>(rank_rows, std::llround(bubble_rows * kAim / (1 - kAim)));
  print_note(
      fmt::format("with {} in a step, this plan's devices wait for {:.0f}% of the time or more; "
                  "global_batch_size: {} would keep them busier",
                  counted(rows, "row"), 100 * (1 - busy), better));
}

void note_savings(const LoadedJob& job, const Plan& plan) {
  if (!plan.parallel.offload || job.spec.parallel.offload) return;
  std::vector<std::string> offers;
  for (const Remedy& saving : find_savings(job.model, job.data.shape, job.workload, job.spec, plan))
    offers.push_back(fmt::format("{:.1f} times as fast with {}",
                                 plan.programs[0].seconds / saving.step_seconds.value_or(1), saving.change));
  if (!offers.empty())
    print_note(fmt::format("this job is offloaded. For a little precision, it would be {}", join(offers, ", or ")));
}

void refuse_plan(const LoadedJob& job, const Plan& plan) {
  std::vector<std::string> changes;
  int64_t shortest = kShortestRemedy;
  for (const auto& [change, peak_bytes, max_length, step_seconds] :
       find_remedies(job.model, job.data.shape, job.workload, job.spec, plan)) {
    changes.push_back(fmt::format("with {} ({}{})", change, format_bytes(peak_bytes),
                                  step_seconds ? ", " + format_duration(*step_seconds) + " a step" : ""));
    shortest = max_length.value_or(shortest);
  }
  std::vector<std::string> lines{"this job needs " + describe_shortfall(plan),
                                 changes.empty()
                                     ? "No single change makes it fit: it needs more memory, or a smaller model"
                                     : "It fits " + join(changes, ", or ")};
  if (job.data.has_rows()) {
    std::ranges::move(describe_length_losses(job.data.summary, job.spec.dataset.overlong, shortest),
                      std::back_inserter(lines));
  }
  throw Error(ErrorKind::does_not_fit, join(lines, ".\n       ") + '.');
}

}  // namespace redco
