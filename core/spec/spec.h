// A training job as the user asked for it: read from YAML, checked, and written back.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/dtype.h"
#include "core/base/file.h"

namespace redco {

constexpr int64_t kDefaultMaxLength = 1024;

enum class WeightInit : uint8_t { pretrained, random };
enum class OverlongRule : uint8_t { split, truncate, drop, error };
enum class TrainedTurns : uint8_t { assistant, last_assistant, all };
enum class PreferenceLoss : uint8_t { sigmoid, ipo };
enum class TaskKind : uint8_t;  // see task_kind.h
enum class BackendKind : uint8_t { cpu, cuda };
enum class OptimizerKind : uint8_t { adamw, sgd, muon, adamw_8bit, adagrad };
enum class Quantization : uint8_t { nf4 };
enum class SchedulerKind : uint8_t {
  linear,
  cosine,
  cosine_with_min_lr,
  warmup_stable_decay,
  constant,
  constant_with_warmup
};
enum class RampShape : uint8_t { linear, cosine, one_minus_sqrt };
enum class Recompute : uint8_t { none, selective, full, chunked };
enum class PipelineSchedule : uint8_t { gpipe, one_f_one_b, interleaved, zero_bubble };
enum class TacticKind : uint8_t {
  data,
  tensor,
  sequence,
  context,
  zero,
  recompute,
  split,
  whole,
  expert,
  offload,
  automatic
};

// The word that a job file uses for a value.
std::string_view name_of(WeightInit value);
std::string_view name_of(OverlongRule value);
std::string_view name_of(TrainedTurns value);
std::string_view name_of(PreferenceLoss value);
std::string_view name_of(TaskKind value);
std::string_view name_of(BackendKind value);
std::string_view name_of(OptimizerKind value);
std::string_view name_of(Quantization value);
std::string_view name_of(SchedulerKind value);
std::string_view name_of(RampShape value);
std::string_view name_of(Recompute value);
std::string_view name_of(PipelineSchedule value);
std::string_view name_of(TacticKind value);

// What a block keeps in its host's memory, and brings to the GPU only around its use.
struct Offload {
  bool weights = false;      // those that no master copy stands behind: frozen ones, and those of bf16_true
  bool state = false;        // fp32 master weights and the optimizer's moments
  bool gradients = false;    // their sums, until the update
  bool activations = false;  // what the forward pass saves for the backward pass

  auto operator<=>(const Offload&) const = default;
  bool any() const { return *this != Offload{}; }
  std::vector<std::string> words() const;
  bool add(std::string_view word);  // false if it names no member
};

constexpr Offload kTrainingState{.state = true, .gradients = true};

struct ModelSpec {
  std::string
      path;  // a folder or a .pt2 (always absolute), a hub name, or empty when `config_json` is the whole config
  std::optional<std::string> revision;
  WeightInit init = WeightInit::pretrained;  // always `random` when there is no path
  std::string config_json = "{}";            // an object whose members replace those of config.json
  bool as_is = false;                        // config.json and tokenizer.json are taken at their word
  std::optional<Quantization> quantize;
  std::vector<std::string> freeze;  // shell patterns
  Path eval_path;                   // these two are for an exported module, and may be empty
  Path weights;

  bool is_module() const { return path.ends_with(".pt2"); }

  bool operator==(const ModelSpec&) const = default;
};

struct DatasetSpec {
  std::vector<Path> paths;                     // files, folders or globs, not yet looked at; empty without `dataset`
  std::map<std::string, std::string> columns;  // our name to the file's
  std::vector<std::string> ignore_columns;
  std::optional<std::string> encoding;  // a name that iconv knows
  bool allow_unknown_tokens = false;
  bool as_is = false;  // no file is left out, and nothing in one is refused for looking like a slip
  bool shuffle = true;
  std::optional<OverlongRule> overlong;
  bool packing = false;
  TrainedTurns train_on = TrainedTurns::assistant;
  std::vector<Path> eval_paths;  // at most one of these two and `eval_split`
  std::optional<double> eval_fraction;
  std::optional<std::string> name;  // with any of these three, the files are chosen as the `datasets` package would
  std::optional<std::string> split;
  std::optional<std::string> eval_split;
  std::optional<std::string> system;
  std::vector<DatasetSpec> mix;  // in the place of `paths`; each has inherited the other keys
  std::optional<double> weight;  // of an entry of a mix

  bool operator==(const DatasetSpec&) const = default;
  bool is_set() const { return !paths.empty() || !mix.empty(); }
  bool holds_out() const;
  bool has_named_splits() const { return name || split || eval_split; }
  // The entries of its mix, or else itself.
  std::span<const DatasetSpec> sources() const { return mix.empty() ? std::span(this, 1) : std::span(mix); }
  std::span<DatasetSpec> sources() { return mix.empty() ? std::span(this, 1) : std::span(mix); }
};

// With PEFT's meanings. A job has LoRA if any of these is set.
struct LoraSpec {
  static constexpr int64_t kDefaultRank = 8;
  static constexpr const char* kAllLinear = "all-linear";

