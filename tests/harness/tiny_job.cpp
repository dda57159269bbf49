#include "tests/harness/tiny_job.h"

#include <cmath>
#include <mutex>

#include "backends/cpu/cpu_device.h"
#include "backends/cpu/progress_thread.h"
#include "backends/threads/threads.h"
#include "core/base/random.h"
#include "core/optim/optimizer.h"
#include "core/plan/step.h"
#include "core/runtime/state_pieces.h"
#include "core/tasks/causal_lm.h"

namespace redco {
namespace {

using Weights = std::map<std::string, std::vector<float>>;

void collect_weights(const Graph& step, Executor& executor, Weights& weights) {
  static std::mutex mutex;
  for (const StateShard& shard : executor.program().states) {
    const StateInfo& state = step.states[shard.state];
    if (state.kind != StateKind::parameter) continue;
    read_shard(executor, shard, [&](const Box& piece, std::span<const float> values) {
      const std::lock_guard lock(mutex);
      std::vector<float>& whole = weights[state.name];
      whole.resize(element_count(shard.shape), INFINITY);
      for (int64_t index = 0; index < std::ssize(values); ++index) {
        int64_t offset = 0;
        int64_t stride = 1;
        int64_t rest = index;
        for (size_t dim = piece.size(); dim-- > 0; rest /= piece[dim].size, stride *= shard.shape[dim].size) {
          offset += (piece[dim].begin + rest % piece[dim].size) * stride;
        }
        // Copies of a weight must stay the same, bit for bit.
        whole[offset] = whole[offset] == INFINITY || whole[offset] == values[index] ? values[index] : NAN;
      }
    });
  }
}

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (size_t index = 0; index < a.size(); ++index) sum += std::pow(static_cast<double>(a[index]) - b.at(index), 2);
  return std::sqrt(sum);
}

}  // namespace

std::string config_of(const TinyJob& job) {
  const int heads = job.kv_heads * job.group;
  return fmt::format(
      R"({{"model_type": "{0}", "num_hidden_layers": {1}, "num_attention_heads": {2}, "num_key_value_heads": {3},
           "hidden_size": {4}, "intermediate_size": {5}, "n_inner": {5}, "vocab_size": {6}, "tie_word_embeddings": {7},
           "attention_bias": {8}, "mlp_bias": {8}, "attention_dropout": {9}, "attn_pdrop": {9}, "embd_pdrop": {9},
           "resid_pdrop": {9}, "max_position_embeddings": {10}, "initializer_range": 0.2}})",
      job.family, job.layers, heads, job.kv_heads, heads * job.head_dim, job.ffn, job.vocab, job.tied, job.biased,
      job.dropout, job.shape.length + 2);
}

Graph step_of(const TinyJob& job) {
  // A large epsilon keeps Adam from turning the rounding noise of a zero gradient into a full step.
  const JobSpec spec{.precision = job.precision,
                     .optim = job.optimizer,
                     .weight_decay = 0.1,
                     .adam_epsilon = 1e-3,
                     .max_grad_norm = 0.5};
  return build_training_step(read_model(Config(config_of(job), "config.json")), job.shape, spec);
}

Batch batch_of(const TinyJob& job, int step) {
  uint64_t key = fold(job.seed, step);
  const auto draw = [&](int64_t count) { return static_cast<int32_t>((key = fold(key, 0)) % count); };
  const int64_t count = step % 2 == 1 ? job.shape.rows : 1 + draw(job.shape.rows);
  std::vector<std::vector<int32_t>> ids(count);
  std::vector<std::vector<int32_t>> labels(count);
  std::vector<Row> rows;
  for (int64_t row = 0; row < count; ++row) {
    ids[row].resize(2 + draw(job.shape.length - 1));
    // Each token mostly follows from the last, so there is something to learn.
    int32_t token = draw(job.vocab);
    for (int32_t& id : ids[row]) id = token = draw(4) == 0 ? draw(job.vocab) : (token * 7 + 1) % job.vocab;
    labels[row] = ids[row];
    std::fill_n(labels[row].begin(), draw(std::ssize(ids[row])), kIgnoredLabel);
    rows.push_back({ids[row], labels[row]});
  }
  Batch batch = causal_lm::collate(rows, job.shape);
  add_step_inputs(batch, step, job.learning_rate, job.seed);
  return batch;
}

void start_cpu_ranks(int ranks, const std::function<void(const Rank&)>& body) {
  run_on_threads(ranks, [&](World& world, Communicator& communicator) {
    body({world, *make_cpu_device(1), communicator});
  });
}

Outcome train_tiny(const TinyJob& job, const Strategy& strategy, const RankStarter& start,
                   const std::function<void(Program&)>& tamper) {
  const Graph step = step_of(job);
  Outcome outcome;
  start(strategy.mesh.devices(), [&](const Rank& rank) {
    Program program = compile_and_verify(step, strategy, rank.device.target(), rank.world);
    if (tamper) tamper(program);
    std::optional<ProgressThread> progress;
    if (strategy.overlap && rank.device.target().backend == Backend::cpu)
      progress.emplace(rank.device, rank.communicator);
    Executor executor(std::move(program), progress ? *progress : rank.device, progress ? *progress : rank.communicator);
    for (const StateShard& shard : executor.program().states) {
      initialize_shard(executor, shard, step.states[shard.state], job.seed);
    }
    collect_weights(step, executor, outcome.first_weights);
    for (int number = 1; number <= job.steps; ++number) {
      const StepResults results = executor.run(batch_of(job, number));
      if (rank.world.rank() != 0) continue;
      outcome.losses.push_back(results.at(kLossResult));
      outcome.gradient_norms.push_back(results.at(kGradientNormResult));
    }
    collect_weights(step, executor, outcome.last_weights);
  });
  return outcome;
}

Outcome train_on_one_device(const TinyJob& job) {
  return train_tiny(job, uniform_strategy(step_of(job), {.micro_batch_size = job.shape.rows}, Backend::cpu));
}

std::string difference(const Outcome& found, const Outcome& expected, double tolerance) {
  for (const auto series : {&Outcome::losses, &Outcome::gradient_norms}) {
    for (size_t step = 0; step < (expected.*series).size(); ++step) {
      const double ours = (found.*series).at(step);
      const double theirs = (expected.*series)[step];
      if (std::abs(ours - theirs) <= tolerance * theirs) continue;
      return fmt::format("step {}: the {} is {}, not {}", step + 1, series == &Outcome::losses ? "loss" : "norm", ours,
                         theirs);
    }
  }
  if (found.first_weights != expected.first_weights) return "the initial weights differ";
  double whole_change = 0;
  for (const auto& [name, weights] : expected.last_weights) {
    whole_change = std::hypot(whole_change, distance(weights, expected.first_weights.at(name)));
  }
  for (const auto& [name, weights] : expected.last_weights) {
    const double error = distance(weights, found.last_weights.at(name));
    const double change = distance(weights, expected.first_weights.at(name));
    // Some gradients, such as that of the keys' bias, are zero but for rounding.
    if (error <= tolerance * (10 * change + whole_change / 10)) continue;
    return fmt::format("{} is off by {}, and training changed it by {}", name, error, change);
  }
  return {};
}

}  // namespace redco
