#include "core/spec/keys.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/spec/mix_list.h"
#include "core/spec/reward_list.h"
#include "core/spec/run_values.h"
#include "core/spec/tactic_list.h"
#include "core/spec/task_kind.h"

namespace redco {
namespace {

constexpr std::string_view kTrueBf16 = "bf16_true";
constexpr auto kOffloadWords =
    std::to_array<std::pair<std::string_view, bool Offload::*>>({{"weights", &Offload::weights},
                                                                 {"state", &Offload::state},
                                                                 {"gradients", &Offload::gradients},
                                                                 {"activations", &Offload::activations}});

using form::Choice;
using form::Flag;
using form::Integer;
using form::Number;
using Range = form::Number::Range;

template <typename Form, typename T>
std::string write_value(const T& value) {
  return Form::write(value);
}

template <typename Form, typename T>
std::string write_value(const std::optional<T>& value) {
  return value ? Form::write(*value) : "";
}

// `members` lead from the JobSpec to the key's field.
template <typename Form, typename... Members>
SpecKey key(std::string_view name, Form form, std::string_view default_text, std::string_view meaning,
            Members... members) {
  SpecKey result{.name = name, .kind = Form::kKind, .default_text = default_text, .meaning = meaning};
  if constexpr (requires { form.words; }) result.words = form.words;
  if constexpr (requires { result.limits = form; }) result.limits = form;
  if constexpr (requires { form.keywords; }) result.other_words = form.keywords;
  if (default_text == "auto" || default_text == "-1") result.other_words.emplace_back(default_text);
  result.read = [=](const Setting& setting, JobSpec& spec) { (spec.*....*members) = form.read(setting); };
  result.write = [=](const JobSpec& spec) { return write_value<Form>((spec.*....*members)); };
  return result;
}

Choice<TaskKind> task_choice() {
  return {
#define REDCO_TASK(name, ...) TaskKind::name,
#include "core/spec/task_list.inc"
#undef REDCO_TASK
  };
}

form::Names column_names() {
  form::Names names;
#define REDCO_TASK(name, ...) names.words.insert(names.words.end(), std::initializer_list<std::string>{__VA_ARGS__});
#include "core/spec/task_list.inc"
#undef REDCO_TASK
  return names;
}

SpecKey alias(std::string_view original, SpecKey key) {
  key.alias_of = original;
  return key;
}

// A count, or one word that is kept beside it.
SpecKey devices_key(SpecKey key) {
  key.other_words.emplace_back("fewest");
  key.read = [read_count = key.read](const Setting& setting, JobSpec& spec) {
    spec.fewest_devices = setting.value.text == "fewest";
    if (spec.fewest_devices) return;
    if (!parse_number(setting.value.text)) refuse_value(setting, "a whole number, auto or fewest");
    read_count(setting, spec);
  };
  key.write = [write_count = key.write](const JobSpec& spec) {
    return spec.fewest_devices ? "fewest" : write_count(spec);
  };
  return key;
}

// A data set's name on the hub is short for its address, with the split that `datasets` would train on.
SpecKey data_path_key(SpecKey key) {
  key.read = [read_paths = key.read](Setting setting, JobSpec& spec) {
    if (form::names_hub_dataset(setting)) {
      setting.value.text.insert(0, "hf://datasets/");
      spec.dataset.split = "train";
    }
    read_paths(setting, spec);
  };
  return key;
}

// A module that reads no text names its own columns. The model and the tokenizer are read before this.
SpecKey columns_key(SpecKey key) {
  key.read = [words = key.words](const Setting& setting, JobSpec& spec) {
    spec.dataset.columns = form::Names{words, spec.model.is_module() && !spec.tokenizer}.read(setting);
  };
  return key;
}

// A type, or one word that says more.
SpecKey precision_key(SpecKey key) {
  key.words.emplace_back(kTrueBf16);
  key.read = [words = key.words](const Setting& setting, JobSpec& spec) {
    const size_t index = form::index_of_word(setting, words);
    spec.precision = index == 0 ? DType::f32 : DType::bf16;
    spec.has_bf16_weights = words[index] == kTrueBf16;
  };
  key.write = [](const JobSpec& spec) { return std::string(spec.precision ? spec.precision_name() : ""); };
  return key;
}

std::vector<SpecKey> make_keys() {
  constexpr auto kModel = &JobSpec::model;
  constexpr auto kDataset = &JobSpec::dataset;
  constexpr auto kKwargs = &JobSpec::lr_scheduler_kwargs;
  constexpr auto kCluster = &JobSpec::cluster;
  constexpr auto kLora = &JobSpec::lora;
  constexpr auto kGeneration = &JobSpec::generation;
  constexpr auto kRollouts = &JobSpec::rollouts;
  constexpr auto kTeacher = &JobSpec::teacher;
  constexpr auto kPins = &JobSpec::parallel;
  const Integer degree{.most = 1 << 17};
  const Integer steps{.least = 0};
  const Choice ramp{RampShape::linear, RampShape::cosine, RampShape::one_minus_sqrt};

  // clang-format off
  return {
      key("model.path", form::Source{}, "none",
          "A hub name, a folder, or a .pt2 file from torch.export.save", kModel, &ModelSpec::path),
    key("model.eval_path", form::OnePath{}, "none",
        "For a .pt2: the same module exported after eval(), to evaluate and predict with", kModel, &ModelSpec::eval_path),
    key("model.weights", form::OnePath{}, "the file's own",
        "For a .pt2: a state_dict as safetensors, or a run's model folder, to start from", kModel, &ModelSpec::weights),
      key("model.revision", form::Text{}, "main",
          "A branch, tag or commit on the hub", kModel, &ModelSpec::revision),
      key("model.init", Choice{WeightInit::pretrained, WeightInit::random}, "pretrained",
          "Where the weights come from; always random without a path", kModel, &ModelSpec::init),
      key("model.config", form::JsonObject{}, "none",
          "Values that replace those in config.json; without a path, the whole config", kModel, &ModelSpec::config_json),
      key("model.as_is", Flag{}, "false",
          "Uses config.json and tokenizer.json as they are: unknown keys and unread tensors pass, and only added_tokens and eos_token add a token", kModel, &ModelSpec::as_is),
      key("model.quantize", Choice{Quantization::nf4}, "none",
          "Holds the frozen linear weights under LoRA in four bits, as QLoRA does", kModel, &ModelSpec::quantize),
      key("model.freeze", form::Words{}, "none",
          "Parameters that are not trained: names of modules, or patterns in which * stands for any text", kModel, &ModelSpec::freeze),
      key("tokenizer", form::Source{{"bytes"}}, "the model's",
          "A hub name, a folder, or bytes (ids 0 to 255, and 256 as the end token)", &JobSpec::tokenizer),
      key("chat_template", form::Source{{"none", "chatml"}, /*may_be_file=*/true}, "the model's",
          "A Jinja file, the hub name or folder of a model that has a template, chatml, or none", &JobSpec::chat_template),
      key("chat_template_kwargs", form::JsonObject{}, "none",
          "Values for the template, such as enable_thinking", &JobSpec::chat_template_kwargs_json),
      key("added_tokens", form::Words{}, "none",
          "New tokens; the embedding and the head grow to hold them", &JobSpec::added_tokens),
      key("eos_token", form::Text{}, "the tokenizer's",
          "The end token, which is added if it is new", &JobSpec::eos_token),
      data_path_key(key("dataset.path", form::Paths{}, "none",
          "A data set's name on the hub; or a file, a folder, a glob, an hf://datasets/ address, or a list of those", kDataset, &DatasetSpec::paths)),
      key("dataset.name", form::Text{}, "the only or default one",
          "Which of a data set's configurations, or subsets", kDataset, &DatasetSpec::name),
      key("dataset.split", form::Text{}, "train",
          "The split to train on, as the datasets package spells it: train[:10%], train+test", kDataset, &DatasetSpec::split),
      key("dataset.system", form::Prose{}, "none",
          "A system message for each chat that has none", kDataset, &DatasetSpec::system),
      columns_key(key("dataset.columns",
          column_names(),
          "by name",
          "Our column names, or a module's arguments, each with the file's name for it", kDataset, &DatasetSpec::columns)),
      key("dataset.ignore_columns", form::Words{}, "none",
          "Columns, and members of messages, to pass over; '*' for all that a form does not need", kDataset, &DatasetSpec::ignore_columns),
      key("dataset.encoding", form::Text{}, "UTF-8, or the byte-order mark's",
          "The files' encoding, by any name that iconv knows, such as windows-1252", kDataset, &DatasetSpec::encoding),
      key("dataset.allow_unknown_tokens", Flag{}, "false",
          "Trains even if most targets have characters that the tokenizer lacks", kDataset,
          &DatasetSpec::allow_unknown_tokens),
      key("dataset.as_is", Flag{}, "false",
          "Trains every file that path names, whatever its split, and takes quotes and labels that look like slips as written", kDataset, &DatasetSpec::as_is),
      key("dataset.shuffle", Flag{}, "true",
          "Shuffles the rows in each epoch; false keeps file order", kDataset, &DatasetSpec::shuffle),
      key("dataset.overlong",
          Choice{OverlongRule::split, OverlongRule::truncate, OverlongRule::drop, OverlongRule::error},
          "split for text, else truncate",
          "What becomes of a record longer than max_length", kDataset, &DatasetSpec::overlong),
      key("dataset.packing", Flag{}, "false",
          "Puts several records in a row, unseen by each other", kDataset, &DatasetSpec::packing),
      key("dataset.train_on", Choice{TrainedTurns::assistant, TrainedTurns::last_assistant, TrainedTurns::all},
          "assistant",
          "The turns of a chat that are trained; all takes in prompts too", kDataset, &DatasetSpec::train_on),
      key("dataset.eval_path", form::Paths{}, "none",
          "Files to evaluate on, named as in dataset.path; for a split of a data set, see eval_split", kDataset, &DatasetSpec::eval_paths),
      key("dataset.eval_fraction", Number{Range::below_one}, "none",
          "The share of the records that is held out to evaluate on", kDataset, &DatasetSpec::eval_fraction),
      key("dataset.eval_split", form::Text{}, "none",
          "The split to evaluate on, in the forms of dataset.split", kDataset, &DatasetSpec::eval_split),
      mix_key("In the place of path: a list of data sets, each with its own keys and a weight"),
      key("cache_dir", form::OnePath{}, "~/.cache/redco",
          "Where tokenized data is kept", &JobSpec::cache_dir),
      key("task",
          task_choice(),
          "auto",
          "What is learned; auto goes by the model and the columns", &JobSpec::task),

      devices_key(key("devices", degree, "auto",
          "How many ranks train, or fewest; auto is all (on a CPU, one for each socket; with a preset, the fewest that cost little more than the cheapest)", &JobSpec::devices)),
      key("deadline", form::Time{}, "none",
          "For devices: fewest, the time that training may take: 90m, 12h, 3d", &JobSpec::deadline_seconds),
      key("hosts", form::Hosts{}, "this machine",
          "Where the ranks start: a list of names or name:ranks, or a hostfile", &JobSpec::hosts),
      key("backend", Choice{BackendKind::cpu, BackendKind::cuda}, "auto",
          "The kind of device; on the CPU a device is a rank with an equal share of the cores", &JobSpec::backend),
      precision_key(key("precision", Choice{DType::f32, DType::bf16}, "auto",
          "The type to compute in; auto is bf16 on GPUs that have it, else fp32. bf16_true also keeps the weights in bf16 alone", &JobSpec::precision)),
      key("save_dtype", Choice{DType::f32, DType::bf16, DType::f16}, "the source's, or precision from random weights",
          "The type of the saved weights", &JobSpec::save_dtype),
      key("full_determinism", Flag{}, "false",
          "Makes GPU libraries repeat bit for bit too, at some cost", &JobSpec::full_determinism),
      key("memory_per_device", form::Size{}, "what is free",
          "A cap on all that a rank uses on its device", &JobSpec::memory_per_device_bytes),
      key("cluster.path", form::OnePath{}, "none",
          "A file from redco profile, whose measured rates the planner uses", kCluster, &ClusterSpec::path),
      key("cluster.gpu", form::Text{}, "this machine",
          "Plans for other hardware: a preset such as h100-80gb or rtx4090", kCluster, &ClusterSpec::gpu),
      key("cluster.gpus_per_node", degree, "the preset's",
          "GPUs in each host", kCluster, &ClusterSpec::gpus_per_node),
      key("cluster.network_gbps", Number{Range::positive}, "the preset's",
          "A whole host's network, in Gbit/s", kCluster, &ClusterSpec::network_gbps),
      key("cluster.host_memory", form::Size{}, "the preset's",
          "A whole host's memory", kCluster, &ClusterSpec::host_memory_bytes),
      key("cluster.price", Number{Range::positive}, "none",
          "Of a device for an hour, in any currency; the dry run then shows costs", kCluster, &ClusterSpec::price),

      key("max_length", Integer{.least = 2, .most = 1 << 24}, "a table's longest record; 1024 for plain text",
          "Tokens in a row; the default is within the model's limit, and at least 1024 with packing", &JobSpec::max_length),
      key("max_target_length", Integer{.most = 1 << 24}, "as max_length",
          "For seq2seq, the tokens of a target; max_length then bounds the source", &JobSpec::max_target_length),
      key("global_batch_size", Integer{.most = 1 << 20}, "8",
          "Rows in one optimizer step, whatever the plan", &JobSpec::global_batch_size),
      key("num_train_epochs", Number{Range::positive}, "1",
          "Passes over the data; may be fractional", &JobSpec::num_train_epochs),
      key("max_steps", Integer{}, "-1",
          "Optimizer steps, in place of epochs, repeating the data if need be; -1 is none", &JobSpec::max_steps),
      key("max_tokens", form::Count{}, "none",
          "Tokens to train on, in place of epochs, repeating the data if need be", &JobSpec::max_tokens),

      key("optim", Choice{OptimizerKind::adamw, OptimizerKind::adamw_8bit, OptimizerKind::sgd, OptimizerKind::adagrad, OptimizerKind::muon}, "adamw",
          "The optimizer. adamw_8bit keeps its moments in bytes; muon is for the layers' matrices, with AdamW for the rest", &JobSpec::optim),
      key("learning_rate", Number{Range::not_negative}, "5e-5; 2e-4 with LoRA; 1e-3 from random weights. For dpo and grpo, 1e-6, and 1e-5 with LoRA",
          "The peak rate", &JobSpec::learning_rate),
      key("lr_scheduler_type",
          Choice{SchedulerKind::linear, SchedulerKind::cosine, SchedulerKind::cosine_with_min_lr,
                 SchedulerKind::warmup_stable_decay, SchedulerKind::constant, SchedulerKind::constant_with_warmup},
          "linear",
          "How the rate changes after the warm-up, as in transformers", &JobSpec::lr_scheduler_type),
      key("lr_scheduler_kwargs.num_cycles", Number{Range::positive}, "0.5",
          "Waves of the cosine; a half falls from the peak to the floor", kKwargs, &SchedulerKwargs::num_cycles),
      key("lr_scheduler_kwargs.min_lr", Number{Range::not_negative}, "none",
          "The floor of cosine_with_min_lr", kKwargs, &SchedulerKwargs::min_lr),
      key("lr_scheduler_kwargs.min_lr_rate", Number{Range::up_to_one}, "none",
          "The floor of cosine_with_min_lr, as a fraction of the peak", kKwargs, &SchedulerKwargs::min_lr_rate),
      key("lr_scheduler_kwargs.num_decay_steps", steps, "none",
          "The length of warmup_stable_decay's decay", kKwargs, &SchedulerKwargs::num_decay_steps),
      key("lr_scheduler_kwargs.num_stable_steps", steps, "the rest of the run",
          "The steps that warmup_stable_decay spends at the peak", kKwargs, &SchedulerKwargs::num_stable_steps),
      key("lr_scheduler_kwargs.warmup_type", ramp, "linear",
          "The shape of warmup_stable_decay's warm-up", kKwargs, &SchedulerKwargs::warmup_type),
      key("lr_scheduler_kwargs.decay_type", ramp, "cosine",
          "The shape of warmup_stable_decay's decay", kKwargs, &SchedulerKwargs::decay_type),
      key("lr_scheduler_kwargs.min_lr_ratio", Number{Range::up_to_one}, "0",
          "The floor of warmup_stable_decay, as a fraction of the peak", kKwargs, &SchedulerKwargs::min_lr_ratio),
      key("warmup_steps", Number{Range::steps}, "0; 0.01 from random weights",
          "Steps in which the rate rises from 0, at most the run's; below 1, a fraction of the run", &JobSpec::warmup_steps),
      alias("warmup_steps", key("warmup_ratio", Number{Range::below_one}, "none",
          "Another name for a fractional warmup_steps", &JobSpec::warmup_steps)),
      key("weight_decay", Number{Range::not_negative}, "0",
          "Not applied to biases or norm weights", &JobSpec::weight_decay),
      key("adam_beta1", Number{Range::below_one}, "0.9",
          "The decay of AdamW's mean of the gradient", &JobSpec::adam_beta1),
      key("adam_beta2", Number{Range::below_one}, "0.999",
          "The decay of AdamW's mean of the squared gradient", &JobSpec::adam_beta2),
      key("adam_epsilon", Number{Range::positive}, "1.0e-08",
          "Added to AdamW's divisor", &JobSpec::adam_epsilon),
      key("momentum", Number{Range::below_one}, "0",
        "For sgd: the share of the last step's direction that is kept", &JobSpec::momentum),
    key("max_grad_norm", Number{Range::not_negative}, "1",
          "The gradient is clipped to this norm; 0 turns clipping off. With privacy, each row's own is", &JobSpec::max_grad_norm),
    key("privacy.noise_multiplier", Number{Range::not_negative}, "none",
        "Turns DP-SGD on, for a .pt2: the noise's deviation, as a multiple of max_grad_norm", &JobSpec::privacy, &PrivacySpec::noise_multiplier),
    key("privacy.delta", Number{Range::below_one}, "1.0e-05",
        "The delta at which the privacy spent is logged as epsilon", &JobSpec::privacy, &PrivacySpec::delta),

      key("router_aux_loss_coef", Number{Range::not_negative}, "0; the config's from random weights",
          "The weight of the loss that balances a mixture's experts within each example", &JobSpec::router_aux_loss_coef),
      key("beta", Number{Range::not_negative}, "0.1 for dpo, else 0",
          "For dpo and grpo: the higher, the nearer the model stays to its start. For distillation: from 0, the forward KL divergence, to 1, the reverse", &JobSpec::beta),
      key("loss_type", Choice{PreferenceLoss::sigmoid, PreferenceLoss::ipo}, "sigmoid",
          "For dpo: the loss, as in TRL", &JobSpec::loss_type),
      key("reward", form::Rewards{}, "none",
          "Turns grpo on: what scores an answer, or a list of such things to add up", kRollouts, &RolloutSpec::rewards),
      key("num_generations", Integer{.least = 2, .most = 1024}, "8",
          "For grpo: answers to each prompt", kRollouts, &RolloutSpec::num_generations),
      key("num_generations_eval", Integer{.most = 1024}, "num_generations",
          "For grpo: answers to each held-out prompt", kRollouts, &RolloutSpec::num_generations_eval),
      key("max_num_seqs", Integer{.most = 1 << 16}, "up to 256, by max_new_tokens",
          "For grpo: the most answers that a device generates at a time; fewer take less memory", kRollouts, &RolloutSpec::max_num_seqs),
      key("logged_prompts", Integer{.least = 0}, "1",
          "For grpo: of each logged step, the answers to so many prompts go to completions.jsonl", kRollouts, &RolloutSpec::logged_prompts),
      key("teacher.path", form::Source{}, "none",
          "Turns distillation on: the hub name or folder of a model with the same tokens", kTeacher, &TeacherSpec::path),
      key("teacher.revision", form::Text{}, "main",
          "A branch, tag or commit on the hub", kTeacher, &TeacherSpec::revision),
      key("teacher.quantize", Choice{Quantization::nf4}, "none",
          "Holds the teacher's linear weights in four bits", kTeacher, &TeacherSpec::quantize),
      key("teacher.temperature", Number{Range::positive}, "1",
          "Divides both models' logits", kTeacher, &TeacherSpec::temperature),
      key("lora.r", Integer{.most = 1 << 16}, "8",
          "The rank of the update. Any key under lora, or lora: {}, turns LoRA on", kLora, &LoraSpec::r),
      key("lora.lora_alpha", Number{Range::positive}, "twice r",
          "The update is scaled by lora_alpha / r", kLora, &LoraSpec::lora_alpha),
      key("lora.lora_dropout", Number{Range::below_one}, "0",
          "Dropout on the adapters' input", kLora, &LoraSpec::lora_dropout),
      key("lora.target_modules", form::Words{}, "all-linear",
          "The linear layers to adapt: the ends of their names, or one regular expression", kLora, &LoraSpec::target_modules),
      key("lora.target_parameters", form::Words{}, "none",
          "Stacks of experts to adapt, by the ends of their names; all-linear has them already", kLora, &LoraSpec::target_parameters),
      key("lora.layers_to_transform", form::Indices{"layer numbers"}, "all",
          "The layers that get adapters, from 0", kLora, &LoraSpec::layers_to_transform),
      key("lora.use_rslora", Flag{}, "false",
          "Scales the update by lora_alpha / sqrt(r)", kLora, &LoraSpec::use_rslora),
      key("lora.use_dora", Flag{}, "false",
          "Also trains the length of each row of an adapted weight, apart from its direction", kLora, &LoraSpec::use_dora),
      key("lora.modules_to_save", form::Words{}, "a new head",
          "Modules that are trained whole, and saved with the adapter", kLora, &LoraSpec::modules_to_save),
      key("lora.trainable_token_indices", form::Indices{"token ids, or auto"}, "auto",
          "The tokens whose rows of the embedding and the head are trained; auto is those that are new or untrained", kLora, &LoraSpec::trainable_token_indices),
      key("generation.max_new_tokens", Integer{.most = 1 << 20}, "256",
          "The most tokens to generate",
          kGeneration, &GenerationSpec::max_new_tokens),
      key("generation.min_new_tokens", Integer{.least = 0}, "the model's",
          "No end token comes before so many", kGeneration, &GenerationSpec::min_new_tokens),
      key("generation.num_beams", Integer{.most = 256}, "1",
          "Above 1, beam search", kGeneration, &GenerationSpec::num_beams),
      key("generation.do_sample", Flag{}, "false",
          "Draws each token, in place of taking the likeliest", kGeneration, &GenerationSpec::do_sample),
      key("generation.temperature", Number{Range::positive}, "the model's, or 1",
          "For sampling: divides the logits", kGeneration, &GenerationSpec::temperature),
      key("generation.top_k", Integer{.least = 0}, "the model's, or 50",
          "For sampling: draws from so many tokens; 0 is all", kGeneration, &GenerationSpec::top_k),
      key("generation.top_p", Number{Range::up_to_one}, "the model's, or 1",
          "For sampling: draws from the fewest tokens that hold this probability", kGeneration, &GenerationSpec::top_p),
      key("generation.repetition_penalty", Number{Range::positive}, "the model's, or 1",
          "Above 1, makes the tokens so far less likely", kGeneration, &GenerationSpec::repetition_penalty),
      key("generation.no_repeat_ngram_size", Integer{.least = 0}, "the model's, or 0",
          "No run of so many tokens comes twice", kGeneration, &GenerationSpec::no_repeat_ngram_size),
      key("predict_with_generate", Flag{}, "if the job has generation",
          "Evaluation generates too, for exact match and ROUGE-L", &JobSpec::predict_with_generate),
      key("seed", Integer{.least = 0, .most = form::kLargest}, "42",
          "Fixes the initial weights, dropout and the order of the data", &JobSpec::seed),
      key("output_dir", form::OnePath{}, "runs/ and the job file's name",
          "Where the run writes", &JobSpec::output_dir),
      key("report_to", form::Words{}, "tensorboard",
          "Where the metrics go besides metrics.jsonl: mlflow adds the server of MLFLOW_TRACKING_URI, and none leaves out TensorBoard's files", &JobSpec::report_to),
      key("logging_steps", Number{Range::positive_steps}, "1",
          "Steps between lines of metrics; below 1, a fraction of the run", &JobSpec::logging_steps),
      key("eval_steps", Number{Range::positive_steps}, "each epoch",
          "Steps between evaluations; below 1, a fraction of the run. The last step is always evaluated",
          &JobSpec::eval_steps),
      key("eval_on_start", Flag{}, "false",
          "Also evaluates before the first step, as step 0", &JobSpec::eval_on_start),
      key("load_best_model_at_end", Flag{}, "false",
          "model/ is the step with the best evaluation", &JobSpec::load_best_model_at_end),
      key("metric_for_best_model", form::Text{}, "loss",
          "The measure that says which evaluation is best, with or without eval_", &JobSpec::metric_for_best_model),
      key("greater_is_better", Flag{}, "false for a loss, an error or perplexity; else true",
          "Whether that measure should rise", &JobSpec::greater_is_better),
      key("early_stopping_patience", Integer{}, "none",
          "Ends the run after so many evaluations in a row that are no better than the best", &JobSpec::early_stopping_patience),
      key("save_steps", form::StepsOrTime{}, "15m",
          "Steps or time between checkpoints; below 1, a fraction of the run. The last step is always saved",
          &JobSpec::save_steps),
      key("save_total_limit", Integer{.least = -1}, "2",
          "How many of the newest checkpoints stay; 0 or -1 keeps all", &JobSpec::save_total_limit),
      key("keep_steps", Number{Range::positive_steps}, "none",
          "Also keeps a checkpoint for good every so many steps; below 1, a fraction of the run",
          &JobSpec::keep_steps),
      key("max_restarts", Integer{.least = 0}, "0",
          "Restarts from the last checkpoint after a rank dies or hangs", &JobSpec::max_restarts),

      key("parallel.data", degree, "auto",
          "Ranks that split the rows of a batch", kPins, &ParallelPins::data),
      key("parallel.tensor", degree, "auto",
          "Ranks that split the weights of each layer", kPins, &ParallelPins::tensor),
      key("parallel.pipeline", degree, "auto",
          "Stages that split the layers", kPins, &ParallelPins::pipeline),
      key("parallel.context", degree, "auto",
          "Ranks that split the tokens of a row", kPins, &ParallelPins::context),
      key("parallel.expert", degree, "auto",
          "Ranks that split a layer's experts. They are taken from the data and tensor ranks", kPins, &ParallelPins::expert),
      key("parallel.zero", Integer{.least = 0, .most = 3}, "auto",
          "1 splits optimizer state over the data ranks; 2 also gradients; 3 also parameters", kPins, &ParallelPins::zero),
      key("parallel.sequence", Flag{}, "auto",
          "Splits activations along the sequence between tensor-parallel regions", kPins, &ParallelPins::sequence),
      key("parallel.recompute", Choice{Recompute::none, Recompute::selective, Recompute::full, Recompute::chunked}, "auto",
          "Which activations are computed again in place of being kept", kPins, &ParallelPins::recompute),
      key("parallel.micro_batch_size", Integer{}, "auto",
          "The most rows of the longest length that one data rank runs at a time", kPins, &ParallelPins::micro_batch_size),
      key("parallel.schedule",
          Choice{PipelineSchedule::gpipe, PipelineSchedule::one_f_one_b, PipelineSchedule::interleaved,
                 PipelineSchedule::zero_bubble},
          "auto",
          "The order of micro-batches in a pipeline", kPins, &ParallelPins::schedule),
      key("parallel.virtual_stages", degree, "auto",
          "Chunks of layers on each pipeline rank", kPins, &ParallelPins::virtual_stages),
      key("parallel.offload", Flag{}, "auto",
          "Keeps master weights and optimizer state in host memory, and lets the planner add gradients, frozen weights and activations (GPUs only)", kPins, &ParallelPins::offload),
      key("parallel.overlap", Flag{}, "auto",
          "Lets collectives run beside computation", kPins, &ParallelPins::overlap),
      key("tactics", form::Tactics{}, "none",
          "An ordered list of tactics, in place of the planner's own", &JobSpec::tactics),
      key("plan", form::OnePath{}, "none",
          "A saved plan.json, which is run as it is", &JobSpec::plan),
  };
  // clang-format on
}

template <typename Enum>
std::string_view word_of(Enum value, std::initializer_list<std::string_view> words) {
  return words.begin()[static_cast<size_t>(value)];
}

}  // namespace

std::span<const SpecKey> spec_keys() {
  static const std::vector<SpecKey> keys = make_keys();
  return keys;
}

const SpecKey* find_key(std::string_view name) {
  const auto found = std::ranges::find(spec_keys(), name, &SpecKey::name);
  return found == spec_keys().end() ? nullptr : &*found;
}

bool is_section(std::string_view name) {
  const std::string prefix = std::string(name) + ".";
  return std::ranges::any_of(spec_keys(), [&](const SpecKey& key) { return key.name.starts_with(prefix); });
}

std::vector<std::string> Offload::words() const {
  std::vector<std::string> words;
  for (const auto& [word, member] : kOffloadWords) {
    if (this->*member) words.emplace_back(word);
  }
  return words;
}

bool Offload::add(std::string_view word) {
  const auto* found = std::ranges::find(kOffloadWords, word, [](const auto& each) { return each.first; });
  if (found != kOffloadWords.end()) this->*found->second = true;
  return found != kOffloadWords.end();
}

std::string_view JobSpec::precision_name() const {
  return has_bf16_weights ? kTrueBf16 : name_of(precision.value_or(DType::f32));
}

std::string_view name_of(WeightInit value) { return word_of(value, {"pretrained", "random"}); }
std::string_view name_of(OverlongRule value) { return word_of(value, {"split", "truncate", "drop", "error"}); }
std::string_view name_of(TrainedTurns value) { return word_of(value, {"assistant", "last_assistant", "all"}); }
std::string_view name_of(PreferenceLoss value) { return word_of(value, {"sigmoid", "ipo"}); }
std::string_view name_of(TaskKind value) {
  constexpr std::string_view kNames[]{
#define REDCO_TASK(name, ...) #name,
#include "core/spec/task_list.inc"
#undef REDCO_TASK
  };
  return kNames[static_cast<size_t>(value)];
}
std::string_view name_of(BackendKind value) { return word_of(value, {"cpu", "cuda"}); }
std::string_view name_of(OptimizerKind value) {
  return word_of(value, {"adamw", "sgd", "muon", "adamw_8bit", "adagrad"});
}
std::string_view name_of(Quantization value) { return word_of(value, {"nf4"}); }
std::string_view name_of(RampShape value) { return word_of(value, {"linear", "cosine", "1-sqrt"}); }
std::string_view name_of(Recompute value) { return word_of(value, {"none", "selective", "full", "chunked"}); }

std::string_view name_of(SchedulerKind value) {
  return word_of(value,
                 {"linear", "cosine", "cosine_with_min_lr", "warmup_stable_decay", "constant", "constant_with_warmup"});
}

std::string_view name_of(TacticKind value) {
  return word_of(value, {"data", "tensor", "sequence", "context", "zero", "recompute", "split", "whole", "expert",
                         "offload", "auto"});
}

std::string_view name_of(PipelineSchedule value) {
  return word_of(value, {"gpipe", "1f1b", "interleaved", "zero_bubble"});
}

}  // namespace redco