  std::optional<int64_t> r;
  std::optional<double> lora_alpha;
  std::optional<double> lora_dropout;
  std::vector<std::string> target_modules;
  std::vector<std::string> modules_to_save;
  std::optional<std::vector<int64_t>> trainable_token_indices;
  std::vector<std::string> target_parameters;
  std::optional<bool> use_rslora;
  std::optional<bool> use_dora;
  std::optional<std::vector<int64_t>> layers_to_transform;
  bool trains_head_rows = true;  // not a key: an adapter may have those tokens' rows of the embedding alone

  bool operator==(const LoraSpec&) const = default;
  bool is_on() const { return *this != LoraSpec{}; }
  double scale() const;  // of the update
};

// With transformers' meanings.
struct GenerationSpec {
  std::optional<int64_t> max_new_tokens;
  std::optional<int64_t> min_new_tokens;
  std::optional<int64_t> num_beams;
  std::optional<bool> do_sample;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
  std::optional<int64_t> no_repeat_ngram_size;

  static constexpr int64_t kDefaultNewTokens = 256;

  bool operator==(const GenerationSpec&) const = default;
  bool is_set() const { return *this != GenerationSpec{}; }
};

// One term of an answer's reward: a model, a command, or a test of its text.
struct RewardSpec {
  static constexpr double kDefaultTimeoutSeconds = 300;

  std::string name;  // in the log
  double weight = 1;
  std::string pattern;  // beside `match` or `number`, it picks out the text that they compare
  std::string match;    // these two name a column
  std::string number;
  std::string model;
  std::optional<std::string> revision;
  std::string command;
  Path folder;  // in which the command runs
  double timeout_seconds = kDefaultTimeoutSeconds;

  bool operator==(const RewardSpec&) const = default;
};

// For a task that trains on the model's own answers.
struct RolloutSpec {
  static constexpr int64_t kDefaultGenerations = 8;

  std::vector<RewardSpec> rewards;
  std::optional<int64_t> num_generations;
  std::optional<int64_t> num_generations_eval;
  std::optional<int64_t> max_num_seqs;
  std::optional<int64_t> logged_prompts;

  bool operator==(const RolloutSpec&) const = default;
  int64_t group_size() const { return num_generations.value_or(kDefaultGenerations); }
};

struct TeacherSpec {
  std::string path;  // empty for none
  std::optional<std::string> revision;
  std::optional<Quantization> quantize;
  std::optional<double> temperature;
  int64_t shared_vocab_size = 0;  // not a key: the logits that both models have, since each may pad its own

  bool operator==(const TeacherSpec&) const = default;
};

// DP-SGD, with Opacus' meanings.
struct PrivacySpec {
  static constexpr double kDefaultDelta = 1e-5;

  std::optional<double> noise_multiplier;
  std::optional<double> delta;

  bool is_on() const { return noise_multiplier.has_value(); }
  bool operator==(const PrivacySpec&) const = default;
};

// Only those that the scheduler takes are set, and those that it needs always are.
struct SchedulerKwargs {
  std::optional<double> num_cycles;  // cosine, cosine_with_min_lr, warmup_stable_decay
  std::optional<double> min_lr;      // cosine_with_min_lr has this one or the next
  std::optional<double> min_lr_rate;
  std::optional<int64_t> num_decay_steps;  // warmup_stable_decay has this one, and may have the rest
  std::optional<int64_t> num_stable_steps;
  std::optional<RampShape> warmup_type;
  std::optional<RampShape> decay_type;
  std::optional<double> min_lr_ratio;

  bool operator==(const SchedulerKwargs&) const = default;
};

// The planner chooses what is not pinned.
struct ParallelPins {
  std::optional<int> data;
  std::optional<int> tensor;
  std::optional<int> pipeline;
  std::optional<int> context;
  std::optional<int> zero;
  std::optional<bool> sequence;
  std::optional<Recompute> recompute;
  std::optional<int64_t> micro_batch_size;
  std::optional<PipelineSchedule> schedule;
  std::optional<int> virtual_stages;
  std::optional<bool> offload;
  std::optional<bool> overlap;
  std::optional<int> expert;  // taken from the data and tensor ranks

  bool operator==(const ParallelPins&) const = default;
  int64_t degree_product() const;  // of those that are pinned, and at most 2^31
  bool has_all_degrees() const { return data && tensor && pipeline && context; }
  bool allows(int devices) const;
};

// One entry of `tactics`. Its axes and blocks are still text, since they depend on the mesh and the model.
struct TacticSpec {
  TacticKind kind = TacticKind::data;
  std::string over;    // "d", "d1,t"; empty for the kind's own axes
  std::string blocks;  // "0-3", "input"; empty for all
  int stage = 0;
  Recompute mode = Recompute::none;
  std::string values;
  std::string dim;
  Offload what;

  bool operator==(const TacticSpec&) const = default;
};

// Other hardware than this machine's.
struct ClusterSpec {
  Path path;  // of a file from `redco profile`, or empty
  std::optional<std::string> gpu;
  std::optional<int> gpus_per_node;
  std::optional<double> network_gbps;
  std::optional<int64_t> host_memory_bytes;
  std::optional<double> price;  // of a device for an hour

