#include "core/run/saved_model.h"

#include <algorithm>

#include "core/device/share.h"
#include "core/job/model_files.h"
#include "core/job/source_weights.h"
#include "core/run/run_folder.h"
#include "core/runtime/state_pieces.h"
#include "core/store/model_swap.h"
#include "core/store/model_writer.h"

namespace redco {
namespace {

// What all ranks together send in one round, which bounds rank 0's memory however many they are.
constexpr int64_t kRoundElements = 128 * kKiB;
constexpr int64_t kLeastPieceElements = 256;

// Null for a state that is no part of the saved model.
const StoredAs* saved_as(const StateInfo& state) { return state.stored && !state.is_base ? &*state.stored : nullptr; }

// Cuts the parameters that this rank sends into pieces.
void for_each_own_piece(const Program& program, const std::vector<StateInfo>& states, int64_t most_elements,
                        const std::function<void(const StateShard&, const Box&)>& visit) {
  for (const StateShard& shard : program.states) {
    if (saved_as(states[shard.state]) == nullptr || shard.copy != 0) continue;
    for_each_run(shard.box, most_elements, [&](const Box& box) { visit(shard, box); });
  }
}

// A rank's pieces are in proportion to its share of the model, so that all ranks need about as many rounds.
int64_t elements_in_piece(const Program& program, const std::vector<StateInfo>& states,
                          std::span<const TensorToSave> tensors) {
  int64_t all = 0;
  int64_t own = 0;
  for (const TensorToSave& tensor : tensors) all += element_count(whole_box(tensor.shape));
  for_each_own_piece(program, states, INT64_MAX, [&](const StateShard&, const Box& box) { own += element_count(box); });
  return std::max(kLeastPieceElements, kRoundElements * own / std::max<int64_t>(all, 1));
}

}  // namespace

// In each round, every rank that still has a piece sends it to rank 0.
void gather_weights(const Path& folder, const std::vector<StateInfo>& states, DType dtype, uint64_t seed,
                    const CarriedTensors& carried, Executor& executor, World& world) {
  std::vector<StoredAs> parameters;
  for (const StateInfo& state : states) {
    if (const StoredAs* stored = saved_as(state)) parameters.push_back(*stored);
  }
  const std::vector<TensorToSave> tensors = tensors_to_save(parameters, dtype);
  std::optional<ModelWriter> writer;
  if (world.rank() == 0) {
    std::vector<TensorToSave> all = tensors;
    all.insert(all.end(), carried.tensors.begin(), carried.tensors.end());
    writer.emplace(folder, all, seed);
  }

  const Program& program = executor.program();
  const int64_t piece_elements = elements_in_piece(program, states, tensors);
  int64_t own_pieces = 0;
  for_each_own_piece(program, states, piece_elements, [&](const StateShard&, const Box&) { ++own_pieces; });
  const int64_t rounds = std::ranges::max(all_gather_values(world, own_pieces));

  const auto take_round = [&](std::optional<WeightPiece> own) {
    if (writer && own) writer->write(*own);
    if (writer) own.reset();
    for (const std::optional<WeightPiece>& piece : gather_values(world, own)) {
      if (writer && piece) writer->write(*piece);
    }
  };
  std::vector<float> values;
  for_each_own_piece(program, states, piece_elements, [&](const StateShard& shard, const Box& box) {
    values.resize(element_count(box));
    download_piece(executor, shard, box, values);
    const StoredAs& stored = *saved_as(states[shard.state]);
    take_round(round_weights(stored.tensor, saved_dtype(stored, dtype), seed, region_of(stored, box), values));
  });
  for (int64_t round = own_pieces; round < rounds; ++round) take_round(std::nullopt);
  if (!writer) return;
  ModelWriter& own = *writer;
  for (const TensorToSave& tensor : carried.tensors) {
    carried.give(tensor, [&](const Region& region, std::span<float> piece) {
      own.write(round_weights(tensor.name, tensor.dtype, seed, region, piece));
    });
  }
  own.finish();
}

void save_model(const LoadedJob& job, Executor& executor, World& world, const std::optional<BestStep>& best,
                std::span<const SavedFile> written_before, const Notify& notify) {
  const auto write_weights_to = [&](const Path& folder) {
    const bool carries = world.rank() == 0 && !job.spec.lora.is_on();
    gather_weights(folder, job.workload.states(), model_dtype(job), job.spec.seed,
                   carries ? carried_tensors(job, model_dtype(job)) : CarriedTensors{}, executor, world);
  };
  if (world.rank() == 0) {
    const Path folder = follow_links(job.spec.output_dir / kModelFolderName);
    const Staging staging(folder);
    write_model_files(job, staging.contents());
    if (best) write_best_step(staging.contents(), *best);
    write_weights_to(staging.contents());
    if (!job.spec.lora.is_on()) complete_weights(job, staging.contents());
    replace_model(staging, folder, written_before, notify);
  } else {
    write_weights_to({});
  }
  world.barrier();
}

}  // namespace redco
