#include "core/store/hub_repository.h"

#include <algorithm>

namespace redco {

bool is_hub_name(std::string_view name) {
  const size_t slash = name.find('/');
  return is_plain_name(name.substr(0, slash)) && is_plain_name(name.substr(slash + 1));
}

bool stays_inside(std::string_view relative_path) {
  const Path path = relative_path;
  return path.has_filename() && path.is_relative() && relative_path.find('\0') == std::string_view::npos &&
         std::none_of(path.begin(), path.end(), [](const Path& part) { return part == ".."; });
}

HubRepository::HubRepository(const RepositoryName& name, HubSettings settings)
    : name_(name.name), settings_(std::move(settings)), cache_(settings_.cache_folder, name), hub_(name, settings_) {}

std::string HubRepository::cached_commit(const std::string& revision) const {
  // A revision becomes a path in the cache.
  if (!stays_inside(revision)) fail_input("{}: revision '{}' is not a branch, a tag or a commit", name_, revision);
  const std::string commit = is_commit(revision) ? revision : cache_.commit_of(revision);
  return is_commit(commit) ? commit : "";
}

std::optional<Listing> HubRepository::list(const std::string& revision, bool is_cached) {
  if (is_cached && settings_.offline) return std::nullopt;
  require_online(fmt::format("revision '{}'", revision));
  try {
    return hub_.list(revision, is_cached ? Patience::brief : Patience::full);
  } catch (const Error& error) {
    if (!is_cached) throw;
    const std::string_view cause = error.kind() == ErrorKind::bad_input ? "refused" : "did not answer";
    if (settings_.notify) {
      settings_.notify(
          fmt::format("{}: the hub {}; using the cached commit {:.7}", name_, cause, cached_commit(revision)));
    }
    return std::nullopt;
  }
}

void HubRepository::fetch(const std::string& commit, std::string_view file) {
  if (!stays_inside(file)) fail_input("{}: it names the file '{}', which is outside its folder", name_, file);
  if (cache_.has(commit, file)) return;
  require_online(file);
  const RemoteFile remote = hub_.describe(commit, std::string(file));
  cache_.add(
      commit, file, remote.etag, [&](const File& partial) { hub_.download(remote, partial); }, settings_.notify);
}

void HubRepository::require_online(std::string_view missing) const {
  if (!settings_.offline) return;
  fail_input("{}: the cache ({}) lacks {}, and HF_HUB_OFFLINE is set. Unset it, or give a local folder.", name_,
             settings_.cache_folder.string(), missing);
}

}  // namespace redco