  bool operator==(const ClusterSpec&) const = default;
};

// So many steps (see whole_steps), or so much time. The other is 0.
struct Interval {
  double steps = 0;
  double seconds = 0;

  bool operator==(const Interval&) const = default;
};

struct HostSpec {
  std::string name;
  std::optional<int> ranks;

  bool operator==(const HostSpec&) const = default;
};

// One of the two, or neither for this machine.
struct HostsSpec {
  std::vector<HostSpec> list;
  Path file;  // not yet looked at

  bool operator==(const HostsSpec&) const = default;
};

// Where each key was written. Specs that differ only in this are equal.
struct KeyOrigins {
  std::map<std::string, std::string, std::less<>> places;

  bool operator==(const KeyOrigins& /*other*/) const { return true; }
};

// An empty optional is `auto`, or a default that depends on the model, the data or the machine. Paths are absolute.
struct JobSpec {
  ModelSpec model;
  std::optional<std::string> tokenizer;      // "bytes", a folder or a hub name
  std::optional<std::string> chat_template;  // "none", "chatml", a file, a folder or a hub name
  std::optional<std::string> chat_template_kwargs_json;
  std::vector<std::string> added_tokens;
  std::optional<std::string> eos_token;
  DatasetSpec dataset;
  Path cache_dir;
  std::optional<TaskKind> task;

  std::optional<int> devices;
  bool fewest_devices = false;       // `devices` is then unset, or the most that there are
  bool weighs_device_hours = false;  // not a key: with a preset, `auto` takes more than the fewest if that is cheaper
  std::optional<double> deadline_seconds;
  HostsSpec hosts;
  std::optional<BackendKind> backend;
  std::optional<DType> precision;
  bool has_bf16_weights = false;  // `precision` is then bf16, and is written bf16_true
  std::optional<DType> save_dtype;
  bool full_determinism = false;
  std::optional<int64_t> memory_per_device_bytes;
  ClusterSpec cluster;

  std::optional<int64_t> max_length;
  std::optional<int64_t> max_target_length;
  int64_t global_batch_size = 8;
  double num_train_epochs = 1;
  std::optional<int64_t> max_steps;  // this and the next win over epochs; with both, the first one reached ends the run
  std::optional<int64_t> max_tokens;

  OptimizerKind optim = OptimizerKind::adamw;
  std::optional<double> learning_rate;
  SchedulerKind lr_scheduler_type = SchedulerKind::linear;
  SchedulerKwargs lr_scheduler_kwargs;
  std::optional<double> warmup_steps;  // see whole_steps; always 0 with the constant scheduler
  double weight_decay = 0;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;
  std::optional<double> momentum;
  PrivacySpec privacy;
  double max_grad_norm = 1;  // 0 turns clipping off
  std::optional<double> router_aux_loss_coef;
  std::optional<double> beta;
  std::optional<PreferenceLoss> loss_type;
  RolloutSpec rollouts;
  TeacherSpec teacher;

  LoraSpec lora;
  GenerationSpec generation;
  std::optional<bool> predict_with_generate;  // unset: if `generation` is set

  int64_t seed = 42;
  Path output_dir;
  std::vector<std::string> report_to;
  double logging_steps = 1;          // see whole_steps
  std::optional<double> eval_steps;  // see whole_steps; unset is each epoch
  bool eval_on_start = false;
  bool load_best_model_at_end = false;
  std::optional<std::string> metric_for_best_model;  // with or without "eval_"
  std::optional<bool> greater_is_better;
  std::optional<int64_t> early_stopping_patience;
  Interval save_steps{.seconds = 15 * 60};
  int64_t save_total_limit = 2;      // see most_checkpoints
  std::optional<double> keep_steps;  // see whole_steps
  int max_restarts = 0;

  ParallelPins parallel;
  std::vector<TacticSpec> tactics;
  Path plan;  // empty for none
  KeyOrigins origins;

  // "job.yaml:7" or "command line" for a key such as "parallel.tensor" or "tactics.0"; empty for a default.
  std::string where(std::string_view key) const;
  // The same as the opening of a message: "job.yaml:7: ", or nothing.
  std::string at(std::string_view key) const;

  std::string watched_measure() const;              // by its name in the log
  bool is_better(double value, double best) const;  // as values of that
  std::string_view precision_name() const;
  bool reports_to(std::string_view name) const;
  int64_t most_checkpoints() const { return save_total_limit > 0 ? save_total_limit : INT32_MAX; }

  bool operator==(const JobSpec&) const = default;
};

// Each override is KEY=VALUE, with a dotted key and a YAML value.
JobSpec load_spec(const std::optional<Path>& file, std::span<const std::string> overrides);

// Each undoes the other.
std::string to_yaml(const JobSpec& spec);
JobSpec spec_from_yaml(std::string_view text);

// A `*_steps` value as a count: below 1 it is a fraction of the run, rounded up.
int64_t whole_steps(double steps, int64_t total_steps);

}  // namespace redco
