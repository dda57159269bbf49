#include "core/train/profile.h"

#include <cmath>
#include <numeric>

#include "core/base/random.h"
#include "core/base/units.h"
#include "core/device/share.h"
#include "core/device/workspace.h"
#include "core/ir/ops/contract.h"
#include "core/runtime/state_pieces.h"
#include "core/tasks/collate.h"
#include "core/tasks/task.h"
#include "core/train/recipe.h"
#include "core/workload/step.h"

namespace redco {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_of(const std::function<void()>& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The median time of `work` on the slowest rank. All ranks get the same answer, so they take the same decisions.
double agreed_seconds(const Rank& rank, int repeats, const std::function<void()>& work) {
  std::vector<double> seconds;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    rank.world.barrier();
    seconds.push_back(seconds_of([&] {
      work();
      rank.device.synchronize();
    }));
  }
  return std::ranges::max(all_gather_values(rank.world, median(seconds)));
}

// Real steps of small models, so that each kernel meets the caches as it does in training.
struct Sample {
  const char* family;
  int hidden;
  int head_dim;
  int vocab;
  BatchShape shape;
};

std::vector<Lap> time_sample(Sample sample, DType precision, const Rank& rank, Stopwatch& stopwatch) {
  if (rank.device.target().backend == Backend::cuda) {
    sample = {sample.family,
              4 * sample.hidden,
              2 * sample.head_dim,
              4 * sample.vocab,
              {sample.shape.rows, 8 * sample.shape.length}};
  }
  const std::string config = fmt::format(
      R"({{"model_type": "{}", "num_hidden_layers": 2, "hidden_size": {}, "num_attention_heads": {}, "vocab_size": {},
           "intermediate_size": {}, "max_position_embeddings": {}}})",
      sample.family, sample.hidden, sample.hidden / sample.head_dim, sample.vocab, 3 * sample.hidden,
      sample.shape.length);
  const Graph step = build_training_step(read_model(Config(config, "profile")), sample.shape, {.precision = precision});
  const Target target = rank.device.target();
  const Strategy strategy = uniform_strategy(step, {.micro_batch_size = sample.shape.rows}, target.backend);
  Executor executor(compile_program(compile_step(step, strategy), target, 0), rank.device, rank.communicator);
  for (const StateShard& shard : executor.program().states)
    initialize_shard(executor, shard, step.states[shard.state], 0);

  std::vector<int32_t> ids(sample.shape.length);
  for (size_t index = 0; index < ids.size(); ++index) ids[index] = static_cast<int32_t>(fold(0, index) % sample.vocab);
  Batch batch = collate(task_of(TaskKind::causal_lm), std::vector<Row>(sample.shape.rows, {ids, ids}), {sample.shape});
  add_step_inputs(batch, 1, 1e-5, 0);
  executor.run(batch);

  constexpr int kSteps = 3;
  std::vector<std::vector<Lap>> steps;
  rank.world.barrier();
  for (int repeat = 0; repeat < kSteps; ++repeat) {
    stopwatch.start();
    const double own_seconds = seconds_of([&] { executor.run(batch); });
    steps.push_back(stopwatch.stop());
    // Training goes at the pace of the slowest rank.
    const double stretch = 1 + seconds_of([&] { rank.world.barrier(); }) / own_seconds;
    for (Lap& lap : steps.back()) lap.span.seconds *= stretch;
  }
  std::vector<Lap> laps = steps[0];
  for (size_t index = 0; index < laps.size(); ++index) {
    std::vector<double> seconds;
    for (const std::vector<Lap>& each : steps) seconds.push_back(each[index].span.seconds);
    laps[index].span.seconds = median(seconds);
  }
  std::erase_if(laps, [](const Lap& lap) { return lap.work.op.empty(); });
  return laps;
}

void time_samples(const Rank& rank, Stopwatch& stopwatch, std::vector<Lap>& laps) {
  constexpr std::array<Sample, 3> kSamples{
      {{"gpt2", 768, 64, 8000, {2, 128}}, {"llama", 256, 32, 512, {8, 256}}, {"llama", 576, 64, 8000, {1, 128}}}};
  for (const DType precision : {DType::f32, DType::bf16}) {
    for (const Sample& sample : kSamples)
      std::ranges::move(time_sample(sample, precision, rank, stopwatch), std::back_inserter(laps));
  }
}

