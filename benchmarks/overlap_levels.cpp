// Simulates Llama 3.1 8B with overlap's three levels switched on one after another.
// "Off" is the plan with no overlap, lanes, slack or two levels. The last column compares it with the best plan under
// the same pins that has no overlap, which may put the spare memory to other uses.
#include <fmt/format.h>

#include "core/plan/planner.h"
#include "core/plan/simulate.h"
#include "core/schedule/emit.h"
#include "core/schedule/events.h"
#include "core/schedule/offload.h"
#include "core/workload/step.h"

namespace redco {
namespace {

constexpr const char* kConfig = R"({"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096,
    "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256,
    "max_position_embeddings": 131072})";
constexpr int64_t kLength = 4096;

enum class Level : uint8_t { operation, layer };

struct Case {
  std::string_view preset;
  int devices = 1;
  double network_gbps = 0;  // of a host, if there are several
  int64_t rows = 1;
  ParallelPins pins;
};

// Makes the computation wait for all but the activations' collectives, since hiding the rest is the model level's work.
void block_bulk_traffic(Program& program, const CompiledStep& step) {
  constexpr Event kUnusedEvent = 1 << 16;
  for (Segment& segment : program.segments) {
    std::vector<Instruction> blocking;
    for (const Instruction& instruction : segment.instructions) {
      blocking.push_back(instruction);
      const bool is_aside = instruction.stream != Stream::compute && instruction.node >= 0;
      if (!is_aside || is_urgent(step.sharded, step.agenda, {instruction.node})) continue;
      blocking.push_back({Record{kUnusedEvent}, instruction.stream});
      blocking.push_back({Wait{kUnusedEvent}, Stream::compute});
    }
    segment.instructions = std::move(blocking);
  }
}

double seconds_up_to(Level level, const Graph& graph, Strategy strategy, const Cluster& cluster) {
  strategy.pipeline_slack = false;
  strategy.overlap = level == Level::layer;  // without it, the weight gradients stay where they were
  const CompiledStep step = compile_step(graph, strategy);
  std::vector<Program> stages;
  for (int stage = 0; stage < strategy.mesh.stages; ++stage) {
    Program& program = stages.emplace_back(emit_program(step.sharded, step.agenda, step.storage, strategy,
                                                        cluster.target, strategy.mesh.rank_of({stage})));
    offload(program, step.sharded.graph, step.strategy, step.host_states);
    overlap_streams(program, step.sharded);
    block_bulk_traffic(program, step);
  }
  return simulate_step(cluster, stages).seconds;
}

Strategy without_overlap(Strategy strategy) {
  strategy.overlap = strategy.pipeline_slack = false;
  strategy.mesh.axes[kLaneAxis].size = 1;
  strategy.host_axes = {};
  return strategy;
}

std::string describe(const Plan& plan) {
  const Parallel& parallel = plan.parallel;
  const BlockParallel& block = parallel.block;
  std::string text;
  for (const auto& [name, degree] : {std::pair("data", block.data),
                                     {"tensor", block.tensor},
                                     {"context", parallel.context},
                                     {"pipeline", parallel.pipeline},
                                     {"lanes", plan.step.strategy.mesh.lanes()}}) {
    if (degree > 1) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, degree);
  }
  if (block.zero > 0) text += fmt::format(", ZeRO {}", block.zero);
  return text + (block.sequence ? ", sequence" : "") + (parallel.offload ? ", offload" : "");
}

void print_row(const Case& each) {
  Cluster cluster = preset_cluster(each.preset).value_or(Cluster{});
  if (each.network_gbps > 0) set_network(cluster, each.network_gbps);
  JobSpec spec{.precision = DType::bf16, .parallel = each.pins};
  spec.parallel.overlap = true;
  const Graph graph = build_training_step(read_model(Config(kConfig, "config.json")), {each.rows, kLength}, spec);
  const Plan plan = choose_plan(join_graphs({{.graph = graph}}), spec, cluster, each.devices);
  const Strategy& strategy = plan.step.strategy;
  spec.parallel.overlap = false;
  const double best_without = choose_plan(join_graphs({{.graph = graph}}), spec, cluster, each.devices).step_seconds;
  const double off = price(graph, without_overlap(strategy), cluster).step_seconds;
  fmt::print("| {} x {} | {}{}{} | {:.2f} | {:.2f} | {:.2f} | {:.2f} | {:.2f} |\n", each.devices, each.preset,
             each.pins == ParallelPins{} ? "chosen: " : "", describe(plan), plan.fits() ? "" : " (does not fit)", off,
             off / seconds_up_to(Level::operation, graph, strategy, cluster),
             off / seconds_up_to(Level::layer, graph, strategy, cluster), off / plan.step_seconds,
             best_without / plan.step_seconds);
}

}  // namespace
}  // namespace redco

int main() {
  using redco::Case;
  fmt::print("| Devices | Plan | Off, s | Operation | + Layer | + Model | Over the best plan without overlap |\n");
  fmt::print("| --- | --- | --- | --- | --- | --- | --- |\n");
  for (const Case& each : {
           Case{"l40s", 4, 0, 32},
           Case{"l40s", 4, 0, 32, {.data = 4}},
           Case{"l40s", 4, 0, 32, {.tensor = 4}},
           Case{"l40s", 4, 0, 32, {.data = 2, .tensor = 2}},
           Case{"rtx4090", 4, 0, 32},
           Case{"h100-80gb", 32, 100, 128},
           Case{"h100-80gb", 32, 100, 128, {.data = 32}},
           Case{"h100-80gb", 32, 100, 128, {.data = 4, .tensor = 8}},
       }) {
    redco::print_row(each);
  }
}
