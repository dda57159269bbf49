#include "core/job/base_tensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/base/units.h"

namespace redco {
namespace {

// Parts of the names of buffers, and of heads that lie within a model's body.
constexpr std::array kIdleTensors{".rotary_emb.",       ".position_ids", ".token_type_ids",
                                  ".attn.bias",         ".masked_bias",  "attn.embed_positions",
                                  "._float_tensor",     "coder.version", "pooler.",
                                  ".seq_relationship.", ".mask_token",   "EncDecAttention.relative_attention_bias.",
                                  ".activation_scale"};

std::vector<std::string> spellings_of(const Model& model, const std::string& name) {
  std::vector<std::string> spellings{name};
  // The first BERT models use TensorFlow's names.
  for (const auto& [ours, theirs] :
       {std::pair{"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}}) {
    if (name.ends_with(ours)) spellings.push_back(name.substr(0, name.size() - std::strlen(ours)) + theirs);
  }
  if (const std::string loaded = model.name_once_loaded(name); loaded != name) spellings.push_back(loaded);
  for (const std::string& spelling : std::vector(spellings)) {
    for (const auto& [ours, theirs] : model.other_prefixes) {
      if (spelling.starts_with(ours)) spellings.push_back(theirs + spelling.substr(ours.size()));
    }
    if (spelling.starts_with(model.base_prefix)) spellings.push_back(spelling.substr(model.base_prefix.size()));
  }
  return spellings;
}

std::vector<std::string> with_tied_spellings(const Model& model, const std::string& name) {
  std::vector<std::string> spellings = spellings_of(model, name);
  const auto [first, end] = model.tied_names.equal_range(name);
  for (auto tied = first; tied != end; ++tied) {
    std::ranges::move(spellings_of(model, tied->second), std::back_inserter(spellings));
  }
  return spellings;
}

const StoredTensor* first_of(const WeightFiles& files, const std::vector<std::string>& spellings) {
  for (const std::string& spelling : spellings) {
    if (const StoredTensor* tensor = files.find(spelling)) return tensor;
  }
  return nullptr;
}

std::vector<float> read_run(const WeightFiles& files, const StoredTensor& tensor, int64_t first, int64_t count) {
  std::vector<float> values(count);
  files.read(tensor.name, {first, {count}, {1}}, values);
  return values;
}

bool are_equal(const WeightFiles& files, const StoredTensor& one, const StoredTensor& other) {
  constexpr int64_t kPieceElements = 64 * kKiB;
  if (one.shape != other.shape) return false;
  const int64_t elements = element_count(whole_region(one.shape));
  for (int64_t first = 0; first < elements; first += kPieceElements) {
    const int64_t count = std::min(kPieceElements, elements - first);
    if (read_run(files, one, first, count) != read_run(files, other, first, count)) return false;
  }
  return true;
}

// Hashes a few runs of elements from all over each tensor. They cover the whole of a small one.
uint64_t spread_digest(const WeightFiles& files) {
  constexpr int64_t kRuns = 16;
  constexpr int64_t kRunElements = 4096;
  uint64_t digest = 0;
  for (const StoredTensor& tensor : files.tensors()) {
    if (!tensor.dtype || tensor.size_bytes == 0) continue;
    const int64_t elements = tensor.size_bytes / element_bytes(*tensor.dtype);
    const int64_t count = std::min(kRunElements, elements);
    const int64_t taken = std::min(kRuns, ceil_div(elements, count));
    for (int64_t run = 0; run < taken; ++run) {
      const int64_t first = run * (elements - count) / std::max<int64_t>(taken - 1, 1);
      const std::vector<float> values = read_run(files, tensor, first, count);
      // A sum, so that the files' order does not count.
      digest += hash_bytes({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
    }
  }
  return digest;
}

}  // namespace

const StoredTensor* find_tensor(const Model& model, const WeightFiles& files, const std::string& name) {
  return first_of(files, with_tied_spellings(model, name));
}

bool stores_untied_head(const Model& model, const WeightFiles& files) {
  bool is_untied = false;
  for (const auto& [ours, theirs] : model.tied_names) {
    const StoredTensor* used = find_tensor(model, files, ours);
    const StoredTensor* other = first_of(files, spellings_of(model, theirs));
    // A head of its own only starts from the embedding if the files lack it.
    if (ours == kHeadTensor || other == nullptr || used == other || are_equal(files, *used, *other)) continue;
    is_untied = true;
    if (theirs == kHeadTensor && !model.untying_json.empty()) continue;
    fail_input(
        "{}: '{}' differs from '{}', and redco has this architecture only with the two tied. Save the model with one "
        "of them, or set model.as_is: true to use the second for both.",
        files.folder().string(), other->name, used->name);
  }
  return is_untied;
}

void refuse_unread_tensors(const Model& model, const WeightFiles& files, const std::vector<StateInfo>& states) {
  const auto root_of = [](const std::string& name) { return name.substr(0, name.find('.')); };
  std::set<std::string> known;
  std::set<std::string> roots;
  for (const StateInfo& state : states) {
    if (!state.stored) continue;
    const std::string name = without_part(state.name);
    for (const std::string& spelling : with_tied_spellings(model, name)) known.insert(spelling);
    for (const std::string& spelling : spellings_of(model, name)) roots.insert(root_of(spelling));
  }
  // Another task's head may have this name too.
  roots.erase("classifier");
  // A tied head has no state of its own, and may have a stray bias.
  if (known.contains(kHeadTensor) && !roots.contains("score")) roots.insert(root_of(kHeadTensor));
  for (const StoredTensor& tensor : files.tensors()) {
    const auto names_it = [&](const char* part) { return tensor.name.find(part) != std::string::npos; };
    if (known.contains(tensor.name) || !roots.contains(root_of(tensor.name))) continue;
    if (std::ranges::any_of(kIdleTensors, names_it) || model.carries(tensor.name)) continue;
    fail_input(
        "{}: the weights have a '{}', which the config gives no place. Check that the config is this model's. If the "
        "model does not need that tensor, set model.as_is: true.",
        files.folder().string(), tensor.name);
  }
}

std::string digest_of_weights(const WeightFiles& files) {
  return fmt::format("{} {:016x}", sampled_digest(files), spread_digest(files));
}

}  // namespace redco
