#include "core/plan/planner.h"

#include <gmock/gmock.h>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/optim/optimizer.h"
#include "core/plan/provision.h"
#include "core/plan/remedies.h"
#include "core/plan/smaller_steps.h"
#include "core/workload/lora.h"
#include "core/workload/step.h"
#include "tests/harness/tiny_job.h"
#include "tests/support/errors.h"

namespace redco {
namespace {

Model llama(int layers, int hidden, int ffn, int heads, int kv_heads, int vocab) {
  return read_model(Config(fmt::format(R"({{"model_type": "llama", "num_hidden_layers": {}, "hidden_size": {},
      "intermediate_size": {}, "num_attention_heads": {}, "num_key_value_heads": {}, "vocab_size": {}}})",
                                       layers, hidden, ffn, heads, kv_heads, vocab),
                           "config.json"));
}

Model llama_7b() { return llama(32, 4096, 11008, 32, 32, 32000); }
Model llama_1b() { return llama(8, 2048, 8192, 32, 8, 32000); }

Cluster preset(std::string_view name) { return preset_cluster(name).value_or(Cluster{}); }

Workload alone(Graph step) { return join_graphs({{.graph = std::move(step)}}); }

TEST(Folding, KeepsOneOfEachRunOfLikeLayers) {
  for (const char* family : {"gpt2", "llama"}) {
    const TinyJob job{.family = family, .dropout = 0.1, .optimizer = OptimizerKind::adamw, .precision = DType::bf16};
    TinyJob single = job;
    single.layers = 1;
    const FoldedStep folded = fold_repeated_layers(step_of(job));
    EXPECT_THAT(folded.kinds, testing::ElementsAre(0, 1, 1, 1, 1, 1, 2, 3));
    EXPECT_EQ(folded.graph.nodes.size(), step_of(single).nodes.size());
    EXPECT_EQ(flops_of_blocks(folded.graph), flops_of_blocks(step_of(single)));
    EXPECT_EQ(parameter_count(folded.graph), parameter_count(step_of(single)));
  }
}

// A sliding window makes a layer's attention cheaper, and so another kind.
TEST(Folding, KeepsFewLayersOfKindsThatAlternate) {
  const auto step_with = [](std::string_view pattern) {
    std::vector<std::string> types;
    for (const char kind : pattern) types.emplace_back(kind == 's' ? R"("sliding_attention")" : R"("full_attention")");
    const std::string json = fmt::format(
        R"({{"model_type": "qwen2", "num_hidden_layers": {}, "hidden_size": 64, "intermediate_size": 96, "vocab_size": 99,
        "num_attention_heads": 4, "num_key_value_heads": 2, "use_sliding_window": true, "sliding_window": 8,
        "layer_types": [{}]}})",
        pattern.size(), join(types, ", "));
    return build_training_step(read_model(Config(json, "config.json")), {2, 64}, JobSpec{});
  };
  for (const auto& [pattern, kept] : {std::pair{"sfsfsf", "sf"}, {"ssfssfss", "sfs"}, {"fssfsffs", "fs"}}) {
    const Graph step = step_with(pattern);
    const FoldedStep folded = fold_repeated_layers(step);
    EXPECT_EQ(folded.graph.nodes.size(), step_with(kept).nodes.size()) << pattern;
    const std::vector<double> flops = flops_of_blocks(step);
    for (size_t block = 0; block < flops.size(); ++block)
      EXPECT_EQ(flops_of_blocks(folded.graph)[folded.kinds[block]], flops[block]) << pattern;
  }
}

TEST(Planner, FindsTheTensorDegreeThatAloneFits) {
  const JobSpec spec{.precision = DType::bf16};
  const Plan plan = choose_plan(alone(build_training_step(llama_7b(), {8, 128}, spec)), spec, preset("a100-40gb"), 3);
  EXPECT_TRUE(plan.fits());
  EXPECT_FALSE(plan.parallel.offload);
  EXPECT_EQ(plan.parallel.block.tensor, 3);
  EXPECT_LE(plan.step_seconds, kTolerance * plan.least_step_seconds.value_or(0));
}

