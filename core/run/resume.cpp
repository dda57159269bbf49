#include "core/run/resume.h"

#include <fmt/format.h>

#include "core/run/best_step.h"
#include "core/store/checkpoint_folder.h"

namespace redco {
namespace {

// Format 1 has a digest of another kind. If it is of the job's data, it is replaced by today's.
FoundCheckpoint read_checkpoint(const LoadedJob& job, const Path& path, bool is_own) {
  Manifest manifest = read_manifest(path);
  if (manifest.format == 1 && job.dataset && manifest.data_digest == format_1_digest_of(*job.dataset)) {
    manifest.data_digest = job.data.digest;
  }
  return {path, std::move(manifest), is_own};
}

std::optional<FoundCheckpoint> first_readable(const LoadedJob& job, std::span<const Path> own, const Path& origin) {
  for (const Path& path : own) {
    try {
      return read_checkpoint(job, path, /*is_own=*/true);
    } catch (const DamagedCheckpoint&) {
      continue;  // `find_start` reports it
    }
  }
  if (origin.empty()) return std::nullopt;
  return read_checkpoint(job, origin, /*is_own=*/false);
}

RunStart start_at(const LoadedJob& job, const Path& path, bool is_own) {
  return start_of(decide_start_at(outline_of(job), read_checkpoint(job, path, is_own)));
}

// Each rank verifies some of the files, and all get the same answer: what is damaged, or an empty text.
std::string find_damage(const Path& checkpoint, World& world) {
  std::string damage;
  try {
    const Manifest manifest = read_manifest(checkpoint);
    for (size_t file = world.rank(); file < manifest.files.size(); file += world.size()) {
      verify_file(checkpoint, manifest.files[file]);
    }
  } catch (const DamagedCheckpoint& error) {
    damage = error.what();
  }
  for (const std::string& found : world.gather(damage)) damage = damage.empty() ? found : damage;
  return world.broadcast(damage);
}

}  // namespace

std::vector<SavedState> saved_states(const Graph& step) {
  std::vector<SavedState> states;
  for (const Node& node : step.nodes) {
    const StateInfo* state = step.state_of(node);
    if (state == nullptr || !state->is_checkpointed()) continue;
    states.push_back({.name = state->name, .stored = state->stored, .dtype = step.type(node.outputs[0]).dtype});
    for (const Dim& dim : step.shape(node.outputs[0])) states.back().shape.push_back(dim.size);
  }
  return states;
}

bool needs_source_weights(const LoadedJob& job, const RunStart& start) {
  const auto is_read = [&](const StateInfo& state) {
    return state.role == kReferenceRole || (state.stored && (start.checkpoint.empty() || !state.is_checkpointed()));
  };
  return job.sources.base && job.spec.model.init == WeightInit::pretrained &&
         std::ranges::any_of(job.workload.states(), is_read);
}

JobOutline outline_of(const LoadedJob& job) {
  JobOutline outline{job.spec, saved_states(job.workload.main()), job.data.summary.totals.rows, job.data.size};
  if (job.dataset) {
    outline.data_digest = job.data.digest;
    outline.held_out_digest = digest_of(*job.dataset, Part::held_out);
  }
  return outline;
}

FolderFacts inspect_folder(const LoadedJob& job, const std::optional<EarlierRun>& run, const Path& origin) {
  const std::vector<Path> own = run ? list_checkpoints(job.spec.output_dir) : std::vector<Path>();
  FolderFacts facts{.run = run, .has_checkpoints = !own.empty()};
  // Its file is read only if it matters, since a damaged one is an error.
  facts.has_best_model = run && run->spec.save_dtype != job.spec.save_dtype && best_so_far(job);
  try {
    facts.checkpoint = first_readable(job, own, origin);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_input) throw;
    facts.checkpoint_error = error.what();
  }
  return facts;
}

RunStart find_start(const LoadedJob& job, const Path& origin, World& world, const Notify& notify) {
  for (;;) {
    const std::vector<Path> own = world.rank() == 0 ? list_checkpoints(job.spec.output_dir) : std::vector<Path>();
    const Path newest = world.broadcast(own.empty() ? "" : own.front().string());
    if (newest.empty()) break;
    const std::string damage = find_damage(newest, world);
    if (damage.empty()) return start_at(job, newest, /*is_own=*/true);
    if (world.rank() != 0) continue;
    notify(fmt::format("the checkpoint {} is damaged: {}. It is kept as {}, and {}.", newest.filename().string(),
                       damage, set_damaged_aside(newest).filename().string(),
                       own.size() > 1 ? "the one before it is used" : "the run starts over, as it has no other"));
  }
  if (origin.empty()) return start_of(FreshStart{job.data.size.steps.value_or(0)});
  if (const std::string damage = find_damage(origin, world); !damage.empty()) {
    fail_input("the checkpoint to resume from is damaged: {}. Name another, with --restart.", damage);
  }
  return start_at(job, origin, /*is_own=*/false);
}

}  // namespace redco
