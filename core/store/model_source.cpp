#include "core/store/model_source.h"

#include <algorithm>
#include <optional>

#include "core/store/hub_cache.h"
#include "core/store/hub_client.h"
#include "core/store/model_folder.h"
#include "core/store/weight_files.h"

namespace redco {
namespace {

// NAME or OWNER/NAME.
bool is_hub_name(std::string_view name) {
  const size_t slash = name.find('/');
  return is_plain_name(name.substr(0, slash)) && is_plain_name(name.substr(slash + 1));
}

// A revision becomes a path in the cache. Git allows none of these in a branch's name either.
bool is_valid_revision(std::string_view revision) {
  return !revision.starts_with('/') && !revision.ends_with('/') && revision.find("..") == std::string_view::npos;
}

std::vector<std::string_view> small_file_names() {
  std::vector<std::string_view> names{kConfigName, kGenerationConfigName};
  for (const std::string_view name : tokenizer_file_names()) names.push_back(name);
  return names;
}

bool lists(const Listing& listing, std::string_view name) {
  return std::ranges::find(listing.file_names, name) != listing.file_names.end();
}

}  // namespace

// Decides when the cache answers, and when the hub does.
class ModelSource::Repository {
 public:
  Repository(const std::string& name, HubSettings settings)
      : name_(name), settings_(std::move(settings)), cache_(settings_.cache_folder, name), hub_(name, settings_) {}

  Path snapshot(const std::string& commit) const { return cache_.snapshot(commit); }

  // Returns the commit.
  std::string fetch_small_files(const std::string& revision) {
    const std::vector<std::string_view> names = small_file_names();
    std::string cached = is_commit(revision) ? revision : cache_.commit_of(revision);
    const auto has = [&](std::string_view name) { return cache_.has(cached, name); };
    const auto knows = [&](std::string_view name) { return has(name) || cache_.is_known_absent(cached, name); };
    const bool is_cached = is_commit(cached) && std::ranges::any_of(names, has);
    if (is_cached && (settings_.offline || (is_commit(revision) && std::ranges::all_of(names, knows)))) return cached;

    require_online(fmt::format("revision '{}'", revision));
    try {
      listing_ = hub_.list(revision, is_cached ? Patience::brief : Patience::full);
    } catch (const Error& error) {
      if (!is_cached) throw;
      const std::string_view cause = error.kind() == ErrorKind::bad_input ? "refused" : "did not answer";
      if (settings_.notify)
        settings_.notify(fmt::format("{}: the hub {}; using the cached commit {:.7}", name_, cause, cached));
      return cached;
    }
    const std::string& commit = listing_->commit;
    for (const std::string_view name : names) {
      if (lists(*listing_, name)) {
        fetch(commit, name);
      } else {
        cache_.record_absent(commit, name);
      }
    }
    if (std::ranges::none_of(names, [&](std::string_view name) { return lists(*listing_, name); })) {
      fail_input("{}: it has neither {} nor a tokenizer. Choose a model in the transformers format.", name_,
                 kConfigName);
    }
    // Last, so that a ref never names a snapshot that lacks some of these files.
    if (!is_commit(revision)) cache_.record_commit(revision, commit);
    return commit;
  }

  void fetch_weights(const std::string& commit) {
    if (cache_.has(commit, kWeightsName)) return;
    if (!cache_.has(commit, kWeightsIndexName)) {
      require_online("its weights");
      if (!listing_) listing_ = hub_.list(commit, Patience::full);
      if (lists(*listing_, kWeightsName)) return fetch(commit, kWeightsName);
      if (!lists(*listing_, kWeightsIndexName)) fail_without_weights(name_, listing_->file_names);
      fetch(commit, kWeightsIndexName);
    }
    for (const auto& [tensor, shard] : read_safetensors_index(snapshot(commit) / kWeightsIndexName))
      fetch(commit, shard);
  }

 private:
  void require_online(std::string_view missing) const {
    if (!settings_.offline) return;
    fail_input("{}: the cache ({}) lacks {}, and HF_HUB_OFFLINE is set. Unset it, or give the model's folder.", name_,
               settings_.cache_folder.string(), missing);
  }

  void fetch(const std::string& commit, std::string_view name) {
    if (cache_.has(commit, name)) return;
    require_online(name);
    const RemoteFile remote = hub_.describe(commit, std::string(name));
    cache_.add(
        commit, name, remote.etag, [&](const File& partial) { hub_.download(remote, partial); }, settings_.notify);
  }

  std::string name_;
  HubSettings settings_;
  HubCache cache_;
  HubClient hub_;
  std::optional<Listing> listing_;
};

ModelSource::ModelSource(const std::string& name, const std::string& revision, HubSettings settings) {
  std::error_code error;
  const auto status = std::filesystem::status(name, error);
  if (std::filesystem::is_directory(status)) {
    folder_ = std::filesystem::absolute(name);
    return;
  }
  if (std::filesystem::exists(status)) fail_input("{}: this is a file. Give the folder that holds the model.", name);
  if (!is_hub_name(name)) {
    fail_input("{}: there is no such folder, and a name on the hub looks like distilbert/distilgpt2", name);
  }
  if (!is_valid_revision(revision)) fail_input("{}: revision '{}' is not a branch, a tag or a commit", name, revision);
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