TEST(Planner, LeavesRoomForTheLaterGraphs) {
  const JobSpec spec{.precision = DType::bf16, .parallel = {.offload = false}};
  const WorkloadShapes shapes{
      .steps = {{{4, 2048}}},
      .prediction = {{BatchShape{.rows = 32, .length = 512, .target_length = 1024, .beams = 1}}}};
  const Workload workload = build_workload(llama_1b(), spec, shapes);
  Cluster cluster = preset("a100-40gb");
  const Plan roomy = choose_plan(workload, spec, cluster, 1);
  EXPECT_GT(roomy.peak_bytes(), price(workload.main(), roomy.step.strategy, cluster).peak_bytes());
  cluster.device_memory_bytes = roomy.peak_bytes() - 1;
  const Plan tight = choose_plan(workload, spec, cluster, 1);
  EXPECT_TRUE(tight.fits());
  EXPECT_EQ(tight.peak_bytes(), price(workload, tight.step.strategy, cluster).peak_bytes());
}

TEST(Planner, PlansAnEvaluationByTheSameSearch) {
  const JobSpec spec{.precision = DType::bf16, .parallel = {.zero = 3}};
  const Workload workload = build_workload(llama_1b(), spec, {.evaluation = BatchShape{8, 2048}});
  const Cluster cluster = preset("a100-40gb");
  const Plan plan = choose_plan(workload, spec, cluster, 2);
  EXPECT_EQ(plan.parallel.block.zero, 0);
  for (const Parallel& uniform : {Parallel{.block = {.data = 2}, .micro_batch_size = 4},
                                  Parallel{.block = {.tensor = 2}, .micro_batch_size = 8}, Parallel{.pipeline = 2}}) {
    EXPECT_LE(
        plan.step_seconds,
        kTolerance * price(workload, uniform_strategy(workload.main(), uniform, Backend::cuda), cluster).step_seconds);
  }
}

// Each row is compared with every other, as for in-batch negatives. With micro-batches the forward pass runs again.
TEST(Planner, KeepsACoupledBatchWholeWhileMemoryAllows) {
  const Dim hidden{"hidden", 512};
  const Dim ffn{"ffn", 2048};
  Graph graph;
  graph.begin_block("input", Block::Kind::input);
  Value x = contract(input(graph, "x", {DType::f32, {{kBatchDim, 32}, {kSequenceDim, 256}, {"in", 8}}}),
                     state(graph, {"embed"}, {hidden, {"in", 8}}));
  for (const std::string name : {"a", "b", "c", "d"}) {
    graph.begin_block(name, Block::Kind::layer);
    x = contract(tanh(contract(x, state(graph, {name + ".up"}, {ffn, hidden}))),
                 state(graph, {name + ".down"}, {hidden, ffn}));
  }
  graph.begin_block("loss", Block::Kind::loss);
  const Value rows = sum_to(x, {x.shape()[0], hidden});
  const Value scores = tanh(contract(rows, rename(rows, kBatchDim, "other")));
  minimize(sum_to(scores * scores, {}), {.optim = OptimizerKind::sgd});
  const Workload workload = alone(remove_dead_nodes(graph));

  Cluster cluster = cpu_cluster(1, 4, 64 * kGiB);
  const Plan whole = choose_plan(workload, {}, cluster, 1);
  EXPECT_EQ(whole.step.agenda.sweeps, 1);
  cluster.device_memory_bytes = whole.peak_bytes() * 9 / 10;
  const Plan recomputing = choose_plan(workload, {}, cluster, 1);
  ASSERT_TRUE(recomputing.fits());
  EXPECT_EQ(recomputing.step.agenda.sweeps, 1);

  const Plan split = choose_plan(workload, {.parallel = {.micro_batch_size = 2}}, cluster, 1);
  EXPECT_GT(split.step_seconds, 1.25 * whole.step_seconds);
  cluster.device_memory_bytes = split.peak_bytes();
  const Plan tight = choose_plan(workload, {}, cluster, 1);
  EXPECT_TRUE(tight.fits());
  EXPECT_GT(tight.step.agenda.sweeps, 1);
}

