#include "app/outputs.h"

#include <algorithm>

#include "core/base/staging.h"
#include "core/data/readers/files.h"
#include "core/run/run_folder.h"
#include "core/store/checkpoint_export.h"
#include "core/store/model_folder.h"

namespace redco {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const Path& one, const Path& other) {
  std::error_code ignored;
  return !one.empty() && !other.empty() &&
         (fs::equivalent(one, other, ignored) || follow_links(one) == follow_links(other));
}

// `paths` are files, folders and globs. Any file in such a folder counts, also a new one, which would be read next
// time.
bool is_among_data(const Path& output, std::span<const Path> paths) {
  std::error_code ignored;
  return std::ranges::any_of(paths, [&](const Path& path) {
    if (path.empty()) return false;
    if (is_within(follow_links(output), follow_links(path))) return true;
    try {
      return fs::exists(output, ignored) &&
             std::ranges::any_of(find_data_files({&path, 1}, ignore_note),
                                 [&](const DataFile& file) { return is_same_file(output, file.path); });
    } catch (const Error&) {
      return false;  // reading the data reports it
    }
  });
}

bool is_in_model(const Path& output, const Path& folder) {
  std::error_code ignored;
  const auto has = [&](std::string_view name) { return fs::exists(folder / name, ignored); };
  if (!has(kConfigName) && !has(kAdapterConfigName) && !has("tokenizer.json")) return false;
  return std::ranges::any_of(fs::directory_iterator(folder, ignored), [&](const fs::directory_entry& entry) {
    const std::string name = entry.path().filename();
    const bool is_needed = is_model_file_name(name) || name.ends_with(".safetensors") ||
                           (has(kManifestName) && (name == kManifestName || name == kSpecName));
    return is_needed &&
           (is_same_file(output, entry.path()) || is_within(follow_links(output), follow_links(entry.path())));
  });
}

// Why the job needs this file, in words for the error. Empty if it does not.
std::string_view role_of(const Path& output, const JobSpec& spec) {
  for (const DatasetSpec& source : spec.dataset.sources()) {
    if (is_among_data(output, source.paths)) return "among the job's data";
    if (is_among_data(output, source.eval_paths)) return "among the job's data to evaluate on";
  }
  for (const Path& file : {Path(spec.model.path), spec.model.eval_path, spec.model.weights, spec.plan,
                           spec.cluster.path, spec.hosts.file, Path(spec.chat_template.value_or(""))}) {
    if (file.is_absolute() && is_same_file(output, file)) return "a file that the job names";
  }
  // The output's own folder is checked too, which covers an adapter's base, a checkpoint and the hub's cache.
  for (const Path& folder :
       {Path(spec.model.path), Path(spec.tokenizer.value_or("")), Path(spec.chat_template.value_or("")),
        fs::absolute(output).parent_path(), follow_links(output).parent_path()}) {
    if (folder.is_absolute() && is_in_model(output, folder)) return "a file of a model";
  }
  const Path end = follow_links(output);
  const bool is_in_run = end.parent_path() == follow_links(spec.output_dir) || holds_run(end.parent_path());
  if (is_in_run && is_run_file_name(end.filename().string())) {
    return "one of a run's own files";
  }
  return "";
}

}  // namespace

void check_outputs(std::initializer_list<Path> outputs, const JobSpec& spec, std::initializer_list<Path> inputs) {
  for (const Path& output : outputs) {
    if (std::error_code ignored; output.empty() || output == "-" || fs::is_other(output, ignored)) continue;
    std::string_view role = role_of(output, spec);
    if (is_among_data(output, inputs) || std::ranges::any_of(inputs, std::bind_front(is_same_file, output))) {
      role = "an input of this command";
    }
    if (std::ranges::count_if(outputs, std::bind_front(is_same_file, output)) > 1) role = "named for two outputs";
    if (!role.empty()) fail_input("cannot write {}: it is {}; name another file", output.string(), role);
  }
}

}  // namespace redco
