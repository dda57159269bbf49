#include "core/store/checkpoint_export.h"

#include <algorithm>
#include <array>

#include "core/store/adapter_base.h"
#include "core/store/checkpoint_shards.h"
#include "core/store/model_folder.h"
#include "core/store/model_swap.h"
#include "core/store/model_writer.h"

namespace redco {
namespace {

constexpr int64_t kPieceElements = 512 * kKiB;

// Hands a parameter to the sink, a piece at a time.
void read_parameter(const ShardReader& shards, const SavedState& state, const StoredAs& stored,
                    const WeightSink& sink) {
  std::vector<std::byte> bytes;
  std::vector<float> values;
  for_each_run(whole_box(state.shape), kPieceElements, [&](const Box& run) {
    values.resize(element_count(run));
    bytes.resize(values.size() * element_bytes(state.dtype));
    shards.read({state.name, run, state.dtype}, bytes);
    convert_to_floats(state.dtype, bytes.data(), values.data(), std::ssize(values));
    sink(region_of(stored, run), values);
  });
}

}  // namespace

void export_checkpoint(const Path& checkpoint, const Path& folder, const WeightFormat& format,
                       const CarriedTensors& carried) {
  const Manifest manifest = read_manifest(checkpoint);
  for (const SavedFile& file : manifest.files) verify_file(checkpoint, file);
  for (const SavedFile& file : manifest.files) {
    if (!is_shard_file(file) && file.name != kSpecName) copy_model_file(checkpoint, file.name, folder, format.dtype);
  }
  relocate_adapter(checkpoint, folder);
  std::vector<StoredAs> parameters;
  for (const SavedState& state : manifest.states) {
    if (state.stored) parameters.push_back(*state.stored);
  }
  const ShardReader shards(checkpoint, manifest, [](const StatePiece&) { return true; });
  // A tensor may hold several parameters, as GPT-2's c_attn does.
  const auto source = [&](const TensorToSave& tensor, const WeightSink& sink) {
    for (const SavedState& state : manifest.states) {
      if (state.stored && state.stored->tensor == tensor.name) read_parameter(shards, state, *state.stored, sink);
    }
    carried.give(tensor, sink);
  };
  std::vector<TensorToSave> tensors = tensors_to_save(parameters, format.dtype.value_or(manifest.model_dtype));
  tensors.insert(tensors.end(), carried.tensors.begin(), carried.tensors.end());
  write_weights(folder, tensors, format.seed, source);
}

void export_model(const Path& model, const Path& folder, const WeightFormat& format) {
  const WeightFiles weights(model);
  std::vector<TensorToSave> tensors;
  for (const StoredTensor& tensor : weights.tensors()) {
    if (!tensor.dtype) {
      fail_input("{}: '{}' is stored as {}, and redco exports only F32, BF16 and F16", model.string(), tensor.name,
                 tensor.format_dtype);
    }
    tensors.push_back({tensor.name, format.dtype.value_or(*tensor.dtype), tensor.shape});
  }
  for (std::filesystem::recursive_directory_iterator entry(model), end; entry != end; ++entry) {
    const Path name = entry->path().lexically_relative(model);
    if (const std::string top = *name.begin(); !is_model_file_name(top) || is_weights_name(top)) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      copy_model_file(model, name, folder, format.dtype);
    }
  }
  relocate_adapter(model, folder);
  write_weights(folder, tensors, format.seed, [&](const TensorToSave& tensor, const WeightSink& sink) {
    weights.read_in_pieces(*weights.find(tensor.name), kPieceElements, sink);
  });
}

bool is_model_file_name(std::string_view name) {
  constexpr auto kOthers =
      std::to_array<std::string_view>({kConfigName, kGenerationConfigName, kAdapterConfigName, kAdaptedConfigName,
                                       kBestStepName, kBaseDigestName, kBasePathName, "additional_chat_templates"});
  return is_weights_name(name) ||
         std::ranges::count(kOthers, name) + std::ranges::count(tokenizer_file_names(), name) > 0;
}

}  // namespace redco
