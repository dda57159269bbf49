// Random jobs near their memory limit: no pin beats the free search, and its bounds are below what compiles.
//
// REDCO_FIRST_PLANNED_JOB and REDCO_PLANNED_JOBS choose other seeds, or more.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "core/base/units.h"
#include "core/plan/provision.h"
#include "core/plan/user_tactics.h"
#include "tests/harness/tiny_job.h"

namespace redco {
namespace {

constexpr double kMostSlowdown = 1.02;

std::vector<uint64_t> job_seeds(uint64_t usual_count) {
  const auto setting = [](const char* name, uint64_t fallback) -> uint64_t {
    const char* text = std::getenv(name);
    return text == nullptr ? fallback : std::stoull(text);
  };
  std::vector<uint64_t> seeds(setting("REDCO_PLANNED_JOBS", usual_count));
  std::iota(seeds.begin(), seeds.end(), setting("REDCO_FIRST_PLANNED_JOB", 0));
  return seeds;
}

std::string describe(const Plan& plan, const Graph& step) {
  const Strategy& strategy = plan.step.strategy;
  const Mesh& mesh = strategy.mesh;
  std::string text = fmt::format("\n{} stages from blocks {}, {} micro-batches in {} lanes, {}{}{}{}", mesh.stages,
                                 fmt::join(strategy.first_blocks, " "), mesh.micro_batches(), mesh.lanes(),
                                 name_of(strategy.schedule), strategy.pipeline_slack ? ", slack" : "",
                                 strategy.overlap ? ", overlap" : "", strategy.offloaded().any() ? ", offload" : "");
  for (const Tactic& tactic : strategy.tactics) text += "; " + describe(tactic, mesh, step);
  return text;
}

class RandomJob {
 public:
  explicit RandomJob(uint64_t seed) : random_(seed) {
    TinyJob job{.family = any_of(kFamilies),
                .layers = any_of(std::array{2, 3, 4, 6, 8}),
                .kv_heads = any_of(std::array{2, 3, 8, 16}),
                .group = any_of(std::array{1, 2, 4}),
                .head_dim = any_of(std::array{64, 128}),
                .ffn = any_of(std::array{2048, 5000, 14336}),
                .vocab = any_of(std::array{1000, 32000, 50257}),
                .tied = below(2) == 0,
                .shape = {any_of(std::array{1, 2, 4, 5, 8, 12, 16, 32}), any_of(std::array{128, 512, 1000, 2048})},
                .optimizer = OptimizerKind::adamw,
                .precision = below(4) == 0 ? DType::f32 : DType::bf16,
                .lora_rank = below(6) == 0 ? 8 : 0};
    workload = join_graphs({{.graph = step_of(job)}});
    devices = any_of(std::array{1, 2, 2, 3, 4, 4, 5, 6, 7, 8});
    const std::string card = any_of(preset_names());
    const int in_host = any_of(std::array{2, 4, 8});
    cluster = below(8) == 0 ? cpu_cluster(in_host, 4, 512 * kGiB) : preset_cluster(card).value_or(Cluster{});
    cluster.devices_per_host = in_host;
    description = fmt::format("seed {}: {} of {} layers, {} x {} tokens, on {} x {}, {} in a host", seed, job.family,
                              job.layers, job.shape.rows, job.shape.length, devices, cluster.device_name, in_host);
  }

  int below(size_t count) { return static_cast<int>(random_() % count); }

  template <typename Choices>
  typename Choices::value_type any_of(const Choices& choices) {
    return choices[below(choices.size())];
  }

  // Every key but the schedule's virtual stages.
  ParallelPins draw_all_pins() {
    ParallelPins pins{.data = 1, .tensor = 1, .pipeline = 1, .context = 1};
    for (const int factor : prime_factors(devices)) {
      std::optional<int>* degree = any_of(std::array{&pins.data, &pins.data, &pins.tensor, &pins.tensor, &pins.pipeline,
                                                     &pins.pipeline, &pins.context});
      *degree = degree->value_or(1) * factor;
    }
    pins.zero = below(4);
    pins.sequence = below(2) == 0;
    pins.recompute = static_cast<Recompute>(below(3));
    pins.micro_batch_size = any_of(std::array{1, 1, 2, 3, 8});
    pins.schedule = pins.pipeline == 1 ? PipelineSchedule::one_f_one_b : static_cast<PipelineSchedule>(below(4));
    pins.offload = cluster.target.backend == Backend::cuda && below(5) == 0;
    pins.overlap = below(2) == 0;
    return pins;
  }

  ParallelPins some_of(ParallelPins pins) {
    const int kept_in_four = 1 + below(3);
    const auto thin = [&](auto&... pin) { ((below(4) < kept_in_four ? void() : pin.reset()), ...); };
    thin(pins.data, pins.tensor, pins.pipeline, pins.context, pins.zero, pins.sequence, pins.recompute,
         pins.micro_batch_size, pins.schedule, pins.offload, pins.overlap);
    return pins;
  }

  // Infinite if nothing fits.
  double seconds_with(const ParallelPins& pins, int count) const {
    const JobSpec spec{.parallel = pins};
    const std::optional<Plan> plan = Planner(workload, spec, cluster).choose_fitting(count, Effort::best);
    return plan ? plan->step_seconds : kInfinity;
  }

