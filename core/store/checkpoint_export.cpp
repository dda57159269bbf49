#include "core/store/checkpoint_export.h"

#include <unistd.h>

#include <set>

#include "core/store/checkpoint_folder.h"
#include "core/store/checkpoint_shards.h"
#include "core/store/weight_files.h"

namespace redco {
namespace {

constexpr int64_t kPieceElements = 4 * kMiB;

// Cuts the piece, from dimension `dim` down, until it is small enough to hold.
void copy_piece(StatePiece piece, size_t dim, const StoredAs& stored, const ShardReader& shards,
                const WeightFiles& weights) {
  Region region{stored.offset, piece.sizes, stored.strides};
  if (const int64_t count = element_count(region); count > kPieceElements) {
    const int64_t size = piece.sizes[dim];
    const int64_t step = std::max<int64_t>(1, kPieceElements / (count / size));
    for (; piece.origin[dim] < size; piece.origin[dim] += step) {
      piece.sizes[dim] = std::min(step, size - piece.origin[dim]);
      copy_piece(piece, dim + 1, stored, shards, weights);
    }
    return;
  }
  for (size_t each = 0; each < piece.origin.size(); ++each) region.offset += piece.origin[each] * stored.strides[each];
  std::vector<float> values(element_count(region));
  shards.read(piece, values);
  weights.write(stored.tensor, region, values);
}

void write_model(const Path& checkpoint, const Manifest& manifest, const Path& folder) {
  std::vector<TensorToSave> tensors;
  std::set<std::string> listed;
  for (const SavedState& state : manifest.states) {
    if (!state.stored || !listed.insert(state.stored->tensor).second) continue;
    tensors.push_back({state.stored->tensor, manifest.model_dtype, state.stored->tensor_sizes});
  }
  create_weight_files(folder, lay_out_weights(tensors));
  const WeightFiles weights(folder, File::Mode::update);
  const ShardReader shards(checkpoint, manifest, [](const StatePiece&) { return true; });
  for (const auto& [name, shape, stored] : manifest.states) {
    if (stored) copy_piece({name, std::vector<int64_t>(shape.size()), shape}, 0, *stored, shards, weights);
  }
  weights.sync();
  for (const SavedFile& file : manifest.files) {
    if (!is_shard_file(file) && file.name != kSpecName)
      write_file(folder / file.name, read_file(checkpoint / file.name));
  }
}

}  // namespace

void export_checkpoint(const Path& checkpoint, const Path& folder) {
  const Manifest manifest = read_manifest(checkpoint);
  for (const SavedFile& file : manifest.files) verify_file(checkpoint, file);
  write_whole_folder(folder, [&](const Path& partial) { write_model(checkpoint, manifest, partial); });
}

void write_whole_folder(const Path& folder, const std::function<void(const Path& partial)>& write) {
  const Path partial = fmt::format("{}.{}.partial", folder.string(), ::getpid());
  try {
    write(partial);
    rename_durably(partial, folder);
  } catch (const Error&) {
    std::error_code ignored;
    std::filesystem::remove_all(partial, ignored);
    throw;
  }
}

}  // namespace redco