// Ranks 3 to 5 are a group, and a host has four.
TEST(Planner, PricesAGroupThatLiesAcrossTwoHosts) {
  const Graph step = build_training_step(llama_1b(), {2, 2048}, {.precision = DType::bf16});
  const auto seconds = [&](int data) {
    const Parallel parallel{.block = {data, 3}, .micro_batch_size = 2};
    Cluster cluster = preset("a100-40gb");
    cluster.devices_per_host = 4;
    const Plan plan = price(step, uniform_strategy(step, parallel, Backend::cuda), cluster);
    const Timeline timeline = simulate_timeline(plan);
    return std::ranges::find_if(
               timeline, [](const Span& span) { return span.is_traffic && span.site.starts_with("model.layers"); })
        ->seconds;
  };
  EXPECT_GT(seconds(2), 4 * seconds(1));
}

TEST(Presets, AreFoundByTheirUsualNames) {
  for (const auto& [name, expected] : {std::pair{"H100", "h100-80gb"},
                                       {"4090", "rtx4090"},
                                       {"A6000", "rtx-a6000"},
                                       {"NVIDIA H100 PCIe", "h100-pcie"},
                                       {"RTX 6000 Ada Generation", "rtx6000-ada"},
                                       {"A10", "a10"}}) {
    EXPECT_EQ(preset(name).device_name, expected);
  }
  for (const std::string& name : preset_names()) {
    EXPECT_EQ(preset(name).device_name, name);
    EXPECT_EQ(why_card_cannot_train(name), "");
  }
  EXPECT_FALSE(preset_cluster("rtx"));
  EXPECT_EQ(cluster_like("NVIDIA H100 PCIe", 90).bf16_flops_per_second, 756e12);
  EXPECT_EQ(cluster_like("NVIDIA A100 80GB PCIe", 80).watts, 300);
  EXPECT_EQ(cluster_like("NVIDIA GH200 480GB", 90).to_host_memory.bytes_per_second, 450e9);
  EXPECT_EQ(cluster_like("NVIDIA H800", 90).bf16_flops_per_second, preset("h100").bf16_flops_per_second);
}

TEST(Planner, KeepsEveryPin) {
  JobSpec spec{.precision = DType::bf16};
  spec.parallel = {.tensor = 2,
                   .pipeline = 2,
                   .zero = 2,
                   .sequence = false,
                   .recompute = Recompute::selective,
                   .micro_batch_size = 3,
                   .schedule = PipelineSchedule::gpipe,
                   .overlap = false};
  const Graph step = build_training_step(llama_1b(), {24, 512}, spec);
  const Plan plan = choose_plan(alone(step), spec, preset("a100-40gb"), 12);
  EXPECT_EQ(plan.parallel, (Parallel{{3, 2, 2, false, Recompute::selective}, 2, 1, 3, PipelineSchedule::gpipe}));
  EXPECT_EQ(plan.step.strategy.tactics.size(), 4);
}

TEST(Planner, KeepsATiedTableInOneLayout) {
  const Model model = read_model(Config(R"({"model_type": "llama", "num_hidden_layers": 6, "hidden_size": 576,
      "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152,
      "tie_word_embeddings": true})",
                                        "config.json"));
  const JobSpec spec{.precision = DType::f32};
  const Graph step = build_training_step(model, {4, 128}, spec);
  const Cluster cluster = cpu_cluster(2, 1, 24 * kGiB);
  const double chosen_seconds = choose_plan(alone(step), spec, cluster, 2).step_seconds;
  for (const Parallel& uniform : {Parallel{.block = {.data = 2, .zero = 1}, .micro_batch_size = 2},
                                  Parallel{.block = {.tensor = 2}, .micro_batch_size = 4}}) {
    EXPECT_LE(chosen_seconds, 1.002 * price(step, uniform_strategy(step, uniform, Backend::cpu), cluster).step_seconds);
  }
}

