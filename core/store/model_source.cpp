#include "core/store/model_source.h"

#include <algorithm>
#include <optional>
#include <set>

#include "core/hub/repository.h"
#include "core/store/adapter.h"
#include "core/store/missing_weights.h"
#include "core/store/model_folder.h"
#include "core/store/safetensors.h"
#include "core/store/sentence_files.h"

namespace redco {
namespace {

std::vector<std::string_view> small_file_names() {
  std::vector<std::string_view> names{kConfigName, kGenerationConfigName, kAdapterConfigName, kAdaptedConfigName,
                                      kBaseDigestName};
  for (const std::string_view name : tokenizer_file_names()) names.push_back(name);
  return names;
}

std::vector<std::string> small_files_of(const Listing& listing) {
  const std::vector<std::string_view> known = small_file_names();
  std::vector<std::string> names;
  for (const auto& [name, size_bytes] : listing.files) {
    const bool is_template = Path(name).parent_path() == "additional_chat_templates" && name.ends_with(".jinja");
    if (is_template || std::ranges::count(known, name) + std::ranges::count(kSentenceFileNames, name) > 0)
      names.push_back(name);
  }
  return names;
}

}  // namespace

class ModelSource::Repository {
 public:
  Repository(const std::string& name, HubSettings settings) : name_(name), hub_({name}, std::move(settings)) {}

  Path snapshot(const std::string& commit) const { return hub_.cache().snapshot(commit); }

  // Returns the commit.
  std::string fetch_small_files(const std::string& revision) {
    const HubCache& cache = hub_.cache();
    const std::vector<std::string_view> names = small_file_names();
    std::string cached = hub_.cached_commit(revision);
    const auto has = [&](std::string_view name) { return cache.has(cached, name); };
    const bool is_cached = !cached.empty() && std::ranges::any_of(names, has);
    if (is_cached && is_commit(revision)) {
      listing_ = cache.listing(cached);
      if (listing_ && std::ranges::all_of(small_files_of(*listing_), has)) return cached;
    }

    listing_ = hub_.list(revision, is_cached);
    if (!listing_) return cached;
    const Listing& listing = *listing_;
    const std::vector<std::string> small_files = small_files_of(listing);
    if (small_files.empty()) {
      fail_input("{}: it has neither {} nor a tokenizer. Choose a model in the transformers format.", name_,
                 kConfigName);
    }
    hub_.fetch(listing, small_files);
    for (const std::string_view name : names) {
      if (!listing.files.contains(name)) cache.record_absent(listing.commit, name);
    }
    // Last, so that a ref never names a snapshot that lacks some of these files.
    if (!is_commit(revision)) cache.record_commit(revision, listing.commit);
    return listing.commit;
  }

  void fetch_weights(const std::string& commit) {
    const HubCache& cache = hub_.cache();
    const bool is_adapter = cache.has(commit, kAdapterConfigName);
    const std::string single(is_adapter ? kAdapterWeightsName : kWeightsName);
    if (cache.has(commit, single)) return;
    if (is_adapter || !cache.has(commit, kWeightsIndexName)) {
      hub_.require_online("its weights");
      if (!listing_) listing_ = hub_.list(commit, /*is_cached=*/false);
      const Listing listing = listing_.value_or(Listing{});
      if (listing.files.contains(single)) return hub_.fetch(listing, {single});
      if (is_adapter || !listing.files.contains(kWeightsIndexName)) refuse(listing);
      hub_.fetch(listing, {std::string(kWeightsIndexName)});
    }
    std::set<std::string> shards;
    for (const auto& [tensor, shard] : read_safetensors_index(snapshot(commit) / kWeightsIndexName)) {
      shards.insert(shard);
    }
    hub_.fetch(listing_.value_or(Listing{commit}), {shards.begin(), shards.end()});
  }

 private:
  [[noreturn]] void refuse(const Listing& listing) const {
    std::vector<std::string> names;
    for (const auto& [name, size_bytes] : listing.files) names.push_back(name);
    fail_without_weights(name_, snapshot(listing.commit), names, hub_.download_command(listing.commit));
  }

  std::string name_;
  HubRepository hub_;
  std::optional<Listing> listing_;
};

ModelSource::ModelSource(const std::string& name, const std::string& revision, HubSettings settings,
                         bool is_state_dict) {
  std::error_code error;
  const auto status = std::filesystem::status(name, error);
  if (std::filesystem::is_directory(status) || (is_state_dict && is_file(name))) {
    folder_ = std::filesystem::absolute(name);
    return;
  }
  if (std::filesystem::exists(status))
    fail_input("{}: this is a file. Give the folder that holds the model, or a .pt2 from torch.export.save.", name);
  if (!is_hub_name(name)) {
    fail_input("{}: there is no such folder, and a name on the hub looks like distilbert/distilgpt2", name);
  }
  repository_ = std::make_unique<Repository>(name, std::move(settings));
  commit_ = repository_->fetch_small_files(revision.empty() ? "main" : revision);
  folder_ = repository_->snapshot(commit_);
}

ModelSource::ModelSource(ModelSource&&) noexcept = default;
ModelSource& ModelSource::operator=(ModelSource&&) noexcept = default;
ModelSource::~ModelSource() = default;

void ModelSource::fetch_weights() {
  if (repository_) repository_->fetch_weights(commit_);
}

}  // namespace redco