void set_kernel_rates(Cluster& cluster, const std::vector<Lap>& laps) {
  // On a GPU the shortest lap is mostly the wait for its end, which training does not pay.
  const double shortest = std::ranges::min(laps, {}, [](const Lap& lap) { return lap.span.seconds; }).span.seconds;
  cluster.measured = fit_kernel_rates(laps, shortest);
  if (cluster.target.backend == Backend::cuda) return;
  cluster.launch_seconds = std::max(shortest, 1e-8);
  const auto best_rate = [&](DType dtype) {
    double best = 0;
    for (const Lap& lap : laps) best = std::max(best, lap.work.dtype == dtype ? lap.work.flops / lap.span.seconds : 0);
    return best;
  };
  cluster.f32_flops_per_second = best_rate(DType::f32);
  cluster.bf16_flops_per_second = best_rate(DType::bf16);
}

// A product that keeps the compute stream busy.
class Load {
 public:
  explicit Load(Device& device) : device_(device) {
    const int64_t side = device.target().backend == Backend::cuda ? 2048 : 256;
    const auto matrix = [&](Symbol rows, Symbol columns) {
      TensorView view = dense_view({DType::f32, {{rows, side}, {columns, side}}});
      view.data = memory_.emplace_back(device.allocate(view.span_bytes())).get();
      return view;
    };
    call_ = {Contract{}, {matrix("m", "k"), matrix("k", "n")}, {matrix("m", "n")}};
    call_.workspace =
        memory_.emplace_back(device.allocate(workspace_bytes(device.target(), call_) + kBufferAlignment)).get();
    device.prepare(call_);
  }

  void run(int64_t products) const {
    for (int64_t product = 0; product < products; ++product) device_.launch(Stream::compute, call_);
  }

 private:
  Device& device_;
  std::vector<Memory> memory_;
  KernelCall call_;
};

// How much faster the first two members send one way than both ways at once. `data` has room for twice the bytes.
double measure_one_way_gain(const Rank& rank, const std::vector<int>& members, std::byte* data, int64_t bytes) {
  const bool is_first = rank.world.rank() == members[0];
  const bool takes_part = is_first || rank.world.rank() == members[1];
  const auto seconds = [&](bool both_ways) {
    const std::array sent{Message{members[is_first ? 1 : 0], data, bytes}};
    const std::array received{Message{sent[0].peer, data + bytes, bytes}};
    return agreed_seconds(rank, 3, [&] {
      if (!takes_part) return;
      rank.communicator.exchange(Stream::communication, std::span(sent).first(both_ways || is_first ? 1 : 0),
                                 std::span(received).first(both_ways || !is_first ? 1 : 0));
    });
  };
  const double both_ways = seconds(true);
  return std::clamp(both_ways / seconds(false), 1.0, 2.0);
}

// Times all-reduces. All the groups of this shape run theirs at once, as they do in training.
Link measure_link(const Rank& rank, const std::vector<int>& members, bool is_ring) {
  constexpr int64_t kMostBytes = 64 * kMiB;
  constexpr double kLongEnoughSeconds = 0.15;
  const GroupId group = rank.communicator.add_group(members);
  const Memory data = rank.device.allocate(kMostBytes);
  const auto reduce = [&](int64_t bytes) {
    rank.communicator.run(Stream::communication,
                          {.group = group, .transfers = {{data.get(), data.get(), {bytes / 4}}}});
  };
  const auto others = static_cast<double>(members.size() - 1);
  constexpr int kSmallOnes = 20;
  const double small_seconds = agreed_seconds(rank, 5,
                                              [&] {
                                                for (int count = 0; count < kSmallOnes; ++count) reduce(64);
                                              }) /
                               kSmallOnes;
  int64_t bytes = kMiB;
  while (bytes < kMostBytes && agreed_seconds(rank, 1, [&] { reduce(bytes); }) < kLongEnoughSeconds) bytes *= 2;
  const double seconds = agreed_seconds(rank, 5, [&] { reduce(bytes); });
  Link link{small_seconds / (2 * (is_ring ? others : 1)),
            2 * static_cast<double>(bytes) * others / (others + 1) / seconds};

  link.one_way_gain = measure_one_way_gain(rank, members, data.get(), std::min(bytes, kMostBytes / 2));

  // A transfer that hides under a longer computation costs only the time by which it slows that down.
  const Load load(rank.device);
  constexpr int64_t kFew = 8;
  const auto products =
      static_cast<int64_t>(std::ceil(1.5 * seconds * kFew / agreed_seconds(rank, 3, [&] { load.run(kFew); })));
  std::vector<double> shares;
  for (int repeat = 0; repeat < 5; ++repeat) {
    const double alone = agreed_seconds(rank, 1, [&] { load.run(products); });
    const double together = agreed_seconds(rank, 1, [&] {
      reduce(bytes);
      load.run(products);
    });
    shares.push_back((together - alone) / seconds);
  }
  link.interference = std::clamp(median(shares), 0.0, 1.0);
  return link;
}