TEST(Planner, UnderATightLimitBlocksThatDifferBeatEveryUniformPlan) {
  const JobSpec spec{.precision = DType::bf16, .parallel = {.offload = false}};
  const Graph step = build_training_step(llama_1b(), {1, 16384}, spec);
  Cluster cluster = preset("h100-80gb");
  const auto uniform = [&](Recompute recompute) {
    return price(step, uniform_strategy(step, {.block = {.recompute = recompute}}, Backend::cuda), cluster);
  };
  cluster.device_memory_bytes =
      (uniform(Recompute::selective).peak_bytes() + uniform(Recompute::full).peak_bytes()) / 2;
  const Plan plan = choose_plan(alone(step), spec, cluster, 1);
  ASSERT_TRUE(plan.fits());
  for (const Recompute recompute : {Recompute::none, Recompute::selective, Recompute::full}) {
    const Plan other = uniform(recompute);
    EXPECT_TRUE(!other.fits() || plan.step_seconds < 0.97 * other.step_seconds) << name_of(recompute);
  }
}

TEST(Planner, OffloadFitsLlama8bOnTwoDesktopCards) {
  const JobSpec spec{.precision = DType::bf16};
  const Graph step = build_training_step(llama(32, 4096, 14336, 32, 8, 128256), {8, 2048}, spec);
  const Plan plan = choose_plan(alone(step), spec, preset("rtx4090"), 2);
  EXPECT_TRUE(plan.parallel.offload);
  EXPECT_LE(plan.peak_bytes(), 24 * kGiB);
  // Of a parameter's 16 bytes of state and gradient, the cards keep what they have room for.
  EXPECT_GT(plan.peak_host_bytes(), 16 * parameter_count(step) - 2 * 24 * kGiB);
  EXPECT_LT(plan.peak_host_bytes(), 16 * parameter_count(step));
}

TEST(Planner, StreamsFrozenWeightsThroughASmallCard) {
  const JobSpec spec{.precision = DType::bf16, .lora = with_defaults({.r = 16}, /*has_class_head=*/false)};
  const Graph step = build_training_step(llama(32, 4096, 14336, 32, 8, 128256), {8, 2048}, spec);
  Cluster cluster = preset("rtx4090");
  const Plan roomy = choose_plan(alone(step), spec, cluster, 1);
  cluster.device_memory_bytes = 6 * kGiB;
  const Plan tight = choose_plan(alone(step), spec, cluster, 1);
  EXPECT_TRUE(tight.fits());
  EXPECT_TRUE(tight.parallel.block.offload.weights);
  EXPECT_GT(roomy.step_seconds / tight.step_seconds, 0.6);
}

TEST(Planner, ChunksSpareMostOfALongRowsFeedForwardNetwork) {
  const JobSpec spec{.precision = DType::bf16};
  const Graph step = build_training_step(llama(2, 1024, 16384, 8, 8, 1024), {1, 65536}, spec);
  const auto activations = [&](Recompute mode) {
    const Strategy strategy = uniform_strategy(step, {.block = {.recompute = mode}}, Backend::cuda);
    return price(step, strategy, preset("h100")).footprints[0].bytes(Use::activations);
  };
  EXPECT_LT(activations(Recompute::chunked), activations(Recompute::full) / 3);
}

// Among eight H100s a communicator takes 1,090 MiB, and 12 MiB for each of a peer's 16 channels.
TEST(Planner, ReservesNcclsMemoryForEachPeerOfAContext) {
  const Graph step = build_training_step(llama_1b(), {1, 98304}, {.precision = DType::bf16});
  const auto reserved_bytes = [&](const Parallel& parallel) {
    return price(step, uniform_strategy(step, parallel, Backend::cuda), preset("h100-80gb"))
        .footprints[0]
        .reserved_bytes;
  };
  EXPECT_GE(reserved_bytes({.context = 8}) - reserved_bytes({}), (1090 + 7 * 16 * 12) * kMiB);
}

