// In simulation, on links that make the traffic take about as long as the computation.
#include <gtest/gtest.h>

#include "core/base/units.h"
#include "core/ir/ops/movement.h"
#include "core/plan/plan.h"
#include "tests/schedule/fixture.h"

namespace redco {
namespace {

const TinyJob kJob{
    .layers = 8, .kv_heads = 8, .group = 1, .head_dim = 64, .ffn = 1408, .tied = false, .shape = {8, 256}};

struct Balanced {
  Graph step;
  Strategy strategy;
  Cluster cluster = cpu_cluster(4, 1, 64 * kGiB);
  double serial_seconds = 0;

  Balanced(const TinyJob& job, const Parallel& parallel, double traffic_share = 1)
      : step(step_of(job)), strategy(uniform_strategy(step, parallel, Backend::cpu)) {
    cluster.within_host.interference = 0;
    const Plan fast = price(step, strategy, cluster);
    cluster.within_host.bytes_per_second *=
        fast.traffic_seconds / (fast.step_seconds - fast.exposed_seconds) / traffic_share;
    serial_seconds = price(step, strategy, cluster).step_seconds;
    strategy.overlap = true;
  }

  Plan plan() const { return price(step, strategy, cluster); }
  double gain() const { return serial_seconds / plan().step_seconds; }
};

TEST(Overlap, LanesHideTheTrafficOfSequenceParallelism) {
  Balanced job(kJob, {.block = {.tensor = 2, .sequence = true}, .micro_batch_size = 8});
  job.strategy.mesh.axes[kLaneAxis].size = 2;
  EXPECT_GT(job.gain(), 1.6);
}

TEST(Overlap, TheBackwardPassFindsItsFirstWeightsGathered) {
  const Plan plan = Balanced(kJob, {.block = {.data = 2, .zero = 3}, .micro_batch_size = 4}).plan();
  const Agenda& agenda = plan.step.agenda;
  const Graph& graph = plan.step.sharded.graph;
  int gathers = 0;
  for (const Bundle& bundle : agenda.units[agenda.unit_of(Pass::backward, 0)].bundles) {
    const Node& node = graph.nodes[bundle[0]];
    if (reshard_kind(node) != Reshard::Kind::all_gather) continue;
    EXPECT_LT(node.site.block, kJob.layers);
    ++gathers;
  }
  EXPECT_EQ(gathers, kJob.layers - 1);
}

TEST(Overlap, TheLastLayerHidesItsOwnReductions) {
  TinyJob job = kJob;
  job.layers = 1;
  const Plan plan = Balanced(job, {.block = {.data = 2}, .micro_batch_size = 4}, /*traffic_share=*/0.4).plan();
  EXPECT_LT(plan.exposed_seconds, 0.3 * plan.traffic_seconds);
}

TEST(Overlap, MicroBatchesHideEachOthersTraffic) {
  const auto exposed_seconds = [](int64_t rows) {
    TinyJob job = kJob;
    job.shape.rows = rows;
    return Balanced(job, {.block = {.data = 2, .zero = 3}, .micro_batch_size = 4}, /*traffic_share=*/0.4)
        .plan()
        .exposed_seconds;
  };
  EXPECT_LT(exposed_seconds(16 * 8) / 16, 0.6 * exposed_seconds(8));
}

TEST(Overlap, TrafficBetweenHostsDoesNotHoldUpThatWithinOne) {
  Balanced job(kJob, {.block = {.data = 2, .tensor = 2, .zero = 3}, .micro_batch_size = 4}, /*traffic_share=*/1.5);
  job.cluster.devices_per_host = 2;
  job.cluster.between_hosts = job.cluster.within_host;
  job.cluster.between_hosts.bytes_per_second /= 2;
  const double on_one_stream = job.plan().step_seconds;
  job.strategy.host_size = 2;
  EXPECT_LT(job.plan().step_seconds, 0.85 * on_one_stream);
}

TEST(Overlap, APipelinesTransfersStayHiddenWhereItsLoopGoesRound) {
  TinyJob job = kJob;
  job.shape.rows = 96;
  for (const int stages : {2, 4}) {
    Balanced pipeline(job, {.pipeline = stages}, /*traffic_share=*/0.5);
    pipeline.strategy.pipeline_slack = true;
    const Plan plan = pipeline.plan();
    EXPECT_LT(plan.exposed_seconds, 0.2 * plan.traffic_seconds) << stages;
  }
}

TEST(Overlap, OffloadedWeightsAreLoadedUnderTheComputation) {
  TinyJob job = kJob;
  job.layers = 32;
  job.optimizer = OptimizerKind::adamw;
  const Graph step = step_of(job);
  Strategy strategy = uniform_strategy(
      step, {.block = {.offload = kTrainingState}, .micro_batch_size = 8, .overlap = true}, Backend::cpu);
  const Timeline timeline = simulate_timeline(price(step, strategy, cpu_cluster(1, 1, 64 * kGiB)));
  // Once they have begun, the layers never wait.
  double end_seconds = 0;
  int kernels = 0;
  for (const Span& span : timeline) {
    if (span.stream != Stream::compute || !span.site.starts_with("model.layers") || !span.site.ends_with("forward"))
      continue;
    if (++kernels > 20) {
      EXPECT_NEAR(span.start_seconds, end_seconds, 1e-9) << span.site;
    }
    end_seconds = span.start_seconds + span.seconds;
  }
  EXPECT_GT(kernels, 10 * job.layers);
}

}  // namespace
}  // namespace redco
