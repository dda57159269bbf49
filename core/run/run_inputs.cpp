#include "core/run/run_inputs.h"

#include "core/base/encoding.h"
#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/store/model_folder.h"
#include "core/store/pt2_archive.h"
#include "core/store/weight_files.h"

namespace redco {
namespace {

constexpr std::string_view kWaysOn =
    "Bring it back as it was, start again with --restart, or go on in another output_dir with --resume-from.";

// Of what a config says, however it is laid out and whichever version of transformers saved it.
std::string config_digest(const Path& folder) {
  const Path file = folder / (holds_adapter(folder) ? kAdaptedConfigName : kConfigName);
  std::error_code ignored;
  nlohmann::json config = try_parse_sorted_json(std::filesystem::exists(file, ignored) ? read_text_file(file) : "{}");
  if (!config.is_object()) return "";
  for (const char* key : {"transformers_version", "_name_or_path"}) config.erase(key);
  return digest_text(hash_bytes(dump_json(config)));
}

// Empty for a model on the hub, which its commit stands for.
std::string model_digest(const ModelSpec& model) {
  const Path folder = model.path;
  if (!folder.is_absolute()) return "";
  try {
    if (model.is_module()) {
      const bool has_own = model.weights.empty();
      return digest_text(hash_bytes(open_pt2(folder).graph_json.view)) +
             sampled_digest(WeightFiles(has_own ? folder : model.weights));
    }
    return config_digest(folder) + (model.init == WeightInit::random ? "" : sampled_digest(WeightFiles(folder)));
  } catch (const Error&) {
    return "";  // a run that has a checkpoint may do without the weights that it began with
  }
}

// Where a path would be if it had moved along with the run's folder.
Path moved_along(const Path& path, const JobSpec& then, const JobSpec& now) {
  return (now.output_dir / path.lexically_relative(then.output_dir)).lexically_normal();
}

void follow_model(EarlierRun& earlier, const JobSpec& spec) {
  JobSpec& then = earlier.spec;
  const Path before = then.model.path;
  const Path now = spec.model.path;
  if (!before.is_absolute() || !now.is_absolute() || then.model.init != spec.model.init) return;
  const bool is_in_place = now == before || now == moved_along(before, then, spec);
  const std::string digest = model_digest(spec.model);
  const bool is_known = !digest.empty() && !earlier.inputs.model_digest.empty();
  if (is_known ? digest == earlier.inputs.model_digest : is_in_place) {
    then.model.path = now;
  } else if (is_in_place) {
    const bool has_same_config = earlier.inputs.model_digest.starts_with(config_digest(now));
    fail_input("{}the run in {} was trained over {} than {} now has. {}", spec.at("model"), spec.output_dir.string(),
               spec.model.is_module() ? "another graph or other weights"
                                      : (has_same_config ? "other weights" : "another config.json"),
               now.string(), kWaysOn);
  }
}

std::vector<std::string*> guide_paths(JobSpec& spec) {
  std::vector<std::string*> paths{&spec.teacher.path};
  for (RewardSpec& reward : spec.rollouts.rewards) paths.push_back(&reward.model);
  return paths;
}

std::string guides_digest(JobSpec spec) {
  std::string digest;
  for (const std::string* path : guide_paths(spec)) digest += model_digest({.path = *path});
  return digest;
}

void follow_guides(EarlierRun& earlier, JobSpec spec) {
  const std::string digest = guides_digest(spec);
  if (digest.empty()) return;
  if (digest != earlier.inputs.guides_digest && !earlier.inputs.guides_digest.empty()) {
    const char* key = spec.teacher.path.empty() ? "reward" : "teacher";
    fail_input("{}the run in {} learned from another model than this {} now is. {}", spec.at(key),
               spec.output_dir.string(), key, kWaysOn);
  }
  const std::vector<std::string*> before = guide_paths(earlier.spec);
  const std::vector<std::string*> now = guide_paths(spec);
  for (size_t index = 0; index < std::min(before.size(), now.size()); ++index) {
    if (Path(*before[index]).is_absolute() && Path(*now[index]).is_absolute()) *before[index] = *now[index];
  }
}

}  // namespace

RunInputs inputs_of(const LoadedJob& job) {
  const auto digest = [&](Part part) { return job.dataset ? digest_text(digest_of(*job.dataset, part)) : ""; };
  return {digest(Part::training), digest(Part::held_out), model_digest(job.spec.model), guides_digest(job.spec)};
}

std::string describe_lost_source(const Path& checkpoint, const ModelSpec& model) {
  if (!Path(model.path).is_absolute()) return "";
  const std::string digest = model_digest(model);
  if (digest.empty()) return fmt::format("{} no longer holds that model", model.path);
  const Path run = (std::filesystem::absolute(checkpoint) / "../..").lexically_normal();
  const std::string then = holds_run(run) ? read_earlier_run(run).inputs.model_digest : "";
  return then.empty() || then == digest ? "" : fmt::format("{} has changed since", model.path);
}

void follow_moves(EarlierRun& earlier, const JobSpec& spec) {
  JobSpec& then = earlier.spec;
  follow_model(earlier, spec);
  if (then.model.path == spec.model.path && then.model.weights.empty() == spec.model.weights.empty())
    then.model.weights = spec.model.weights;
  then.model.eval_path = spec.model.eval_path;
  then.dataset.paths = spec.dataset.paths;
  then.dataset.eval_paths = spec.dataset.eval_paths;
  then.dataset.mix = spec.dataset.mix;  // the digest of its rows tells of any other change
  follow_guides(earlier, spec);
  for (size_t index = 0; index < std::min(then.rollouts.rewards.size(), spec.rollouts.rewards.size()); ++index) {
    RewardSpec& before = then.rollouts.rewards[index];
    const RewardSpec& now = spec.rollouts.rewards[index];
    before.folder = now.folder;
    before.timeout_seconds = now.timeout_seconds;
  }
  for (const auto key : {&JobSpec::tokenizer, &JobSpec::chat_template}) {
    if (Path((then.*key).value_or("")).is_absolute() && Path((spec.*key).value_or("")).is_absolute())
      then.*key = spec.*key;
  }
  const Path origin = earlier.origin.empty() ? Path() : moved_along(earlier.origin, then, spec);
  if (std::error_code ignored; std::filesystem::exists(origin, ignored))
    earlier.origin = std::filesystem::canonical(origin);
}

}  // namespace redco