Plan plan_of_one_row(BatchShape shape, DType precision = DType::bf16) {
  const Graph step = build_training_step(llama_1b(), shape, {.precision = precision});
  return price(step, uniform_strategy(step, {}, Backend::cuda), preset("a100-80gb"));
}

TEST(Planner, SaysHowAGpuRunsAttention) {
  EXPECT_EQ(plan_of_one_row({1, 512}).attention.describe(), "fused, by cuDNN");
  EXPECT_EQ(plan_of_one_row({1, 512, /*packed=*/true}).attention.describe(), "fused, by redco's own kernels");
  EXPECT_EQ(plan_of_one_row({1, 512}, DType::f32).attention.describe(), "tiled, because it is in fp32");
}

TEST(Planner, PricesASharedRowByTheLengthOfItsExamples) {
  const Plan shared = plan_of_one_row({.rows = 1, .length = 32768, .packed = true, .usual_example = 512});
  const Plan apart = plan_of_one_row({.rows = 64, .length = 512});
  EXPECT_DOUBLE_EQ(shared.model_flops, apart.model_flops);
  EXPECT_LT(shared.step_seconds, apart.step_seconds);
}

TEST(Provision, PutsLlama7bInFp32OnThreeCards) {
  const JobSpec spec{.fewest_devices = true, .precision = DType::f32, .parallel = {.offload = false}};
  const Plan plan = choose_plan(alone(build_training_step(llama_7b(), {8, 1024}, spec)), spec, preset("a100-40gb"), 64);
  EXPECT_TRUE(plan.fits());
  EXPECT_EQ(plan.devices(), 3);
  EXPECT_THAT(plan.device_counts, testing::SizeIs(4));
}

TEST(Provision, WeighsDeviceHoursAgainstTheFewestDevices) {
  JobSpec spec{.fewest_devices = true, .precision = DType::bf16};
  const Workload workload = alone(build_training_step(llama_1b(), {8, 256}, spec));
  Cluster cluster = preset("h100-80gb");
  cluster.device_memory_bytes = 8 * kGiB;
  const Plan fewest = choose_plan(workload, spec, cluster, 8);
  EXPECT_EQ(fewest.devices(), 1);
  EXPECT_TRUE(fewest.parallel.offload);

  std::vector<double> costs;
  for (int devices = 1; devices <= 8; ++devices)
    costs.push_back(devices * choose_plan(workload, {.precision = DType::bf16}, cluster, devices).step_seconds);
  const auto expected =
      std::ranges::find_if(costs, [&](double cost) { return cost <= kMostExtraCost * std::ranges::min(costs); });
  spec.weighs_device_hours = true;
  const Plan plan = choose_plan(workload, spec, cluster, 8);
  EXPECT_GT(plan.devices(), 1);
  EXPECT_EQ(plan.devices(), expected - costs.begin() + 1);
  EXPECT_EQ(plan.device_counts.front().devices, 1);
}

TEST(Provision, TakesJustEnoughDevicesForADeadline) {
  JobSpec spec{.precision = DType::bf16};
  const Graph step = build_training_step(llama_1b(), {64, 1024}, spec);
  const Cluster cluster = preset("a100-80gb");
  const double on_four = choose_plan(alone(step), spec, cluster, 4).step_seconds;
  spec.fewest_devices = true;
  spec.deadline_seconds = 1000 * on_four * 1.02;
  EXPECT_EQ(choose_plan(alone(step), spec, cluster, 64, 1000).devices(), 4);
  spec.deadline_seconds = on_four;
  EXPECT_THAT(error_of([&] { choose_plan(alone(step), spec, cluster, 64, 1000); }, ErrorKind::does_not_fit),
              testing::HasSubstr("no number of devices up to 64"));
  EXPECT_THAT(error_of([&] { choose_plan(alone(step), spec, cluster, 64); }),
              testing::HasSubstr("needs the run's length"));
}

