#include "core/job/source_weights.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "core/base/error.h"
#include "core/import/module.h"
#include "core/job/base_tensors.h"
#include "core/store/pt2_archive.h"
#include "core/store/state_dict.h"

namespace redco {
namespace {

// How many rows the tensor has, if it lacks only those of the tokens that the job adds.
std::optional<int64_t> rows_before_growth(const LoadedJob& job, const StoredTensor* tensor, const StoredAs& stored) {
  if (tensor == nullptr || !tensor->dtype || tensor->shape.size() != stored.tensor_sizes.size() ||
      job.model.module != nullptr)
    return {};
  std::vector<int64_t> grown = tensor->shape;
  const int64_t rows = std::exchange(grown[grown[0] == 1 ? grown.size() - 1 : 0], job.model.vocab_size);
  const bool has_grown =
      rows >= job.config.base_vocab_size && rows < job.model.vocab_size && grown == stored.tensor_sizes;
  return has_grown ? std::optional(rows) : std::nullopt;
}

// Cuts a region of a dense matrix where its rows end.
template <typename Visit>
void for_each_row_piece(const Region& region, int64_t width, std::span<float> values, const Visit& visit) {
  const int64_t run = region.strides.back() == 1 ? region.sizes.back() : 1;
  for (int64_t done = 0; done < std::ssize(values);) {
    int64_t offset = region.offset;
    int64_t rest = done;
    for (size_t dim = region.sizes.size(); dim-- > 0; rest /= region.sizes[dim]) {
      offset += rest % region.sizes[dim] * region.strides[dim];
    }
    const int64_t count = std::min(run - done % run, width - offset % width);
    visit(offset / width, offset % width, values.subspan(done, count));
    done += count;
  }
}

// Over a resized vocabulary, PEFT also saves a whole module's weight under two names that its results do not depend on.
std::string without_wrapper(std::string tensor) {
  for (const std::string_view wrapper : {".modules_to_save.", ".original_module."}) {
    if (const size_t at = tensor.find(wrapper); at != std::string::npos) tensor.replace(at, wrapper.size(), 1, '.');
  }
  return tensor;
}

void check_tensor(const Path& folder, const StoredTensor* tensor, const StoredAs& stored) {
  if (tensor == nullptr) {
    fail_input(
        "{}: the weights lack '{}', which the config calls for. Check that the config is this model's, or "
        "start from random weights with model.init=random.",
        folder.string(), stored.tensor);
  }
  if (tensor->shape != stored.tensor_sizes) {
    const bool may_be_table = tensor->name.starts_with(kAdapterPrefix) && !adapts_another(tensor->name);
    fail_input("{}: '{}' is [{}] in the weights, and the config makes it [{}]. Correct the config, or {}.",
               folder.string(), tensor->name, fmt::join(tensor->shape, ", "), fmt::join(stored.tensor_sizes, ", "),
               may_be_table
                   ? "set model.config.vocab_size if the adapter was trained with more tokens than its base has"
                   : "start from random weights with model.init=random");
  }
  if (!tensor->dtype) {
    fail_input("{}: '{}' is stored as {}. Use weights in fp32, bf16 or fp16.", folder.string(), tensor->name,
               tensor->format_dtype);
  }
}

// As strictly as load_state_dict, except that one name of a tied tensor is enough.
void check_state_dict(const Path& file, const Path& exported) {
  const Arrays given = map_state_dict(file);
  const Arrays declared = map_state_dict(exported);
  const auto refuse = [&](const std::string& cause) {
    fail_input("{}: {}. Save the state_dict of the module that {} was exported from.", file.string(), cause,
               exported.string());
  };
  for (const auto& [name, array] : given) {
    if (!declared.contains(name)) refuse(fmt::format("it has a '{}', and the module does not", name));
    if (array.sizes != declared.at(name).sizes)
      refuse(fmt::format("'{}' is [{}], and the module's is [{}]", name, fmt::join(array.sizes, ", "),
                         fmt::join(declared.at(name).sizes, ", ")));
  }
  for (const auto& entry : declared) {
    const auto stands_in = [&](const auto& other) { return are_tied(entry.second, declared.at(other.first)); };
    if (!given.contains(entry.first) && std::ranges::none_of(given, stands_in))
      refuse(fmt::format("it lacks '{}', which the module has", entry.first));
  }
}

}  // namespace

SourceWeights::SourceWeights(const LoadedJob& job, const std::vector<StateInfo>& states)
    : stores_inputs_first_(job.model.stores_inputs_first) {
  if (!job.sources.base) fail_internal("a model without files has no weights to read");
  base_ = std::make_unique<WeightFiles>(job.sources.base->folder());
  if (job.sources.adapter) adapter_ = std::make_unique<WeightFiles>(job.sources.adapter->folder());
  tokens_ = job.spec.lora.trainable_token_indices.value_or(std::vector<int64_t>());
  for (const int64_t token : tokens_) token_indices_.emplace(token, token_indices_.size());
  std::map<DType, int64_t> bytes_by_dtype;
  std::map<std::string, std::string> weights_of_modules;  // by the modules' names in an adapter
  for (const StateInfo& state : states) {
    if (!state.stored || has(state.stored->tensor)) continue;
    const StoredAs& stored = *state.stored;
    if (stored.tensor.ends_with(kTokenRowsSuffix)) {
      add_token_rows(job, state);
      continue;
    }
    const auto module_of = [](const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); };
    if (is_row_norms(stored.tensor) && (!adapter_ || state.is_base)) {
      row_norms_[stored.tensor] = weights_of_modules.at(module_of(stored.tensor));
      continue;
    }
    if (stored.tensor_sizes.size() == 2)
      weights_of_modules[std::string(kAdapterPrefix) + module_of(job.model.name_once_loaded(stored.tensor))] =
          stored.tensor;
    if (state.nf4) nf4_forms_[stored.tensor] = *state.nf4;
    const Place place = find(job.model, stored.tensor, without_part(state.name));
    const std::optional<int64_t> rows = rows_before_growth(job, place.tensor, stored);
    if (rows) tables_.try_emplace(stored.tensor, *place.files, *place.tensor, *rows);
    const bool is_adapters = is_low_rank(stored.tensor) || is_row_norms(stored.tensor);
    const bool suits = place.tensor != nullptr && (rows || place.tensor->shape == stored.tensor_sizes);
    if (!suits && state.may_be_new && !(is_adapters && adapter_)) {
      if (state.is_base && !job.spec.lora.is_on()) {
        fail_input("{}the weights lack '{}', which would stay as it starts; do not freeze it",
                   job.spec.at("model.freeze"), state.name);
      }
      if (state.is_base && std::holds_alternative<NormalInit>(state.start)) {
        fail_input(
            "{}: the weights lack '{}', and LoRA would leave it random. Add '{}' to lora.modules_to_save, to train it "
            "whole.",
            base_->folder().string(), state.name, state.name.substr(0, state.name.rfind('.')));
      }
      if (!is_adapters && state.is_trained()) new_head_.push_back(state.name);
      continue;
    }
    if (!rows) check_tensor((is_adapters && adapter_ ? adapter_.get() : place.files)->folder(), place.tensor, stored);
    places_[stored.tensor] = place;
    bytes_by_dtype[place.tensor->dtype.value_or(DType::f32)] +=
        place.files == base_.get() ? place.tensor->size_bytes : 0;
  }
  dtype_ = std::ranges::max_element(bytes_by_dtype, {}, [](const auto& entry) { return entry.second; })->first;
  if (adapter_) refuse_unread_adapters(job.model, states);
}