void measure_links(Cluster& cluster, const Rank& rank) {
  const World& world = rank.world;
  const bool is_gpu = cluster.target.backend == Backend::cuda;
  const int per_host = cluster.devices_per_host;
  if (world.size() % per_host != 0) return;  // the hosts differ, so their ranks form no grid
  const auto group_of = [](int first, int count, int stride) {
    std::vector<int> members;
    for (int index = 0; index < count; ++index) members.push_back(first + index * stride);
    return members;
  };
  const int place = world.rank() % per_host;
  if (per_host > 1) cluster.within_host = measure_link(rank, group_of(world.rank() - place, per_host, 1), is_gpu);
  if (world.size() > per_host)
    cluster.between_hosts = measure_link(rank, group_of(place, world.size() / per_host, per_host), is_gpu);
  if (!is_gpu) return;
  constexpr int64_t kBytes = 256 * kMiB;
  const Memory on_device = rank.device.allocate(kBytes);
  const Memory on_host = rank.device.allocate_host(kBytes);
  cluster.to_host_memory.bytes_per_second = kBytes / agreed_seconds(rank, 5, [&] {
                                              rank.device.upload(Stream::copy, on_device.get(), on_host.get(), kBytes);
                                            });
}

}  // namespace

std::map<std::pair<std::string, DType>, KernelRate> fit_kernel_rates(const std::vector<Lap>& laps,
                                                                     double launch_seconds) {
  // The sums of least squares, in which a lap weighs 1 / its seconds: f for FLOPs, b for bytes and t for time.
  struct Sums {
    double ff = 0, fb = 0, bb = 0, ft = 0, bt = 0;
  };
  std::map<std::pair<std::string, DType>, Sums> sums;
  for (const auto& [span, work] : laps) {
    Sums& sum = sums[{std::string(work.op), work.dtype}];
    const double net = std::max(0.0, span.seconds - launch_seconds);
    const double weight = 1 / span.seconds;
    sum = {sum.ff + weight * work.flops * work.flops, sum.fb + weight * work.flops * work.bytes,
           sum.bb + weight * work.bytes * work.bytes, sum.ft + weight * work.flops * net,
           sum.bt + weight * work.bytes * net};
  }
  std::map<std::pair<std::string, DType>, KernelRate> rates;
  for (const auto& [kernel, sum] : sums) {
    const double determinant = sum.ff * sum.bb - sum.fb * sum.fb;
    KernelRate rate{(sum.ft * sum.bb - sum.bt * sum.fb) / determinant,
                    (sum.bt * sum.ff - sum.ft * sum.fb) / determinant};
    if (determinant <= 1e-6 * sum.ff * sum.bb || rate.seconds_per_flop < 0 || rate.seconds_per_byte < 0) {
      rate = sum.ff > 0 ? KernelRate{sum.ft / sum.ff, 0} : KernelRate{0, sum.bt / sum.bb};
    }
    rates[kernel] = rate;
  }
  return rates;
}

Cluster measure_cluster(Cluster cluster, const Rank& rank, Stopwatch& stopwatch) {
  // A shared machine's speed drifts within seconds, so the kernels are timed both before and after the links.
  std::vector<Lap> laps;
  time_samples(rank, stopwatch, laps);
  measure_links(cluster, rank);
  time_samples(rank, stopwatch, laps);
  set_kernel_rates(cluster, laps);
  return cluster;
}

}  // namespace redco