TEST(Remedies, EachOneFits) {
  const JobSpec spec{.precision = DType::bf16, .parallel = {.recompute = Recompute::none, .offload = false}};
  const Graph step = build_training_step(llama_1b(), {2, 65536}, spec);
  const Cluster cluster = preset("a100-40gb");
  const Plan nearest = choose_plan(alone(step), spec, cluster, 1);
  ASSERT_FALSE(nearest.fits());
  std::vector<std::string> changes;
  for (const Remedy& remedy : find_remedies(llama_1b(), {2, 65536}, alone(step), spec, nearest)) {
    changes.push_back(remedy.change);
    EXPECT_LE(remedy.peak_bytes, cluster.device_memory_bytes);
  }
  EXPECT_THAT(changes, testing::ElementsAre("parallel.recompute unpinned", "devices: 2", "max_length: 32768"));
}

// Simulated. A stage that waits for another's transfer, gather or reduction would take a third longer or more.
TEST(Pipelines, LoseLittleMoreThanTheirBubble) {
  const Graph step = build_training_step(llama(16, 512, 1408, 8, 8, 257), {32, 256}, JobSpec{});
  Cluster cluster = cpu_cluster(16, 1, 64 * kGiB);
  const auto plan_of = [&](PipelineSchedule schedule, int shares) {
    return price(step, uniform_strategy(step, {{2, 1, 1}, 8, 1, 1, schedule, shares}, Backend::cpu), cluster);
  };
  const Plan plain = plan_of(PipelineSchedule::one_f_one_b, 1);
  EXPECT_NEAR(plan_of(PipelineSchedule::interleaved, 2).step_seconds / plain.step_seconds, (16 + 3.5) / (16 + 7), 0.03);

  // Only the link between each stage's two data ranks is slow.
  cluster = cpu_cluster(2, 1, 64 * kGiB);
  cluster.between_hosts = cluster.within_host;
  cluster.within_host.bytes_per_second /= 100;
  const Plan slow = plan_of(PipelineSchedule::one_f_one_b, 1);
  EXPECT_LT(slow.step_seconds - plain.step_seconds, 1.1 * slow.traffic_seconds);
}

// Simulated, on a link that makes the traffic take about as long as the computation.
TEST(Overlap, HidesMostOfTheTrafficOfEachStrategy) {
  const Graph step = build_training_step(llama(8, 512, 1408, 8, 8, 257), {8, 256}, JobSpec{});
  for (const BlockParallel& block : {BlockParallel{2, 1, 1}, BlockParallel{2, 1, 3}, BlockParallel{1, 2}}) {
    Cluster cluster = cpu_cluster(2, 1, 64 * kGiB);
    cluster.within_host.interference = 0;
    Strategy strategy = uniform_strategy(step, {.block = block, .micro_batch_size = 8}, Backend::cpu);
    const Plan fast = price(step, strategy, cluster);
    cluster.within_host.bytes_per_second *= fast.traffic_seconds / (fast.step_seconds - fast.traffic_seconds);
    const Plan serial = price(step, strategy, cluster);
    EXPECT_NEAR(serial.exposed_seconds, serial.traffic_seconds, 1e-9);
    strategy.overlap = true;
    strategy.mesh.axes[kLaneAxis].size = block.tensor;
    EXPECT_GT(serial.step_seconds / price(step, strategy, cluster).step_seconds, 1.45) << block.zero;
  }
}

TEST(Overlap, TwoLevelsAreChosenOnlyAcrossHosts) {
  const JobSpec spec{.parallel = {.data = 4}};
  const Graph step = build_training_step(llama(2, 512, 1408, 8, 8, 257), {8, 256}, spec);
  const Cluster two_hosts = cpu_cluster(2, 1, 64 * kGiB);
  const Plan plan = choose_plan(alone(step), spec, two_hosts, 4);
  Strategy flat = plan.step.strategy;
  flat.host_axes = {};
  EXPECT_LT(plan.traffic_seconds, 0.7 * price(step, flat, two_hosts).traffic_seconds);
  EXPECT_TRUE(choose_plan(alone(step), spec, cpu_cluster(4, 1, 64 * kGiB), 4).step.strategy.host_axes.empty());
}

}  // namespace
}  // namespace redco
