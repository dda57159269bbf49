#include "tests/harness/random_plan.h"

#include <fmt/ranges.h>

#include "core/base/random.h"
#include "core/plan/user_tactics.h"
#include "core/shard/tactics.h"

namespace redco {
namespace {

TinyJob draw_job(Dice& dice, uint64_t seed) {
  TinyJob job{.family = kFamilies.at(dice.between(0, kFamilies.size() - 1)), .seed = seed};
  job.layers = dice.between(1, 5);
  job.kv_heads = dice.between(1, 3);
  job.group = dice.between(1, 3);
  job.head_dim = 2 * dice.between(2, 4);
  job.ffn = dice.between(1, 30);
  job.vocab = dice.one_in(8) ? dice.between(513, 1100) : dice.between(3, 60);  // the long ones are cut in eights
  job.tied = dice.one_in(2);
  job.biased = dice.one_in(3);
  job.dropout = dice.one_in(2) ? 0.2 : 0;
  job.shape.rows = dice.one_in(3) ? dice.between(10, 45) : dice.between(1, 9);  // the many reach a steady state
  job.shape.length = dice.between(2, 12);
  if (dice.one_in(4)) {
    job.optimizer = OptimizerKind::adamw;
    job.learning_rate = 0.01;
  }
  if (const std::vector<TaskKind> tasks = tiny_tasks_of(job); dice.one_in(3) && tasks.size() > 1) {
    job.task = tasks[1 + seed % (tasks.size() - 1)];
  }
  if (dice.one_in(4)) job.lora_rank = dice.between(1, 3);
  if (dice.one_in(3)) job.beams = dice.between(1, 2);
  Dice other_dice(~seed);
  job.shape.packed = job.family != "vit" && other_dice.one_in(3);
  job.shrinks = job.family != "vit" && other_dice.one_in(3);
  job.is_quantized = job.lora_rank > 0 && other_dice.one_in(2);
  job.has_dora = job.lora_rank > 0 && other_dice.one_in(3);
  return job;
}

Parallel draw_parallel(Dice& dice, int most_ranks, int64_t rows) {
  Parallel parallel;
  const std::array degrees = {&parallel.block.data, &parallel.block.tensor, &parallel.pipeline, &parallel.context,
                              &parallel.block.data, &parallel.block.tensor, &parallel.pipeline};
  for (const int factor : prime_factors(dice.between(1, most_ranks))) *degrees.at(dice.between(0, 6)) *= factor;
  parallel.micro_batch_size = dice.one_in(3) ? dice.between(1, rows) : dice.between(1, 2);
  parallel.schedule = static_cast<PipelineSchedule>(dice.between(0, 3));
  const bool interleaves = parallel.schedule == PipelineSchedule::interleaved ||
                           (parallel.schedule == PipelineSchedule::gpipe && dice.one_in(3));
  parallel.virtual_stages = interleaves ? dice.between(2, 3) : 1;
  if (interleaves && rows >= 10) parallel.micro_batch_size = 1;  // its steady state takes the most turns to reach
  parallel.offload = dice.one_in(4);
  parallel.overlap = dice.one_in(2);
  return parallel;
}

BlockParallel draw_block(Dice& dice, const Mesh& mesh, BlockParallel block, bool regroups) {
  if (regroups) {
    const AxisList pool(mesh.device_axes() - mesh.named(kContextAxis).set());
    block.tensor = mesh.size(pool.set(dice.between(0, std::ssize(pool))));
    block.data = mesh.size(pool.set()) / block.tensor;
  }
  block.zero = dice.between(0, 3);
  block.sequence = dice.one_in(2);
  block.recompute = static_cast<Recompute>(dice.between(0, 3));
  return block;
}

// Any dimension of any parameter, over any axis. Those that conflict with the rest are left out.
void add_manual_tactic(Dice& dice, const Graph& step, Strategy& strategy) {
  const AxisList axes(strategy.mesh.device_axes());
  const std::vector<const Node*> parameters = parameter_nodes(step);
  if (axes.empty()) return;
  const Node& node = *parameters[dice.between(0, std::ssize(parameters) - 1)];
  const Shape& shape = step.shape(node.outputs[0]);
  if (shape.empty()) return;
  Tactic tactic{.kind = dice.one_in(3) ? TacticKind::whole : TacticKind::split, .values = step.state_of(node)->name};
  tactic.axes = {axes[dice.between(0, std::ssize(axes) - 1)]};
  if (tactic.kind == TacticKind::split) tactic.dim = shape[dice.between(0, std::ssize(shape) - 1)].name.text();

  Strategy changed = strategy;
  changed.tactics.insert(changed.tactics.begin() + dice.between(0, std::ssize(changed.tactics)), tactic);
  try {
    apply_tactics(step, changed);
    strategy = changed;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_input) throw;
  }
}

}  // namespace

