#include "core/spec/spec.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/spec/advice.h"
#include "core/spec/keys.h"
#include "core/spec/settings.h"
#include "core/spec/task_kind.h"

namespace redco {
namespace {

constexpr std::string_view kKwargsPrefix = "lr_scheduler_kwargs.";

void note_origins(KeyOrigins& origins, const std::string& name, const YamlNode& value) {
  origins.places[name] = value.where;
  for (size_t index = 0; index < value.children.size(); ++index) {
    const YamlNode& child = value.children[index];
    note_origins(origins, name + "." + (value.kind == YamlNode::Kind::map ? child.key : std::to_string(index)), child);
  }
}

// Keys are applied in the table's order, so a section takes its origin from `path` where it has one.
void apply(const std::string& name, const Setting& setting, JobSpec& spec) {
  const SpecKey& key = *find_key(setting.key);
  const std::string& text = setting.value.text;
  if (text == key.default_text && (text == "auto" || text == "-1")) return;
  key.read(setting, spec);
  note_origins(spec.origins, name, setting.value);
  spec.origins.places.emplace(name.substr(0, name.find('.')), setting.value.where);
}

bool is_given(const JobSpec& spec, std::string_view key) { return !spec.where(key).empty(); }

void check_model(const JobSpec& spec, std::string_view source) {
  const ModelSpec& model = spec.model;
  if (model.path.empty() && !is_given(spec, "model.config")) {
    fail_input("{}: the job names no model; add 'model', with a hub name or a folder", source);
  }
  if (model.path.empty() && !is_given(spec, "model.config.model_type")) {
    fail_input("{}without model.path this is the whole config, so it needs a model_type", spec.at("model.config"));
  }
  if (model.path.empty() && model.init == WeightInit::pretrained && is_given(spec, "model.init")) {
    fail_input("{}pretrained weights need a model.path", spec.at("model.init"));
  }
  if (model.revision && (model.path.empty() || Path(model.path).is_absolute())) {
    fail_input("{}only a model on the hub has a revision; remove it", spec.at("model.revision"));
  }
}

void check_dataset(const JobSpec& spec) {
  if (!spec.dataset.is_set() && is_given(spec, "dataset"))
    fail_input("{}the dataset has settings but no 'path'", spec.at("dataset"));
}

std::vector<std::string> kwargs_of(SchedulerKind kind) {
  if (kind == SchedulerKind::cosine) return {"num_cycles"};
  if (kind == SchedulerKind::cosine_with_min_lr) return {"min_lr", "min_lr_rate", "num_cycles"};
  if (kind == SchedulerKind::warmup_stable_decay) {
    return {"num_decay_steps", "num_stable_steps", "warmup_type", "decay_type", "min_lr_ratio", "num_cycles"};
  }
  return {};
}

void check_schedule(const JobSpec& spec) {
  const SchedulerKind kind = spec.lr_scheduler_type;
  const SchedulerKwargs& kwargs = spec.lr_scheduler_kwargs;
  const std::vector<std::string> taken = kwargs_of(kind);
  for (const auto& [key, where] : spec.origins.places) {
    if (!key.starts_with(kKwargsPrefix) || std::ranges::count(taken, key.substr(kKwargsPrefix.size())) > 0) continue;
    fail_input("{}: '{}' does not go with lr_scheduler_type: {}, which takes {}", where, key, name_of(kind),
               taken.empty() ? "no kwargs" : join(taken, ", "));
  }
  if (kind == SchedulerKind::cosine_with_min_lr && kwargs.min_lr.has_value() == kwargs.min_lr_rate.has_value()) {
    fail_input(
        "{}cosine_with_min_lr needs either min_lr or min_lr_rate, as in lr_scheduler_kwargs: {{min_lr_rate: 0.1}}",
        spec.at("lr_scheduler_type"));
  }
  if (kwargs.min_lr && spec.learning_rate && *kwargs.min_lr > *spec.learning_rate) {
    fail_input("{}min_lr ({}) is above learning_rate ({})", spec.at("lr_scheduler_kwargs.min_lr"), *kwargs.min_lr,
               *spec.learning_rate);
  }
  if (kind == SchedulerKind::warmup_stable_decay && !kwargs.num_decay_steps) {
    fail_input(
        "{}warmup_stable_decay needs the length of its decay, as in lr_scheduler_kwargs: {{num_decay_steps: 100}}",
        spec.at("lr_scheduler_type"));
  }
  if (kind == SchedulerKind::constant && spec.warmup_steps.value_or(0) > 0) {
    fail_input("{}the constant scheduler has no warm-up; write lr_scheduler_type: constant_with_warmup",
               spec.at("warmup_steps"));
  }
}

void check_degrees(const JobSpec& spec) {
  const ParallelPins& pins = spec.parallel;
  const int expert = pins.expert.value_or(1);
  const int64_t others = int64_t{pins.pipeline.value_or(1)} * pins.context.value_or(1);
  if (pins.data && pins.tensor ? int64_t{*pins.data} * *pins.tensor % expert != 0
                               : expert > 1 && spec.devices && *spec.devices % (others * expert) != 0) {
    fail_input("{}the experts' {} ranks are taken from the data and tensor ranks, so they must divide their number",
               spec.at("parallel.expert"), expert);
  }
  if (!spec.devices || pins.allows(*spec.devices)) return;
  const std::initializer_list<std::pair<std::string_view, std::optional<int>>> degrees{
      {"parallel.data", pins.data},
      {"parallel.tensor", pins.tensor},
      {"parallel.pipeline", pins.pipeline},
      {"parallel.context", pins.context}};
  std::vector<std::string> factors;
  std::string_view blamed = "devices";
  for (const auto& [key, degree] : degrees) {
    if (!degree) continue;
    factors.push_back(fmt::format("{}={}", key, *degree));
    if (*degree > 1) blamed = key;
  }
  fail_input("{}the degrees must multiply to devices={}, and cannot with {}; change them, or write devices: {}",
             spec.at(blamed), *spec.devices, join(factors, " and "), pins.degree_product());
}

void check_plan_keys(const JobSpec& spec) {
  constexpr int64_t kMostStages = 1024;
  const ParallelPins& pins = spec.parallel;
  if (int64_t{pins.pipeline.value_or(1)} * pins.virtual_stages.value_or(1) > kMostStages) {
    fail_input("{}a model can be cut into at most {} stages, virtual ones included; a stage needs a layer to be of use",
               spec.at(pins.virtual_stages > 1 ? "parallel.virtual_stages" : "parallel.pipeline"), kMostStages);
  }
  if (pins.schedule == PipelineSchedule::interleaved && pins.virtual_stages == 1) {
    fail_input("{}the interleaved schedule needs 2 or more virtual stages; with 1 it is 1f1b",
               spec.at("parallel.virtual_stages"));
  }
  if (pins.virtual_stages > 1 && pins.schedule && pins.schedule != PipelineSchedule::interleaved &&
      pins.schedule != PipelineSchedule::gpipe) {
    fail_input("{}{} has one virtual stage on each rank; for more, write parallel.schedule: interleaved",
               spec.at("parallel.schedule"), name_of(*pins.schedule));
  }
  if (!spec.plan.empty() && (pins != ParallelPins{} || !spec.tactics.empty())) {
    fail_input("{}a saved plan is run as it is, so it cannot go with '{}'; remove one of them", spec.at("plan"),
               spec.tactics.empty() ? "parallel" : "tactics");
  }
  if (spec.deadline_seconds && !spec.fewest_devices && (spec.devices || !spec.cluster.gpu)) {
    fail_input("{}a deadline decides how many devices are taken; write devices: fewest, or remove it",
               spec.at("deadline"));
  }
  if (spec.fewest_devices && !spec.plan.empty()) {
    fail_input("{}a saved plan has its own number of devices; remove one of the two", spec.at("devices"));
  }
  if (!spec.cluster.path.empty() && spec.cluster.gpu) {
    fail_input("{}a cluster is a file or a preset, not both; remove one of them", spec.at("cluster"));
  }
  if (spec.cluster != ClusterSpec{.price = spec.cluster.price} && !spec.cluster.gpu && spec.cluster.path.empty()) {
    fail_input("{}the cluster needs a 'gpu', as in cluster: {{gpu: h100-80gb}}", spec.at("cluster"));
  }
}

void check_module_keys(const JobSpec& spec) {
  const auto refuse_if = [&](bool is_set, std::string_view key, std::string_view remedy) {
    if (is_set) fail_input("{}{} {}", spec.at(key), key, remedy);
  };
  constexpr std::string_view kOnlyModules =
      "is for a model that is a .pt2 file; remove it, or export the model with torch.export";
  constexpr std::string_view kNoModules = "does not apply to an exported module; remove it";
  const ModelSpec& model = spec.model;
  refuse_if(!model.is_module() && !model.eval_path.empty(), "model.eval_path", kOnlyModules);
  refuse_if(!model.is_module() && !model.weights.empty(), "model.weights", kOnlyModules);
  refuse_if(!model.is_module() && spec.privacy.is_on(), "privacy.noise_multiplier", kOnlyModules);
  if (!model.is_module()) return;
  refuse_if(model.revision.has_value(), "model.revision", kNoModules);
  refuse_if(model.init == WeightInit::random, "model.init",
            "does not apply to an exported module, which starts from its own weights; remove it");
  refuse_if(model.config_json != "{}", "model.config", kNoModules);
  refuse_if(model.quantize.has_value(), "model.quantize", kNoModules);
  refuse_if(!spec.added_tokens.empty(), "added_tokens", kNoModules);
  refuse_if(!spec.tokenizer && !spec.dataset.mix.empty(), "dataset.mix", kNoModules);
  refuse_if(!spec.tokenizer && spec.dataset.has_named_splits(), "dataset",
            "of a module is files; name them, without name, split and eval_split");
  refuse_if(spec.dataset.packing, "dataset.packing", kNoModules);
  refuse_if(!spec.tokenizer && spec.max_length, "max_length",
            "is for text, which a module reads only with a 'tokenizer'; remove it");
  refuse_if(!spec.tokenizer && spec.max_tokens, "max_tokens",
            "is for text, which a module reads only with a 'tokenizer'; use max_steps");
}

void check_optimizer(const JobSpec& spec) {
  if (spec.momentum && spec.optim != OptimizerKind::sgd)
    fail_input("{}momentum is for optim: sgd, and this is {}; remove it", spec.at("momentum"), name_of(spec.optim));
  if (spec.privacy.delta && (!spec.privacy.is_on() || spec.privacy.delta == 0))
    fail_input("{}privacy.delta must be above 0, and needs privacy.noise_multiplier", spec.at("privacy.delta"));
  if (spec.privacy.is_on() && spec.max_grad_norm == 0)
    fail_input("{}privacy needs a bound on each row's gradient; set max_grad_norm above 0", spec.at("max_grad_norm"));
}

void check_encoding(const JobSpec& spec) {
  const std::optional<std::string>& name = spec.dataset.encoding;
  if (!name || is_encoding(*name)) return;
  fail_input("{}there is no encoding '{}'; name one that `iconv -l` lists, such as windows-1252, latin2 or utf-16le",
             spec.at("dataset.encoding"), *name);
}

void check_evaluation(const JobSpec& spec) {
  const DatasetSpec& dataset = spec.dataset;
  for (const DatasetSpec& source : dataset.sources()) {
    if (source.eval_fraction && !source.eval_paths.empty()) {
      fail_input("{}the data to evaluate on is eval_path or eval_fraction, not both; remove one of them",
                 spec.at(dataset.mix.empty() ? "dataset.eval_fraction" : "dataset.mix"));
    }
    if (source.eval_split && (source.eval_fraction || !source.eval_paths.empty())) {
      fail_input("{}eval_split names the data to evaluate on; remove it, or eval_path and eval_fraction",
                 spec.at(dataset.mix.empty() ? "dataset.eval_split" : "dataset.mix"));
    }
  }
  for (const auto& [key, is_set] : {std::pair{"eval_steps", spec.eval_steps.has_value()},
                                    {"eval_on_start", spec.eval_on_start},
                                    {"load_best_model_at_end", spec.load_best_model_at_end},
                                    {"metric_for_best_model", spec.metric_for_best_model.has_value()},
                                    {"greater_is_better", spec.greater_is_better.has_value()},
                                    {"early_stopping_patience", spec.early_stopping_patience.has_value()}}) {
    if (is_set && !dataset.holds_out())
      fail_input("{}{} needs data to evaluate on; add dataset.eval_path or dataset.eval_fraction", spec.at(key), key);
  }
}

void check_generation(const JobSpec& spec) {
  const GenerationSpec& generation = spec.generation;
  if (generation.do_sample == true && generation.num_beams > 1) {
    fail_input("{}beam search does not sample; remove do_sample or num_beams", spec.at("generation.num_beams"));
  }
  for (const std::string_view key : {"generation.temperature", "generation.top_k", "generation.top_p"}) {
    if (generation.do_sample == true || spec.task == TaskKind::grpo || !is_given(spec, key)) continue;
    fail_input("{}{} is for sampling; add generation.do_sample: true, or remove it", spec.at(key), key);
  }
}

// A teacher or a reward leaves no doubt about the task.
void settle_guided_task(JobSpec& spec) {
  const auto settle = [&](TaskKind task, std::string_view key, bool is_set, std::string_view example) {
    if (is_set && spec.task.value_or(task) != task)
      fail_input("{}{} is for {}, and this task is {}; remove one", spec.at(key), key, name_of(task),
                 name_of(spec.task.value_or(task)));
    if (!is_set && spec.task == task)
      fail_input("{}{} needs a {}, as in {}", spec.at("task"), name_of(task), key, example);
    if (is_set) spec.task = task;
  };
  if (spec.teacher.path.empty() && is_given(spec, "teacher"))
    fail_input("{}the teacher has settings but no 'path'", spec.at("teacher"));
  settle(TaskKind::distillation, "teacher", !spec.teacher.path.empty(), "teacher: HuggingFaceTB/SmolLM2-1.7B-Instruct");
  settle(TaskKind::grpo, "reward", !spec.rollouts.rewards.empty(), "reward: {match: answer}");
}

void check_guided_task(const JobSpec& spec) {
  const bool rolls_out = spec.task == TaskKind::grpo;
  for (const char* key : {"num_generations", "num_generations_eval", "max_num_seqs", "logged_prompts"}) {
    if (!rolls_out && is_given(spec, key))
      fail_input("{}{} is for grpo; add a 'reward', or remove it", spec.at(key), key);
  }
  if (rolls_out && spec.max_tokens)
    fail_input("{}the length of grpo's answers is not known before; use max_steps", spec.at("max_tokens"));
  if (rolls_out && spec.predict_with_generate)
    fail_input("{}grpo is evaluated by its reward; remove predict_with_generate", spec.at("predict_with_generate"));
  if (spec.task == TaskKind::distillation && spec.beta > 1)
    fail_input("{}for distillation, beta goes from 0 (forward KL) to 1 (reverse KL)", spec.at("beta"));
}

void check_reports(const JobSpec& spec) {
  for (const std::string& name : spec.report_to) {
    if (name == "tensorboard" || name == "mlflow" || (name == "none" && spec.report_to.size() == 1)) continue;
    fail_input("{}report_to is tensorboard, mlflow or none, not '{}'{}", spec.at("report_to"), name,
               name == "wandb" ? "; `wandb sync` reads a run's TensorBoard files" : "");
  }
}

void check_adapted_layers(const JobSpec& spec) {
  if (spec.lora.layers_to_transform && spec.lora.layers_to_transform->empty())
    fail_input("{}name at least one layer, or remove the key to adapt all", spec.at("lora.layers_to_transform"));
}

JobSpec read_settings(const Settings& settings, const std::optional<Path>& file, Mistakes mistakes) {
  JobSpec spec;
  spec.cache_dir = std::filesystem::absolute(user_cache_folder() / "redco").lexically_normal();
  spec.output_dir = std::filesystem::current_path() / "runs" / (file ? file->stem() : "job");

  const size_t unknown_keys = mistakes.count();
  for (const SpecKey& key : spec_keys()) {
    if (const auto found = settings.find(key.name); found != settings.end())
      mistakes.note([&] { apply(found->first, found->second, spec); });
  }
  // A key whose value was refused would seem to be missing.
  if (mistakes.count() > unknown_keys) mistakes.refuse_any();

  if (unknown_keys == 0) {
    mistakes.note([&] { check_model(spec, file ? file->string() : std::string(kCommandLine)); });
    mistakes.note([&] { check_dataset(spec); });
  }
  mistakes.note([&] { settle_guided_task(spec); });
  for (const auto check :
       {check_schedule, check_degrees, check_plan_keys, check_encoding, check_module_keys, check_optimizer,
        check_evaluation, check_guided_task, check_generation, check_reports, check_adapted_layers})
    mistakes.note([&] { check(spec); });
  mistakes.refuse_any();
  // A section with no keys, or only empty lists, asks for the defaults.
  if (settings.contains("lora") && !spec.lora.is_on()) spec.lora.r = LoraSpec::kDefaultRank;
  if (settings.contains("generation") && !spec.generation.is_set()) {
    spec.generation.max_new_tokens = GenerationSpec::kDefaultNewTokens;
  }

  if (spec.model.path.empty()) spec.model.init = WeightInit::random;
  if (spec.lr_scheduler_type == SchedulerKind::constant) spec.warmup_steps = 0;
  return spec;
}

}  // namespace

bool DatasetSpec::holds_out() const {
  return std::ranges::any_of(sources(), [](const DatasetSpec& source) {
    return !source.eval_paths.empty() || source.eval_fraction > 0 || source.eval_split;
  });
}

bool JobSpec::reports_to(std::string_view name) const { return std::ranges::count(report_to, name) > 0; }

double LoraSpec::scale() const {
  const auto rank = static_cast<double>(r.value_or(kDefaultRank));
  return lora_alpha.value_or(0) / (use_rslora == true ? std::sqrt(rank) : rank);
}

int64_t ParallelPins::degree_product() const {
  int64_t product = std::lcm(int64_t{data.value_or(1)} * tensor.value_or(1), expert.value_or(1));
  for (const std::optional<int> degree : {pipeline, context}) {
    product = std::min(product * degree.value_or(1), int64_t{1} << 31);
  }
  return product;
}

bool ParallelPins::allows(int devices) const {
  return has_all_degrees() ? devices == degree_product() : devices % degree_product() == 0;
}

std::string JobSpec::where(std::string_view key) const {
  const auto found = origins.places.find(key);
  return found == origins.places.end() ? "" : found->second;
}

std::string JobSpec::at(std::string_view key) const {
  const std::string place = where(key);
  return place.empty() ? "" : place + ": ";
}

JobSpec load_spec(const std::optional<Path>& file, std::span<const std::string> overrides) {
  Mistakes mistakes;
  const Settings settings = gather_settings(file, overrides, mistakes);
  return read_settings(settings, file, std::move(mistakes));
}

JobSpec spec_from_yaml(std::string_view text) { return read_settings(gather_settings(text), std::nullopt, {}); }

std::string to_yaml(const JobSpec& spec) {
  std::string text;
  std::string_view open_section;
  for (const SpecKey& key : spec_keys()) {
    const size_t dot = key.name.find('.');
    const std::string_view section = dot == std::string_view::npos ? "" : key.name.substr(0, dot);
    const std::string value = key.write(spec);
    if (value.empty() || !key.alias_of.empty() || (section == "dataset" && !spec.dataset.is_set())) continue;
    if (!section.empty() && section != open_section) text += fmt::format("{}:\n", section);
    open_section = section;
    const std::string indent = section.empty() ? "" : "  ";
    text += indent + yaml_member(key.name.substr(dot + 1), value, indent) + "\n";
  }
  return text;
}

std::string JobSpec::watched_measure() const {
  const std::string name = metric_for_best_model.value_or("loss");
  return name.starts_with("eval_") ? name : "eval_" + name;
}

bool JobSpec::is_better(double value, double best) const {
  const auto ends_it = [name = watched_measure()](const char* ending) { return name.ends_with(ending); };
  const bool is_error = std::ranges::any_of(std::array{"loss", "perplexity", "error", "mae", "mse"}, ends_it);
  return greater_is_better.value_or(!is_error) ? value > best : value < best;
}

int64_t whole_steps(double steps, int64_t total_steps) {
  return static_cast<int64_t>(steps < 1 ? std::ceil(steps * static_cast<double>(total_steps)) : steps);
}

}  // namespace redco