// A module that is trained whole beside new adapters starts as the base has it.
SourceWeights::Place SourceWeights::find(const Model& model, const std::string& name,
                                         const std::string& in_base) const {
  if (const StoredTensor* tensor = adapter_ ? adapter_->find(name) : nullptr) return {adapter_.get(), tensor};
  return {base_.get(), find_tensor(model, *base_, in_base)};
}

// It relies on the table's own state having been seen first.
void SourceWeights::add_token_rows(const LoadedJob& job, const StateInfo& state) {
  StoredAs stored = state.stored.value_or(StoredAs{});
  const std::string table = state.name.substr(0, state.name.size() - kTokenRowsSuffix.size()) + ".weight";
  const Place& place = places_.at(table);
  tables_.try_emplace(table, *place.files, *place.tensor, place.tensor->shape[0]);
  const StoredTensor* adapted = adapter_ ? adapter_->find(stored.tensor) : nullptr;
  token_rows_[stored.tensor] = {table, adapted};
  const LoraSpec& own = job.config.adapter.lora;
  stored.tensor_sizes[0] = std::ssize(own.trainable_token_indices.value_or(std::vector<int64_t>()));
  const bool is_listed = stored.tensor_sizes[0] > 0 && (table != kHeadTensor || own.trains_head_rows);
  if (adapted != nullptr || is_listed) check_tensor(adapter_->folder(), adapted, stored);
}