  Workload workload;
  Cluster cluster;
  int devices = 1;
  std::string description;

 private:
  std::mt19937_64 random_;
};

TEST(Guarantee, NoPinAndNoSmallerMemoryGivesABetterPlan) {
  for (const uint64_t seed : job_seeds(10)) {
    RandomJob job(seed);
    SCOPED_TRACE(job.description);
    // Most limits are just what the leanest plan under some pins needs, or a little more or less.
    const ParallelPins all = job.draw_all_pins();
    const ParallelPins lean = job.some_of(all);
    if (job.below(8) != 0) {
      job.cluster.device_memory_bytes = 1;
      const int64_t needed =
          choose_plan(job.workload, {.parallel = job.below(2) == 0 ? all : lean}, job.cluster, job.devices)
              .peak_bytes();
      job.cluster.device_memory_bytes = needed + needed * job.any_of(std::array{-1, 0, 0, 0, 1, 3, 10}) / 100;
    }
    // Offload nearly always fits, so often it is ruled out for both sides.
    ParallelPins common;
    if (all.offload == false && job.below(2) == 0) common.offload = false;

    const double free = job.seconds_with(common, job.devices);
    for (ParallelPins pins : {all, lean, job.some_of(job.draw_all_pins())}) {
      if (common.offload) pins.offload = false;
      EXPECT_LE(free, kMostSlowdown * job.seconds_with(pins, job.devices));
    }

    const JobSpec fewest{.fewest_devices = true, .parallel = common};
    if (job.cluster.target.backend == Backend::cuda) {
      Planner planner(job.workload, fewest, job.cluster);
      int scanned = 1;
      const auto is_orderable = [&](int count) {
        return count <= 2 * job.cluster.devices_per_host || count % job.cluster.devices_per_host == 0;
      };
      while (scanned <= job.devices && !(is_orderable(scanned) && planner.choose_fitting(scanned, Effort::best)))
        ++scanned;
      const std::optional<Plan> found = find_fewest(job.workload, fewest, job.cluster, 1, job.devices);
      EXPECT_EQ(found ? found->devices() : job.devices + 1, scanned);
    }

    job.cluster.device_memory_bytes += job.cluster.device_memory_bytes * (1 + job.below(10)) / 100;
    EXPECT_LE(job.seconds_with(common, job.devices), kMostSlowdown * free);
  }
}

// Each level's bound is for a plan that just fits, since the forecasts depend on the limit.
TEST(Guarantee, NoBoundIsAboveTheCompiledProgram) {
  std::vector<double> time_shares;
  std::vector<double> memory_shares;
  for (const uint64_t seed : job_seeds(40)) {
    RandomJob job(seed);
    const Graph& step = job.workload.main();
    const SearchSpace space(step, job.cluster, job.devices, job.some_of(job.draw_all_pins()), /*mixes_degrees=*/true);
    const Outline mesh = job.any_of(space.meshes());
    if (space.sketches_of(mesh).empty()) continue;
    const Outline sketch = job.any_of(space.sketches_of(mesh));
    const Outline outline = job.any_of(space.outlines_of(sketch));
    job.cluster.device_memory_bytes = job.any_of(std::array{3, 6, 12, 80}) * kGiB;
    const Proposal proposal =
        propose(CostModel(step, job.cluster).costs_of(outline, space.pins(), Detail::outline), {});
    const std::optional<Strategy> strategy = space.strategy_of(proposal.arrangement);
    if (!strategy) continue;
    const Plan plan = price(step, *strategy, job.cluster);
    SCOPED_TRACE(job.description + describe(plan, step));
    time_shares.push_back(proposal.least.seconds / plan.step_seconds);
    memory_shares.push_back(static_cast<double>(std::ranges::max(proposal.least.stage_bytes)) /
                            static_cast<double>(plan.peak_bytes()));

    job.cluster.device_memory_bytes = plan.peak_bytes();
    job.cluster.host_memory_bytes = std::max(job.cluster.host_memory_bytes, plan.peak_host_bytes());
    CostModel model(step, job.cluster);
    const std::array forecasts{forecast_from_work(model, sketch, model.work_of({&mesh, 1}, space.pins())[0]),
                               forecast_plans(model.costs_of(sketch, space.pins(), Detail::rough_sketch)),
                               forecast_plans(model.costs_of(sketch, space.pins(), Detail::sketch)),
                               forecast_plans(model.costs_of(outline, space.pins(), Detail::outline))};
    EXPECT_LE(time_shares.back(), 1);
    EXPECT_LE(memory_shares.back(), 1);
    for (const Forecast& forecast : forecasts) EXPECT_LE(forecast.least_seconds, plan.step_seconds);
  }
  // Bounds that drift from the compiler cost no correctness, but make the search slow.
  for (std::vector<double>* shares : {&time_shares, &memory_shares}) {
    std::ranges::sort(*shares);
    EXPECT_GT(shares->at(shares->size() / 2), 0.9);
  }
}

}  // namespace
}  // namespace redco
