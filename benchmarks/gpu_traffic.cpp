// Counts the launches and the bytes of one GPU's step, against the least possible. docs/gpu.md gives the method.
#include <fmt/format.h>

#include "core/cost/times.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/update.h"
#include "core/ir/ops/movement.h"
#include "core/plan/planner.h"
#include "core/runtime/executor.h"
#include "core/workload/step.h"

namespace redco {
namespace {

struct Case {
  std::string_view name;
  const char* config;
  BatchShape shape;
  int devices = 1;
  ParallelPins pins;
};

struct Count {
  int64_t launches = 0;
  double bytes = 0;
  double seconds = 0;  // by the cost model

  Count& operator+=(const Count& other) {
    return *this = {launches + other.launches, bytes + other.bytes, seconds + other.seconds};
  }
};

std::string label_of(const KernelCall& call) {
  if (call.op.is<Copy>() && call.inputs[0].dtype != call.outputs[0].dtype)
    return fmt::format("copy, {} to {}", name_of(call.inputs[0].dtype), name_of(call.outputs[0].dtype));
  return std::string(work_of(call).op);
}

std::map<std::string, Count> count_ops(const Program& program, const Cluster& cluster) {
  std::map<std::string, Count> counts;
  for (const Segment& segment : program.segments) {
    for (const Instruction& instruction : segment.instructions) {
      const auto* launch = std::get_if<Launch>(&instruction.work);
      if (launch == nullptr) continue;
      const KernelCall& call = *launch->call;
      counts[label_of(call)] +=
          {segment.repeats, segment.repeats * work_of(call).bytes, segment.repeats * kernel_seconds(cluster, call)};
    }
  }
  return counts;
}

// The products and attention as they are, and one launch each for the gradient's norm and the update.
Count least_of(const std::map<std::string, Count>& counts) {
  Count least;
  for (const std::string_view op : {Contract::kName, Attention::kName, AttentionGrad::kName})
    least += counts.at(std::string(op));
  for (const std::string_view op : {SumSquares::kName, Update::kName}) {
    const Count& count = counts.at(std::string(op));
    least += {1, count.bytes, count.seconds};
  }
  return least;
}

void print_calls(const Program& program) {
  int64_t instructions = 0;
  int64_t graphs = 0;
  int64_t lone_launches = 0;
  int64_t others = 0;
  for (const Segment& segment : program.segments) {
    instructions += segment.repeats * std::ssize(segment.instructions);
    for (std::span<const Instruction> rest = segment.instructions; !rest.empty();) {
      const size_t count = replayable_count(rest);
      (count > 0 ? graphs : (std::holds_alternative<Launch>(rest[0].work) ? lone_launches : others)) += segment.repeats;
      rest = rest.subspan(std::max<size_t>(count, 1));
    }
  }
  fmt::print(
      "The host makes {} calls, or with graphs {}: {} graphs, {} kernels, and {} events, copies and transfers.\n\n",
      instructions, graphs + lone_launches + others, graphs, lone_launches, others);
}

void print_case(const Case& each) {
  const Cluster cluster = preset_cluster("h100-80gb").value_or(Cluster{});
  const JobSpec spec{.precision = DType::bf16, .parallel = each.pins};
  const Graph graph = build_training_step(read_model(Config(each.config, "config.json")), each.shape, spec);
  const Plan plan = choose_plan(join_graphs({{.graph = graph}}), spec, cluster, each.devices);
  const Program program = compile_instructions(plan.step, cluster.target, 0);
  const std::map<std::string, Count> counts = count_ops(program, cluster);
  std::vector<std::pair<std::string, Count>> rows(counts.begin(), counts.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.bytes; });
  Count all;
  for (const auto& [label, count] : rows) all += count;
  rows.insert(rows.end(), {{"All", all}, {"Least", least_of(counts)}});

  fmt::print("{}: {} x {} tokens on {} x {}{}\n\n", each.name, each.shape.rows, each.shape.length, each.devices,
             cluster.device_name, plan.fits() ? "" : " (does not fit)");
  fmt::print("| Op | Launches | GB | Share of the modelled time |\n| --- | --- | --- | --- |\n");
  for (const auto& [label, count] : rows) {
    fmt::print("| {} | {} | {:.1f} | {:.1f}% |\n", label, count.launches, count.bytes / 1e9,
               100 * count.seconds / all.seconds);
  }
  fmt::print("\n");
  print_calls(program);
}

}  // namespace
}  // namespace redco

int main() {
  using redco::Recompute;
  redco::print_case({"gpt2-xl",
                     R"({"model_type": "gpt2", "n_layer": 48, "n_embd": 1600, "n_head": 25, "vocab_size": 50257,
                         "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0})",
                     {32, 1024},
                     1,
                     {.recompute = Recompute::none, .micro_batch_size = 8}});
  redco::print_case({"Llama 3.1 8B",
                     R"({"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "vocab_size": 128256,
                         "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
                         "max_position_embeddings": 131072})",
                     {32, 4096},
                     8,
                     {.data = 8, .zero = 3, .recompute = Recompute::none, .micro_batch_size = 1}});
}
