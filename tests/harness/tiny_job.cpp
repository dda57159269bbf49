#include "tests/harness/tiny_job.h"

#include <fmt/ranges.h>

#include <cmath>
#include <deque>
#include <mutex>
#include <numeric>

#include "backends/cpu/cpu_device.h"
#include "backends/cpu/progress_thread.h"
#include "backends/threads/threads.h"
#include "core/base/hash.h"
#include "core/base/random.h"
#include "core/optim/optimizer.h"
#include "core/runtime/runner.h"
#include "core/runtime/state_pieces.h"
#include "core/schedule/link.h"
#include "core/tasks/classes.h"
#include "core/tasks/collate.h"
#include "core/workload/lora.h"
#include "core/workload/step.h"
#include "core/workload/workload.h"

namespace redco {
namespace {

using Weights = std::map<std::string, std::vector<float>>;

void collect_weights(const Graph& step, Executor& executor, Weights& weights) {
  static std::mutex mutex;
  for (const StateShard& shard : executor.program().states) {
    const StateInfo& state = step.states[shard.state];
    if (state.kind != StateKind::parameter) continue;
    for_each_run(shard.box, 1 << 16, [&](const Box& piece) {
      std::vector<float> values(element_count(piece));
      download_piece(executor, shard, piece, values);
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

constexpr int kClasses = 3;
constexpr int kNewTokens = 3;

TaskKind task_in(const TinyJob& job) { return job.task.value_or(tasks_of(model_of(job)).front()); }

BatchShape shape_of(const TinyJob& job) {
  BatchShape shape = job.shape;
  if (task_of(task_in(job)).data.has_targets()) shape.target_length = shape.length / 2 + 1;
  if (takes_classes(task_in(job))) shape.classes = kClasses;
  if (job.family == "vit") shape.length = model_of(job).image.tokens();
  return shape;
}

BatchShape prediction_shape_of(const TinyJob& job) {
  BatchShape shape = shape_of(job);
  if (generates(task_in(job)))
    shape = {std::min<int64_t>(shape.rows, 3), shape.length, false, kNewTokens, 0, job.beams};
  shape.chooses_tokens = job.beams == 1 && job.lora_rank > 0;
  return shape;
}

JobSpec spec_of(const TinyJob& job) {
  // A large epsilon keeps Adam from turning the rounding noise of a zero gradient into a full step.
  JobSpec spec{.task = task_in(job),
               .precision = job.precision,
               .has_bf16_weights = job.has_bf16_weights,
               .optim = job.optimizer,
               .weight_decay = 0.1,
               .adam_epsilon = 1e-3,
               .max_grad_norm = 0.5};
  if (job.biased) spec.router_aux_loss_coef = 0.1;
  if (job.lora_rank > 0)
    spec.lora = with_defaults({.r = job.lora_rank, .lora_dropout = job.dropout, .use_dora = job.has_dora},
                              takes_classes(task_in(job)));
  // A few rows and many take different forms.
  if (job.lora_rank == 1) spec.lora.trainable_token_indices = {job.vocab - 1, 3};
  if (job.lora_rank == 3) {
    std::vector<int64_t>& tokens = spec.lora.trainable_token_indices.emplace();
    for (int64_t token = job.vocab - 1; token > 2; --token) tokens.push_back(token);
  }
  return spec;
}

Collation collation_of(const TinyJob& job, BatchShape shape) {
  const Model model = model_of(job);
  Collation collation{
      shape, model.first_position, model.start_token, model.padding_token, model.max_positions, model.vocab_size};
  collation.mask_token = 2;
  collation.is_for_training = true;
  collation.decoding =
      read_decoding_rules({.max_new_tokens = kNewTokens, .num_beams = std::max(job.beams, 1)}, "{}", "");
  return collation;
}

class TinyRows {
 public:
  TinyRows(const TinyJob& job, int step) : key_(fold(job.seed, step)) {
    const TaskData& task = task_of(task_in(job)).data;
    const int64_t count = step % 2 == 1 ? job.shape.rows : 1 + draw(job.shape.rows);
    for (int64_t row = 0; row < count; ++row) {
      const std::vector<int32_t>& ids = tokens_.emplace_back(draw_tokens(2 + draw(job.shape.length - 1), job.vocab));
      std::vector<int32_t>& labels = tokens_.emplace_back(ids);
      if (task.has_targets()) {
        labels = draw_tokens(1 + draw(shape_of(job).target_length), job.vocab);
      } else if (task.labels.per == Per::example) {
        labels = {draw(kClasses)};
      } else {
        for (int32_t& label : labels) label %= task.has_classes() ? kClasses : job.vocab;
        std::fill_n(labels.begin(), draw(std::ssize(ids)), kIgnoredLabel);
      }
      rows.push_back({ids, labels});
    }
  }

  int32_t draw(int64_t count) { return static_cast<int32_t>((key_ = fold(key_, 0)) % count); }

  std::vector<Row> rows;

 private:
  // Each token mostly follows from the last, so there is something to learn.
  std::vector<int32_t> draw_tokens(int64_t count, int vocab) {
    std::vector<int32_t> ids(count);
    int32_t token = draw(vocab);
    for (int32_t& id : ids) id = token = draw(4) == 0 ? draw(vocab) : (token * 7 + 1) % vocab;
    return ids;
  }

  uint64_t key_;
  std::deque<std::vector<int32_t>> tokens_;
};

// A packed batch has a random number of rows, which may be longer than the job's own.
Packing packing_of(const TinyJob& job, int step) {
  TinyRows tiny(job, step);
  const Task& task = task_of(task_in(job));
  const BatchShape largest = shape_of(job);
  const std::vector<RowSize> sizes = measure_rows(task, tiny.rows, collation_of(job, largest));
  Packing packing = largest.packed ? pack_evenly(sizes, 1 + tiny.draw(largest.rows)) : one_in_each_row(sizes);
  BatchShape& shape = packing.needed;
  shape.packed = largest.packed;
  shape.classes = largest.classes;
  shape.longest_example = largest.length;
  if (!task.data.has_wide_head()) shape.picks = 0;
  return packing;
}

// A job that shrinks has a program for each step, which has that step's number.
Workload tiny_workload(const TinyJob& job) {
  WorkloadShapes shapes{.steps = {{.shape = shape_of(job)}}};
  for (int number = 1; job.shrinks && number <= job.steps; ++number) {
    shapes.steps.push_back({packing_of(job, number).needed, 1 + number % 2, (number % 3 - 1) * 0.6});
  }
  if (job.beams > 0) shapes.evaluation.emplace(shape_of(job)).packed = false;
  if (job.beams > 0 && generates(task_in(job))) shapes.prediction = {{prediction_shape_of(job)}};
  return build_workload(model_of(job), spec_of(job), shapes);
}

// A weight in NF4 is always loaded, so here its codes and scales are made up.
StateInfo without_files(StateInfo state, DType dtype) {
  if (!state.nf4) return state;
  state.start = FormulaInit{[dtype, name = hash_bytes(state.name)](std::span<const int64_t> at) {
    const auto byte = static_cast<float>(std::accumulate(at.begin(), at.end(), name, fold) % 256);
    return dtype == DType::i8 ? byte - 128 : 0.1F + byte / 2000;
  }};
  return state;
}

// Drops the rows that a rank does not read.
Batch cut_to_part(Batch batch, int64_t rows, const BatchPart& part) {
  for (const auto& [name, ranges] : part) {
    const HostTensor whole = std::exchange(batch.inputs.at(name), {});
    const int64_t width = std::ssize(whole) / rows;
    for (const Range& range : ranges) {
      std::copy_n(whole.begin() + range.begin * width, range.size * width, std::back_inserter(batch.inputs[name]));
    }
  }
  return batch;
}

Batch shrunk_batch_of(const TinyJob& job, int step) {
  const TinyRows tiny(job, step);
  const Packing packing = packing_of(job, step);
  Batch batch = collate(task_of(task_in(job)), tiny.rows, collation_of(job, packing.needed), packing.places);
  add_step_inputs(batch, step, job.learning_rate, job.seed);
  return batch;
}

std::vector<float> evaluate_and_predict(const TinyJob& job, const RunForward& run) {
  TinyJob apart = job;
  apart.shape.packed = false;
  ForwardResults evaluated = run({ProgramKind::evaluation}, batch_of(apart, 1));
  std::vector<float> found = evaluated.scores();
  found.push_back(evaluated.scalars.at(kLossResult));
  if (!generates(task_in(job))) return found;
  const TinyRows tiny(job, 1);
  const Collation collation = collation_of(job, prediction_shape_of(job));
  task_of(task_in(job))
      .predict(std::span(tiny.rows).first(collation.shape.rows), collation, [&](int pass, const Batch& batch) {
        std::vector<float> scores = run({ProgramKind::prediction, 0, pass}, batch).scores();
        found.insert(found.end(), scores.begin(), scores.end());
        return scores;
      });
  return found;
}

// With `biased`, a family takes its rarer paths.
std::string keys_of_newer_families(const TinyJob& job) {
  std::string json = fmt::format(
      R"(, "hidden_dim": {0}, "moe_intermediate_size": {0}, "shared_expert_intermediate_size": 5, "num_local_experts": {1},
      "num_experts": {1}, "num_experts_per_tok": 2, "top_k_experts": 2, "n_group": 2, "topk_group": 1, "first_k_dense_replace": {2},
      "mlp_only_layers": [1], "enable_moe_block": {3}, "attention_k_eq_v": {3}, "use_qk_norm": {3}, "local_attention": 4,
      "classifier_pooling": "{4}", "no_rope_layer_interval": 2, "sliding_window_pattern": 2, "full_attention_interval": 2,
      "attn_logit_softcapping": 1.5, "final_logit_softcapping": 3, "query_pre_attn_scalar": 4, "swiglu_limit": 50,
      "attention_multiplier": 0.4, "residual_multiplier": 0.5, "global_head_dim": 8, "vocab_size_per_layer_input": {5},
      "hidden_size_per_layer_input": 3, "linear_num_key_heads": {6}, "linear_num_value_heads": {7}, "linear_key_head_dim": 6,
      "linear_value_head_dim": 5, "kv_lora_rank": 7, "q_lora_rank": {8}, "qk_rope_head_dim": 2, "qk_nope_head_dim": 4, "v_head_dim": 5)",
      job.ffn, 4 + 2 * (job.ffn % 2), job.layers / 3, job.biased, job.tied ? "mean" : "cls", job.vocab, job.kv_heads,
      job.kv_heads * job.group, job.biased ? "null" : "6");
  // Their norms meet vectors near zero, of the padding token and from the delta rule, and would magnify the rounding.
  if (job.family.starts_with("qwen3_5") || job.family.starts_with("gemma") || job.family == "olmo3")
    json += R"(, "rms_norm_eps": 1e-2)";
  if (job.family.starts_with("qwen3_5") || job.family == "glm4_moe")
    json += fmt::format(R"(, "partial_rotary_factor": {})", job.head_dim % 4 == 0 ? 0.5 : 1);
  if (job.family == "deepseek_v3") json += fmt::format(R"(, "num_key_value_heads": {})", job.kv_heads * job.group);
  if (job.family == "ministral3")
    json +=
        R"(, "rope_parameters": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 4, "llama_4_scaling_beta": 0.3})";
  if (job.family == "phi3") {
    json += fmt::format(
        R"(, "original_max_position_embeddings": 5, "rope_scaling": {{"type": "longrope", "short_factor": [{}], "long_factor": [{}]}})",
        fmt::join(std::vector(job.head_dim / 2, 1), ","), fmt::join(std::vector(job.head_dim / 2, 3), ","));
  }
  if (job.family == "gemma4_text") {
    std::vector<std::string> types;
    for (int layer = job.layers; layer > 0; --layer)
      types.emplace_back(layer % 2 == 0 ? "sliding_attention" : "full_attention");
    json += fmt::format(R"(, "layer_types": ["{}"], "num_kv_shared_layers": {})", fmt::join(types, R"(", ")"),
                        std::max(job.layers - 2, 0));
  }
  return json;
}

}  // namespace

std::string config_of(const TinyJob& job) {
  const int heads = job.kv_heads * job.group;
  std::string json =
      fmt::format(R"({{"model_type": "{}", "vocab_size": {}, "d_kv": {}, "num_key_value_heads": {}, "rotary_dim": 2,
      "sliding_window": 3, "image_size": 4, "patch_size": 2, "relative_attention_num_buckets": 6,
      "relative_attention_max_distance": 8, "initializer_range": 0.2, "init_std": 0.2)",
                  job.family, job.vocab, job.head_dim, job.kv_heads);
  const auto set = [&](const auto& value, std::initializer_list<std::string_view> keys) {
    for (const std::string_view key : keys) json += fmt::format(R"(, "{}": {})", key, value);
  };
  set(job.layers, {"num_hidden_layers", "num_layers", "decoder_layers"});
  set(job.layers / 2 + 1, {"num_decoder_layers", "encoder_layers"});
  set(heads, {"num_attention_heads", "num_heads", "encoder_attention_heads", "decoder_attention_heads"});
  set(heads * job.head_dim, {"hidden_size", "d_model"});
  set(job.head_dim, {"head_dim"});
  set(job.ffn, {"intermediate_size", "n_inner", "ffn_dim", "d_ff", "encoder_ffn_dim", "decoder_ffn_dim"});
  set(job.shape.length + 2 + kNewTokens, {"max_position_embeddings"});
  set(job.tied || job.family.ends_with("rt") || job.family.ends_with("roberta"), {"tie_word_embeddings"});
  set(job.biased, {"attention_bias", "mlp_bias", "scale_embedding"});
  set(job.dropout, {"attention_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop", "dropout", "dropout_rate",
                    "hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout"});
  // With relu, rounding can put a unit on the other side of its kink.
  set(R"("gelu")", {"activation_function", "dense_act_fn"});
  if (job.biased)
    json += R"(, "feed_forward_proj": "gated-gelu", "word_embed_proj_dim": 5, "do_layer_norm_before": false)";
  return json + keys_of_newer_families(job) + "}";
}

Model model_of(const TinyJob& job) {
  Model model = read_model(Config(config_of(job), "config.json"));
  if (job.is_quantized) model.nf4 = Nf4Settings{.has_byte_scales = job.ffn % 3 > 0};
  return model;
}

Graph step_of(const TinyJob& job) { return build_training_step(model_of(job), shape_of(job), spec_of(job)); }

Batch batch_of(const TinyJob& job, int step) {
  TinyRows tiny(job, step);
  const BatchShape shape = shape_of(job);
  Batch batch;
  if (job.family == "vit") {
    Task without_images = task_of(task_in(job));
    without_images.inputs = [](const Collation& /*collation*/) { return pooled_class_fields(); };
    batch = collate(without_images, tiny.rows, {shape});
    for (int32_t& pixel : batch.add("patches", shape.rows * shape.length * model_of(job).image.patch_size())) {
      pixel = word_of(static_cast<float>(tiny.draw(200)) / 100 - 1);
    }
  } else {
    batch = collate(task_of(task_in(job)), tiny.rows, collation_of(job, shape));
  }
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
  const Workload workload = tiny_workload(job);
  const Graph& step = workload.main();
  Outcome outcome;
  start(strategy.mesh.devices(), [&](const Rank& rank) {
    std::vector<Program> programs = compile_and_connect(workload, strategy, rank);
    if (tamper) tamper(programs[0]);
    std::optional<ProgressThread> progress;
    if (strategy.overlap && rank.device.target().backend == Backend::cpu)
      progress.emplace(rank.device, rank.communicator);
    Runner runner(workload, std::move(programs), progress ? Rank{rank.world, *progress, *progress} : rank);
    Executor& executor = runner.executor();
    for (const StateShard& shard : executor.program().states) {
      initialize_shard(executor, shard, without_files(step.states[shard.state], shard.dtype), job.seed);
    }
    collect_weights(step, executor, outcome.first_weights);
    for (int number = 1; number <= job.steps; ++number) {
      const ProgramName program{ProgramKind::step, job.shrinks ? number : 0};
      Batch batch = job.shrinks ? shrunk_batch_of(job, number) : batch_of(job, number);
      // A rank may be given the whole batch or its own part, and every job tries both.
      if (number % 2 == 1) {
        const int64_t rows = job.shrinks ? packing_of(job, number).needed.rows : job.shape.rows;
        batch = cut_to_part(std::move(batch), rows, runner.part_for(program));
      }
      const StepResults results = runner.run(program, batch);
      if (rank.world.rank() != 0) continue;
      outcome.losses.push_back(results.at(kLossResult));
      outcome.gradient_norms.push_back(results.at(kGradientNormResult));
    }
    if (job.beams > 0) runner.lead([&](const RunForward& run) { outcome.forward = evaluate_and_predict(job, run); });
    collect_weights(step, executor, outcome.last_weights);
  });
  return outcome;
}

Outcome train_on_one_device(TinyJob job) {
  job.shrinks = job.shape.packed = false;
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
  if (found.forward.size() != expected.forward.size()) return "the predictions differ in length";
  const double forward_size = distance(expected.forward, std::vector<float>(expected.forward.size()));
  if (const double error = distance(expected.forward, found.forward); !(error <= tolerance * forward_size)) {
    return fmt::format("the evaluation and predictions are off by {}, and their size is {}", error, forward_size);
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

std::vector<TaskKind> tiny_tasks_of(const TinyJob& job) {
  std::vector<TaskKind> tasks = tasks_of(model_of(job));
  std::erase_if(tasks, [](TaskKind kind) {
    const Task& task = task_of(kind);
    return task.data.texts > 1 || !task.problem_type.empty() || task.loss == nullptr;
  });
  return tasks;
}

}  // namespace redco