void SourceWeights::refuse_unread_adapters(const Model& model, const std::vector<StateInfo>& states) const {
  std::set<std::string> known;
  // Only training reads some of a module's statistics, such as a count of batches.
  for (const ModuleWeight& weight :
       model.module != nullptr ? std::span(model.module->weights) : std::span<const ModuleWeight>()) {
    if (weight.is_changed) known.insert(std::string(kAdapterPrefix) + weight.names[0]);
  }
  for (const StateInfo& state : states) {
    if (state.stored) known.insert(state.stored->tensor);
  }
  for (const StoredTensor& tensor : adapter_->tensors()) {
    const std::string name = without_wrapper(tensor.name);
    if (known.contains(name) && adapter_->find(name) != nullptr) continue;
    fail_input(
        "{}: the adapter has a '{}', which this model and task have no place for. Merge it with PEFT, and use the "
        "result.",
        adapter_->folder().string(), tensor.name);
  }
}

std::optional<Nf4Weight> SourceWeights::quantized(const std::string& tensor) const {
  const auto form = nf4_forms_.find(tensor);
  if (form == nf4_forms_.end() || !places_.contains(tensor)) return std::nullopt;
  return Nf4Weight(*places_.at(tensor).files, *places_.at(tensor).tensor, form->second);
}

void SourceWeights::read_row_norms(const std::string& weight, const Region& region, std::span<float> values) const {
  const std::optional<Nf4Weight> nf4 = quantized(weight);
  const std::vector<int64_t>& shape = places_.at(weight).tensor->shape;
  std::vector<float> row(shape[1]);
  std::vector<double> squares(stores_inputs_first_ ? shape[1] : shape[0]);
  const auto add_row = [&](int64_t index) {
    const Region whole{index * shape[1], {shape[1]}, {1}};
    nf4 ? nf4->read(whole, row) : read(weight, whole, row);
    for (int64_t column = 0; column < shape[1]; ++column)
      squares[stores_inputs_first_ ? column : index] += double{row[column]} * row[column];
  };
  for (int64_t index = 0; stores_inputs_first_ && index < shape[0]; ++index) add_row(index);
  for_each_element(region, [&](int64_t place, int64_t output) {
    squares.resize(std::max(std::ssize(squares), output + 1));  // a head may have grown
    if (!stores_inputs_first_) add_row(output);
    values[place] = static_cast<float>(std::sqrt(squares[output]));
  });
}

void SourceWeights::read_token_row(const TokenRows& rows, int64_t index, int64_t first_column,
                                   std::span<float> values) const {
  const TokenTable& table = tables_.at(rows.table);
  if (rows.adapted == nullptr || index >= rows.adapted->shape[0])
    return table.read(tokens_[index], first_column, values);
  adapter_->read(rows.adapted->name, {index * table.width() + first_column, {std::ssize(values)}, {1}}, values);
}