Strategy draw_strategy(Dice& dice, const Graph& step, int64_t rows, int most_ranks) {
  const Parallel parallel = draw_parallel(dice, most_ranks, rows);
  Strategy strategy = empty_strategy(step, parallel);
  const int blocks = static_cast<int>(step.blocks.size());

  const bool has_experts = count_experts(step) > 0;
  const bool is_uniform = dice.one_in(2);
  for (int begin = 0, end = 0; begin < blocks; begin = end) {
    end = is_uniform ? blocks : dice.between(begin + 1, blocks);
    BlockParallel block = draw_block(dice, strategy.mesh, parallel.block, !is_uniform);
    for (const int factor : prime_factors(has_experts ? block.data * block.tensor : 1))
      block.expert *= dice.one_in(2) ? factor : 1;
    if (parallel.offload) block.offload = {dice.one_in(2), dice.one_in(2), dice.one_in(2), dice.one_in(2)};
    add_tactics(strategy, block, {begin, end});
  }
  for (Tactic& tactic : strategy.tactics) {
    if (tactic.kind == TacticKind::zero && tactic.axes.size() > 1 && dice.one_in(3))
      tactic.axes = AxisList(tactic.axes.set(1));
  }
  while (dice.one_in(3)) add_manual_tactic(dice, step, strategy);
  if (dice.one_in(2)) {
    for (size_t index = 1; index < strategy.first_blocks.size(); ++index)
      strategy.first_blocks[index] = dice.between(1, blocks);
    std::ranges::sort(strategy.first_blocks);
  }
  strategy.mesh.axes[kLaneAxis].size = dice.one_in(2) ? 1 : dice.between(2, 3);
  strategy.pipeline_slack = dice.one_in(2);
  strategy.host_axes = strategy.mesh.axes_within(dice.between(1, 4));
  strategy.host_size = strategy.mesh.devices() % 3;
  set_time_axes(strategy, step, Backend::cpu);
  strategy.mesh.axes[kChunkAxis].size = dice.one_in(2) ? 1 : dice.between(2, 4);
  return strategy;
}

std::string describe(const Strategy& strategy, const Graph& step) {
  std::string text = fmt::format("{} stages at {}, {}; overlap {}; mesh", strategy.mesh.stages,
                                 fmt::join(strategy.first_blocks, ","), name_of(strategy.schedule), strategy.overlap);
  for (const MeshAxis& axis : strategy.mesh.axes) text += fmt::format(" {}={}", axis.name, axis.size);
  for (const Tactic& tactic : strategy.tactics) text += "\n  " + describe(tactic, strategy.mesh, step);
  return text;
}

RandomPlan draw_plan(uint64_t seed, int most_ranks) {
  Dice dice(seed);
  const TinyJob job = draw_job(dice, seed);
  const Graph step = step_of(job);
  const Strategy strategy = draw_strategy(dice, step, job.shape.rows, most_ranks);
  return {
      job, strategy,
      fmt::format("seed {}: {}\n{} rows of {} (task {}, LoRA {}, NF4 {}, DoRA {}, beams {}, packed {}, shrinks {})\n{}",
                  seed, config_of(job), job.shape.rows, job.shape.length, job.task ? name_of(*job.task) : "first",
                  job.lora_rank, job.is_quantized, job.has_dora, job.beams, job.shape.packed, job.shrinks,
                  describe(strategy, step))};
}

}  // namespace redco
