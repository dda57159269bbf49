#include "core/runtime/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/runtime/state_pieces.h"

namespace redco {
namespace {

Region region_of(const StoredAs& stored, const Box& piece) {
  Region region{.offset = stored.offset, .strides = stored.strides};
  for (size_t dim = 0; dim < piece.size(); ++dim) {
    region.offset += piece[dim].begin * stored.strides[dim];
    region.sizes.push_back(piece[dim].size);
  }
  return region;
}

const StoredTensor* find_tensor(const WeightFiles& files, const Model& model, const std::string& name) {
  std::vector<std::string> spellings{name};
  if (name.starts_with(model.base_prefix)) spellings.push_back(name.substr(model.base_prefix.size()));
  if (model.tied_names.contains(name)) spellings.push_back(model.tied_names.at(name));
  for (const std::string& spelling : spellings) {
    if (const StoredTensor* tensor = files.find(spelling)) return tensor;
  }
  return nullptr;
}

}  // namespace

SourceWeights::SourceWeights(const Path& folder, const Model& model, const std::vector<StateInfo>& states)
    : files_(folder) {
  std::map<DType, int64_t> bytes_by_dtype;
  for (const StateInfo& state : states) {
    if (!state.stored || names_.contains(state.stored->tensor)) continue;
    const StoredAs& stored = *state.stored;
    const StoredTensor* tensor = find_tensor(files_, model, stored.tensor);
    if (tensor == nullptr) {
      fail_input(
          "{}: the weights lack '{}', which the config calls for. Check that the config is this model's, or "
          "start from random weights with model.init=random.",
          folder.string(), stored.tensor);
    }
    if (tensor->shape != stored.tensor_sizes) {
      fail_input(
          "{}: '{}' is [{}] in the weights, and the config makes it [{}]. Correct the config, or start from "
          "random weights with model.init=random.",
          folder.string(), tensor->name, fmt::join(tensor->shape, ", "), fmt::join(stored.tensor_sizes, ", "));
    }
    if (!tensor->dtype) {
      fail_input("{}: '{}' is stored as {}. Use weights in fp32, bf16 or fp16.", folder.string(), tensor->name,
                 tensor->format_dtype);
    }
    names_[stored.tensor] = tensor->name;
    bytes_by_dtype[*tensor->dtype] += tensor->size_bytes;
  }
  dtype_ = std::ranges::max_element(bytes_by_dtype, {}, [](const auto& entry) { return entry.second; })->first;
}

void SourceWeights::load(Executor& executor, const StateShard& shard, const StoredAs& stored) const {
  write_shard(executor, shard, [&](const Box& piece, std::span<float> values) {
    files_.read(names_.at(stored.tensor), region_of(stored, piece), values);
  });
}

void save_weights(const Path& folder, DType dtype, const std::vector<StateInfo>& states, Executor& executor,
                  World& world) {
  if (world.rank() == 0) {
    std::vector<TensorToSave> tensors;
    std::set<std::string> listed;
    for (const StateInfo& state : states) {
      if (!state.stored || !listed.insert(state.stored->tensor).second) continue;
      tensors.push_back({state.stored->tensor, dtype, state.stored->tensor_sizes});
    }
    create_weight_files(folder, lay_out_weights(tensors));
  }
  world.barrier();
  const WeightFiles files(folder, File::Mode::update);
  for (const StateShard& shard : executor.program().states) {
    const std::optional<StoredAs>& stored = states[shard.state].stored;
    if (!stored || !shard.is_first_copy) continue;
    read_shard(executor, shard, [&](const Box& piece, std::span<const float> values) {
      files.write(stored->tensor, region_of(*stored, piece), values);
    });
  }
  files.sync();
  world.barrier();
}

}  // namespace redco