void SourceWeights::read(const std::string& tensor, const Region& region, std::span<float> values,
                         bool zeroes_replaced) const {
  if (const auto rows = token_rows_.find(tensor); rows != token_rows_.end()) {
    return for_each_row_piece(region, tables_.at(rows->second.table).width(), values,
                              std::bind_front(&SourceWeights::read_token_row, this, rows->second));
  }
  if (const auto norms = row_norms_.find(tensor); norms != row_norms_.end())
    return read_row_norms(norms->second, region, values);
  const auto table = tables_.find(tensor);
  if (table == tables_.end()) return places_.at(tensor).files->read(places_.at(tensor).tensor->name, region, values);
  const auto rows = std::ranges::find(token_rows_, tensor, [](const auto& entry) { return entry.second.table; });
  for_each_row_piece(region, table->second.width(), values, [&](int64_t token, int64_t column, std::span<float> piece) {
    if (rows == token_rows_.end() || !token_indices_.contains(token)) {
      table->second.read(token, column, piece);
    } else if (zeroes_replaced) {
      std::ranges::fill(piece, 0.0F);
    } else {
      read_token_row(rows->second, token_indices_.at(token), column, piece);
    }
  });
}

void SourceWeights::read(const std::string& tensor, const Region& region, std::span<float> values) const {
  read(tensor, region, values, /*zeroes_replaced=*/false);
}

void SourceWeights::read_for_device(const std::string& tensor, const Region& region, std::span<float> values) const {
  read(tensor, region, values, /*zeroes_replaced=*/true);
}

CarriedTensors carried_tensors(const LoadedJob& job, DType dtype) {
  const std::vector<StateInfo>& states = job.workload.states();
  std::vector<StoredAs> frozen;
  for (const StateInfo& state : states) {
    if (state.is_base && state.stored && !job.spec.lora.is_on()) frozen.push_back(*state.stored);
  }
  if ((frozen.empty() && job.model.carried_prefixes.empty()) || job.model.module != nullptr ||
      !has_pretrained_weights(job.spec, job.sources))
    return {};
  job.sources.base->fetch_weights();
  const auto source = std::make_shared<const SourceWeights>(job, states);
  CarriedTensors carried{tensors_to_save(frozen, dtype), [source](const TensorToSave& tensor, const WeightSink& sink) {
                           constexpr int64_t kPieceElements = 512 * kKiB;
                           if (!source->has(tensor.name))
                             return source->base().read_in_pieces(*source->base().find(tensor.name), kPieceElements,
                                                                  sink);
                           std::vector<float> values;
                           for_each_run(whole_box(tensor.shape), kPieceElements, [&](const Box& box) {
                             const Region region = region_of({.strides = whole_region(tensor.shape).strides}, box);
                             values.resize(element_count(region));
                             source->read(tensor.name, region, values);
                             sink(region, values);
                           });
                         }};
  for (const StoredTensor& tensor : source->base().tensors()) {
    if (tensor.dtype && job.model.carries(tensor.name))
      carried.tensors.push_back({tensor.name, *tensor.dtype, tensor.shape});
  }
  return carried;
}

std::optional<WeightSummary> fetch_checked_weights(const LoadedJob& job) {
  if (!has_pretrained_weights(job.spec, job.sources)) return std::nullopt;
  job.sources.base->fetch_weights();
  if (job.sources.adapter) job.sources.adapter->fetch_weights();
  if (job.model.module != nullptr) check_state_dict(job.sources.base->folder(), job.spec.model.path);
  const SourceWeights weights(job, job.workload.states());
  if (!job.config.may_leave_tensors) refuse_unread_tensors(job.model, weights.base(), job.workload.states());
  const std::string digest = job.spec.lora.is_on() ? digest_of_weights(weights.base()) : "";
  if (job.sources.adapter && !job.config.adapter.may_lie_over(digest) && !job.spec.model.as_is) {
    fail_input(
        "the adapter was trained over other weights than {} now has. Bring those back, or delete the adapter's {} "
        "to use it over these.",
        job.config.adapter.base_model, kBaseDigestName);
  }
  return WeightSummary{weights.dtype(), digest, weights.new_head()};
}

}  // namespace redco
