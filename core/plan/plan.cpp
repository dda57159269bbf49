#include "core/plan/plan.h"

#include <fmt/format.h>

#include <atomic>
#include <map>
#include <numeric>

#include "core/base/workers.h"
#include "core/cost/times.h"
#include "core/device/cuda_attention.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/movement.h"
#include "core/ir/print.h"
#include "core/plan/later_graphs.h"
#include "core/plan/simulate.h"
#include "core/schedule/link.h"
#include "core/workload/step.h"

namespace redco {
namespace {

Cluster timed_cluster(const Plan& plan) {
  const Mesh& mesh = plan.step.strategy.mesh;
  const auto size_of = [&](std::string_view axis) { return mesh.size(mesh.named(axis).set()); };
  Cluster timed = plan.cluster;
  timed.devices_per_host =
      timed_host_size(timed, mesh.stages, size_of(kDataAxis), size_of(kContextAxis), size_of(kTensorAxis));
  return timed;
}

int64_t instruction_count(const Program& program) {
  int64_t count = 0;
  for (const Segment& segment : program.segments) count += std::ssize(segment.instructions);
  return count;
}

double total_flops(const Graph& graph) {
  const std::vector<double> flops = flops_of_blocks(graph);
  return std::reduce(flops.begin(), flops.end());
}

void set_times(ProgramCost& cost, const Plan& plan, const Graph& graph, const std::vector<Program>& stages) {
  const StepTime time = simulate_step(timed_cluster(plan), stages);
  cost = {time.seconds, time.traffic_seconds, time.exposed_seconds, total_flops(graph), std::move(cost.arena_bytes)};
}

int64_t own_arena_bytes(const Program& program) {
  return std::reduce(program.peak_bytes_by_use.begin(), program.peak_bytes_by_use.end());
}

}  // namespace

void AttentionPaths::add(const Program& program, const Cluster& cluster) {
  if (cluster.target.backend != Backend::cuda) return;
  for (const Segment& segment : program.segments) {
    for (const Instruction& instruction : segment.instructions) {
      const auto* launch = std::get_if<Launch>(&instruction.work);
      if (launch == nullptr || !is_attention(*launch->call)) continue;
      const auto [path, reason] = cluster.fuses_attention
                                      ? cuda_attention_choice(cluster.target, *launch->call)
                                      : AttentionChoice{AttentionPath::tiled, "the cluster file says so"};
      has_cudnn |= is_cudnn(path);
      if (path == AttentionPath::cudnn && !suits_ragged_form(cluster.target, attention_geometry(*launch->call)))
        packing_slowdown = std::max(packing_slowdown, flash_slowdown(cluster.target, *launch->call));
      has_flash |= path == AttentionPath::flash;
      if (reason_to_tile.empty()) reason_to_tile = reason;
    }
  }
}

std::string AttentionPaths::describe() const {
  if (!reason_to_tile.empty())
    return fmt::format("{}tiled, because {}", has_cudnn || has_flash ? "partly " : "", reason_to_tile);
  if (has_flash) return has_cudnn ? "fused, by cuDNN and by redco's own kernels" : "fused, by redco's own kernels";
  return has_cudnn ? "fused, by cuDNN" : "";
}

void Plan::weigh_programs(std::span<const double> runs) {
  step_seconds = traffic_seconds = exposed_seconds = model_flops = 0;
  for (size_t index = 0; index < runs.size(); ++index) {
    step_seconds += runs[index] * programs[index].seconds;
    traffic_seconds += runs[index] * programs[index].traffic_seconds;
    exposed_seconds += runs[index] * programs[index].exposed_seconds;
    model_flops += runs[index] * programs[index].flops;
  }
}

int64_t Plan::peak_bytes() const { return std::ranges::max(footprints, {}, &Footprint::peak_bytes).peak_bytes(); }

int64_t Plan::peak_host_bytes() const {
  std::map<int, int64_t> hosts;
  int64_t peak = 0;
  for (int rank = 0; rank < devices(); ++rank) {
    peak = std::max(peak, hosts[rank / cluster.devices_per_host] += footprints[rank].host_bytes);
  }
  return peak;
}

double Plan::fullness() const {
  return std::max(static_cast<double>(peak_bytes()) / static_cast<double>(cluster.device_memory_bytes),
                  static_cast<double>(peak_host_bytes()) / static_cast<double>(cluster.host_memory_bytes));
}

Plan price(const Graph& step, Strategy strategy, const Cluster& cluster) {
  Plan plan{.cluster = cluster, .parallel = parallel_of(step, strategy)};
  plan.step = compile_step(step, std::move(strategy));

  const std::vector<int> like_ranks = find_like_ranks(plan.step);
  const int ranks_in_stage = plan.devices() / plan.parallel.pipeline;
  std::vector<Program> stages(plan.parallel.pipeline);
  plan.footprints.resize(plan.devices());
  std::atomic<int64_t> instructions = 0;
  for_each_in_parallel(plan.devices(), [&](int rank) {
    if (like_ranks[rank] != rank) return;
    Program program = compile_program(plan.step, cluster.target, rank);
    plan.footprints[rank] = footprint_of(plan.step, program, cluster);
    instructions += instruction_count(program);
    if (rank % ranks_in_stage == 0) stages[rank / ranks_in_stage] = std::move(program);
  });
  for (int rank = 0; rank < plan.devices(); ++rank) plan.footprints[rank] = plan.footprints[like_ranks[rank]];
  plan.instructions = instructions;
  ProgramCost& cost = plan.programs.emplace_back();
  for (const Footprint& footprint : plan.footprints)
    cost.arena_bytes.push_back(footprint.peak_bytes() - footprint.reserved_bytes);
  set_times(cost, plan, step, stages);
  plan.weigh_programs(std::array{1.0});
  plan.traffic = traffic_of(stages[0]);
  for (const Program& program : stages) plan.attention.add(program, cluster);
  // Freeing millions of small blocks takes a good part of the time that making them did.
  for_each_in_parallel(plan.parallel.pipeline, [&](int stage) { stages[stage] = {}; });
  return plan;
}

void add_later_graphs(Plan& plan, const Workload& workload) {
  plan.steps = workload.steps;
  if (workload.graphs.size() > 1) {
    const std::vector<CompiledStep> later = compile_later_graphs(plan.step, workload, plan.cluster.target.backend);
    const std::vector<int> like_ranks = find_like_ranks(plan.step, later);
    const int ranks_in_stage = plan.devices() / plan.parallel.pipeline;
    plan.programs.resize(1);
    plan.programs.resize(workload.graphs.size(), {.arena_bytes = std::vector<int64_t>(plan.devices())});
    // For each graph, the program of each stage's first rank.
    std::vector stages(workload.graphs.size(), std::vector<Program>(plan.parallel.pipeline));
    std::vector<int> distinct_ranks;
    std::ranges::copy_if(like_ranks, std::back_inserter(distinct_ranks),
                         [rank = 0](int like) mutable { return like == rank++; });
    for_each_in_parallel(static_cast<int>(distinct_ranks.size()), [&](int number) {
      const int rank = distinct_ranks[number];
      std::vector<Program> programs = link_programs(plan.step, later, plan.cluster.target, rank);
      plan.footprints[rank] = footprint_of(plan.step, later, programs, plan.cluster);
      for (size_t index = 1; index < programs.size(); ++index) {
        plan.programs[index].arena_bytes[rank] = own_arena_bytes(programs[index]);
        if (rank % ranks_in_stage == 0) stages[index][rank / ranks_in_stage] = std::move(programs[index]);
      }
    });
    for (int rank = 0; rank < plan.devices(); ++rank) {
      plan.footprints[rank] = plan.footprints[like_ranks[rank]];
      for (ProgramCost& cost : std::span(plan.programs).subspan(1))
        cost.arena_bytes[rank] = cost.arena_bytes[like_ranks[rank]];
    }
    for (const std::vector<Program>& programs : std::span(stages).subspan(1)) {
      for (const Program& program : programs) {
        plan.attention.add(program, plan.cluster);
        plan.instructions += instruction_count(program);
      }
    }
    for_each_in_parallel(static_cast<int>(later.size()), [&](int before) {
      const auto& [name, graph, runs] = workload.graphs[before + 1];
      if (runs > 0) set_times(plan.programs[before + 1], plan, graph, stages[before + 1]);
      stages[before + 1] = {};
    });
    plan.weigh_programs(workload.runs());
  }
  plan.footprints[0].add_host_bytes(workload.host_bytes, plan.cluster);
}

Timeline simulate_timeline(const Plan& plan) {
  std::vector<Program> stages(plan.parallel.pipeline);
  for_each_in_parallel(plan.parallel.pipeline, [&](int stage) {
    stages[stage] = compile_program(plan.step, plan.cluster.target, plan.step.strategy.mesh.rank_of({stage}));
  });
  const Graph& graph = plan.step.sharded.graph;
  Timeline timeline;
  simulate_step(timed_cluster(plan), stages,
                [&](const Program& program, const Instruction& instruction, double start, double seconds) {
                  const Node& node = graph.nodes[instruction.node];
                  const auto* launch = std::get_if<Launch>(&instruction.work);
                  const bool is_traffic = std::holds_alternative<Collect>(instruction.work) ||
                                          std::holds_alternative<Exchange>(instruction.work);
                  std::string_view name = "copy";
                  if (launch != nullptr) name = launch->call->op.name();
                  if (is_traffic) name = name_of(node.op.get<Reshard>().kind);
                  timeline.push_back({program.rank, instruction.stream, std::string(name), start, seconds, is_traffic,
                                      to_string(graph, node.site)});
                });
  return timeline;
}

std::vector<Traffic> traffic_of(const Program& program) {
  std::map<std::string_view, Traffic> kinds;
  for (const Segment& segment : program.segments) {
    const auto add = [&](std::string_view kind, int64_t bytes) {
      Traffic& traffic = kinds.try_emplace(kind, Traffic{std::string(kind)}).first->second;
      traffic.count += segment.repeats;
      traffic.bytes += segment.repeats * bytes;
    };
    for (const Instruction& instruction : segment.instructions) {
      if (const auto* collect = std::get_if<Collect>(&instruction.work)) add(name_of(collect->kind), collect->bytes());
      const auto* exchange = std::get_if<Exchange>(&instruction.work);
      if (exchange == nullptr) continue;
      int64_t sent_bytes = 0;
      for (const Exchange::Part& send : exchange->sends) sent_bytes += send.data.bytes;
      if (!exchange->crosses_stages) {
        add("all_to_all", sent_bytes);
        continue;
      }
      for (const Exchange::Part& send : exchange->sends) add("send", send.data.bytes);
      for (const Exchange::Part& receive : exchange->receives) add("receive", receive.data.bytes);
    }
  }
  std::vector<Traffic> traffic;
  for (const auto& [kind, total] : kinds) traffic.push_back(total);
  return traffic;
}

double model_flops_utilization(const Plan& plan, DType precision) {
  return plan.model_flops / (plan.step_seconds * plan.devices() * peak_flops_per_second(plan.cluster, precision));
}

}  // namespace redco
