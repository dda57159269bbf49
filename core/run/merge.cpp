#include "core/run/merge.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "core/import/module.h"
#include "core/job/base_tensors.h"
#include "core/job/model_files.h"
#include "core/job/resolve.h"
#include "core/job/source_weights.h"
#include "core/store/model_writer.h"
#include "core/store/state_dict.h"

namespace redco {
namespace {

constexpr int64_t kMergedPieceElements = 1 << 20;

// W += scale * left * right for one tensor, a few rows at a time. Under QLoRA, W is what the adapter was trained over.
class Merger {
 public:
  Merger(const LoadedJob& job, const SourceWeights& source, const StoredAs& stored)
      : source_(source),
        stored_(stored),
        quantized_(source.quantized(stored.tensor)),
        rank_(job.spec.lora.r.value_or(0)),
        scale_(static_cast<float>(job.spec.lora.scale())),
        model_(job.model),
        adapted_stacks_(adapted_stacks(job)) {}

  void merge(const std::string& name, const WeightSink& sink) const {
    const StoredAs& stored = stored_;
    if (const std::string loaded = model_.name_once_loaded(name);
        stored.tensor_sizes.size() == 3 && loaded.find(".experts.") != std::string::npos)
      return merge_experts(stored, loaded, sink);
    const int64_t rows = stored.tensor_sizes.empty() ? 1 : stored.tensor_sizes[0];
    const int64_t columns = element_count(whole_box(stored.tensor_sizes)) / rows;
    const std::string module = std::string(kAdapterPrefix) + model_.name_once_loaded(name.substr(0, name.rfind('.')));
    const std::string a = module + std::string(kLoraASuffix);
    const std::string b = module + std::string(kLoraBSuffix);
    std::vector<float> left;
    std::vector<float> right;
    if (name.ends_with(".weight") && source_.has(a)) {
      // A is [rank, in] and B is [out, rank]. A region's strides read either one transposed.
      left =
          model_.stores_inputs_first ? read(a, {0, {rows, rank_}, {1, rows}}) : read(b, {0, {rows, rank_}, {rank_, 1}});
      right = model_.stores_inputs_first ? read(b, {0, {rank_, columns}, {1, rank_}})
                                         : read(a, {0, {rank_, columns}, {columns, 1}});
    }
    const auto merge_into = [&](const WeightSink& target) { merge_matrix(0, rows, columns, left, right, target); };
    const std::string magnitudes = module + std::string(kMagnitudeSuffix);
    if (!left.empty() && source_.has(magnitudes)) return rescale_rows(magnitudes, merge_into, sink);
    merge_into(sink);
  }

 private:
  // DoRA gives each output's row a trained length. A first pass finds the lengths that they have.
  void rescale_rows(const std::string& magnitudes, const std::function<void(const WeightSink&)>& merge_into,
                    const WeightSink& sink) const {
    const int64_t columns = stored_.tensor_sizes[1];
    const auto output_of = [&](int64_t element) {
      return model_.stores_inputs_first ? element % columns : element / columns;
    };
    const std::vector<float> wanted =
        read(magnitudes, {0, {stored_.tensor_sizes[model_.stores_inputs_first ? 1 : 0]}, {1}});
    std::vector<double> squares(wanted.size());
    merge_into([&](const Region& region, std::span<float> values) {
      for_each_element(region, [&](int64_t place, int64_t element) {
        squares[output_of(element)] += double{values[place]} * values[place];
      });
    });
    merge_into([&](const Region& region, std::span<float> values) {
      for_each_element(region, [&](int64_t place, int64_t element) {
        values[place] *=
            static_cast<float>(wanted[output_of(element)] / std::sqrt(std::max(squares[output_of(element)], 1e-30)));
      });
      sink(region, values);
    });
  }

  // A is [expert * rank, in] and B is [out, rank * expert].
  void merge_experts(const StoredAs& stored, const std::string& stack, const WeightSink& sink) const {
    const std::string outer = std::string(kAdapterPrefix) + stack.substr(0, stack.rfind('.'));
    const std::string inner = outer + std::string(kInnerWrapperSuffix);
    const bool is_inner = stack.ends_with("gate_up_proj") && source_.has(inner + std::string(kLoraASuffix));
    const std::string& module = is_inner ? inner : outer;
    const bool is_adapted = std::ranges::count(adapted_stacks_, stack) > 0;
    const int64_t experts = stored.tensor_sizes[0];
    const int64_t rows = stored.tensor_sizes[1];
    const int64_t columns = stored.tensor_sizes[2];
    const bool inputs_first = model_.stores_experts_inputs_first;
    const int64_t ins = inputs_first ? rows : columns;
    const int64_t outs = inputs_first ? columns : rows;
    const std::string a = module + std::string(kLoraASuffix);
    const std::vector<float> all_b = is_adapted
                                         ? read(module + std::string(kLoraBSuffix), {0, {outs * rank_ * experts}, {1}})
                                         : std::vector<float>();
    for (int64_t expert = 0; expert < experts; ++expert) {
      std::vector<float> own_a;
      std::vector<float> own_b(all_b.size() / experts);
      const int64_t first = expert * rank_ * ins;
      if (is_adapted)
        own_a = read(a, inputs_first ? Region{first, {ins, rank_}, {1, ins}} : Region{first, {rank_ * ins}, {1}});
      for (int64_t at = 0; at < std::ssize(own_b); ++at)
        own_b[inputs_first ? at % rank_ * outs + at / rank_ : at] = all_b[at * experts + expert];
      merge_matrix(expert * rows, rows, columns, inputs_first ? own_a : own_b, inputs_first ? own_b : own_a, sink);
    }
  }

