// redco export.
#include "cli/commands.h"
#include "cli/terminal.h"
#include "core/store/checkpoint_export.h"
#include "core/store/checkpoint_folder.h"

namespace redco {

int run_export(const Path& source, const Path& output) {
  const Path folder = std::filesystem::weakly_canonical(std::filesystem::absolute(output) / "x").parent_path();
  std::error_code error;
  if (std::filesystem::exists(folder, error) &&
      (!std::filesystem::is_directory(folder, error) || !std::filesystem::is_empty(folder, error))) {
    fail_input("{} is there already, and redco never overwrites it; name a new folder", output.string());
  }
  std::vector<Path> checkpoints{source};
  if (!std::filesystem::exists(source / kManifestName, error)) {
    checkpoints = std::filesystem::is_directory(source, error) ? list_checkpoints(source) : std::vector<Path>();
  }
  if (checkpoints.empty()) {
    fail_input("{} is neither a checkpoint with a {}, nor a run that has one", source.string(), kManifestName);
  }
  for (auto checkpoint = checkpoints.begin();; ++checkpoint) {
    try {
      export_checkpoint(*checkpoint, folder);
      print_result(fmt::format("exported {} to {}\n", checkpoint->string(), folder.string()));
      return 0;
    } catch (const DamagedCheckpoint& damage) {
      if (checkpoint + 1 == checkpoints.end()) fail_input("the checkpoint is damaged: {}", damage.what());
      print_note(fmt::format("a checkpoint is damaged, so the one before it is used: {}", damage.what()));
    }
  }
}

}  // namespace redco