  // The matrix starts at `first_row` of the tensor. With no factors, it stays as it is.
  void merge_matrix(int64_t first_row, int64_t rows, int64_t columns, const std::vector<float>& left,
                    const std::vector<float>& right, const WeightSink& sink) const {
    const int64_t step = std::max<int64_t>(1, kMergedPieceElements / columns);
    for (int64_t first = 0; first < rows; first += step) {
      const Region region{(first_row + first) * columns, {std::min(step, rows - first), columns}, {columns, 1}};
      std::vector<float> values = read(stored_.tensor, region);
      for (int64_t term = 0; term < region.sizes[0] * rank_ && !left.empty(); ++term) {
        const float factor = scale_ * left[first * rank_ + term];
        float* row = &values[term / rank_ * columns];
        const float* added = &right[term % rank_ * columns];
        for (int64_t column = 0; column < columns; ++column) row[column] += factor * added[column];
      }
      sink(region, values);
    }
  }

  // Zeros for a tensor that the files may lack.
  std::vector<float> read(const std::string& tensor, const Region& region) const {
    std::vector<float> values(element_count(region));
    if (quantized_ && tensor == stored_.tensor) {
      quantized_->read(region, values);
    } else if (source_.has(tensor)) {
      source_.read(tensor, region, values);
    }
    return values;
  }

  const SourceWeights& source_;
  const StoredAs& stored_;
  std::optional<Nf4Weight> quantized_;
  int64_t rank_;
  float scale_;
  const Model& model_;
  std::vector<std::string> adapted_stacks_;
};

// Those that the adapter holds and only training reads. Completing the weights takes this file in.
void write_other_statistics(const LoadedJob& job, const std::map<std::string, StoredAs>& written, const Path& folder) {
  const Arrays held = map_safetensors(job.sources.adapter->folder() / kAdapterWeightsName);
  Arrays others;
  for (const ModuleWeight& weight : job.model.module->weights) {
    const auto found = held.find(std::string(kAdapterPrefix) + weight.names[0]);
    if (found != held.end() && !written.contains(weight.names[0])) others[weight.names[0]] = found->second;
  }
  if (!others.empty()) write_safetensors(folder / "statistics.safetensors", others);
}

void write_merged(const LoadedJob& job, const Path& folder, const WeightFormat& format) {
  const SourceWeights source(job, job.workload.states());
  const DType dtype = format.dtype.value_or(source.dtype());
  std::map<std::string, StoredAs> kept;
  for (const StateInfo& state : job.workload.states()) {
    if (!state.stored || adapts_another(state.stored->tensor)) continue;
    kept.emplace(without_part(state.name), *state.stored);
  }
  std::vector<TensorToSave> tensors;
  for (const auto& [name, stored] : kept) {
    const StoredTensor* original = find_tensor(job.model, source.base(), name);
    const DType own = original == nullptr ? dtype : original->dtype.value_or(dtype);
    tensors.push_back({name, saved_dtype(stored, format.dtype.value_or(own)), stored.tensor_sizes});
  }
  const CarriedTensors carried = carried_tensors(job, dtype);
  tensors.insert(tensors.end(), carried.tensors.begin(), carried.tensors.end());
  write_weights(folder, tensors, format.seed, [&](const TensorToSave& tensor, const WeightSink& sink) {
    if (!kept.contains(tensor.name)) return carried.give(tensor, sink);
    Merger(job, source, kept.at(tensor.name)).merge(tensor.name, sink);
  });

  if (job.model.module != nullptr) write_other_statistics(job, kept, folder);
  complete_weights(job, folder, format.dtype);
  ModelFolderContents contents = model_files(job);
  contents.dtype = dtype;
  contents.adapter.reset();
  write_model_folder(folder, contents);
}

}  // namespace

void merge_adapter(const Path& adapter, const Path& module, const Path& folder, const WeightFormat& format,
                   const HubSettings& hub) {
  JobSpec spec{.model = {std::filesystem::absolute(adapter)}};
  if (!module.empty()) spec.model.weights = std::exchange(spec.model.path, module);
  write_merged(load_model_alone(spec, hub), folder, format);
}

}  // namespace redco
