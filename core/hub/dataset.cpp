#include "core/hub/dataset.h"

#include <algorithm>

#include "core/base/splits.h"
#include "core/base/text.h"
#include "core/hub/glob.h"
#include "core/hub/repository.h"

namespace redco {
namespace {

struct Address {
  std::string name;
  std::optional<std::string> revision;
  std::vector<std::string> pattern;  // the path's components; none for the whole repository

  std::string revision_or_main() const { return revision.value_or("main"); }
  Path at_commit(const std::string& commit) const {
    return fmt::format("{}datasets/{}@{}{}{}", kHubScheme, name, commit, pattern.empty() ? "" : "/",
                       join(pattern, "/"));
  }
};

bool is_on_hub(const Path& path) { return path.string().starts_with(kHubScheme); }

Address parse_address(const std::string& text) {
  const std::vector<std::string> parts = parts_of(text.substr(kHubScheme.size()));
  Address address;
  if (parts.size() >= 3 && parts[0] == "datasets") {
    const size_t at = parts[2].find('@');
    address.name = parts[1] + "/" + parts[2].substr(0, at);
    if (at != std::string::npos) address.revision = unescape_segment(parts[2].substr(at + 1));
    auto path = parts.begin() + 3;
    // refs/convert/NAME and refs/pr/N are written with their slashes. Any other revision spells a slash %2F.
    if (address.revision == "refs" && parts.size() >= 5 && (parts[3] == "convert" || parts[3] == "pr")) {
      address.revision = fmt::format("refs/{}/{}", parts[3], parts[4]);
      path += 2;
    }
    address.pattern.assign(path, parts.end());
  }
  if (!is_hub_name(address.name)) fail_input("{}: data on the hub is written hf://datasets/OWNER/NAME/FILE", text);
  return address;
}

std::optional<Listing> cached_listing(const HubCache& cache, const std::string& commit, const Address& address) {
  if (commit.empty()) return std::nullopt;
  if (std::optional<Listing> listing = cache.listing(commit)) return listing;
  const std::string file = join(address.pattern, "/");
  if (stays_inside(file) && cache.has(commit, file)) return Listing{commit, {{file, std::nullopt}}};
  return std::nullopt;
}

Listing list_files(HubRepository& repository, const Address& address) {
  const HubCache& cache = repository.cache();
  const std::string revision = address.revision_or_main();
  const std::optional<Listing> cached = cached_listing(cache, repository.cached_commit(revision), address);
  if (cached && is_commit(revision)) return *cached;
  const std::optional<Listing> listing = repository.list(revision, cached.has_value());
  if (!listing) return cached.value_or(Listing{});
  if (!is_commit(revision)) cache.record_commit(revision, listing->commit);
  return *listing;
}

// The commit at which a run read these files, or nothing. The run's spec has only the commit. So if the job names a
// branch or a tag, the commit is used only if the cache last saw that revision point to it.
std::string commit_of_run(const Address& address, const DatasetSpec& run, const HubRepository& repository) {
  for (const DatasetSpec& source : run.sources()) {
    std::vector<Path> paths = source.paths;
    paths.insert(paths.end(), source.eval_paths.begin(), source.eval_paths.end());
    for (const Path& path : paths) {
      if (!is_on_hub(path)) continue;
      const Address earlier = parse_address(path);
      std::string commit = earlier.revision_or_main();
      if (earlier.name != address.name || earlier.pattern != address.pattern || !is_commit(commit)) continue;
      if (!address.revision || repository.cached_commit(*address.revision) == commit) return commit;
    }
  }
  return {};
}

// A repository mostly holds its test set too. As with a folder on disk, only one of several splits is used.
void keep_one_split(std::vector<std::string>& names, DataUse use, const std::string& address, const Notify& notify) {
  const std::vector<DataSplit> splits = splits_of(std::vector<Path>(names.begin(), names.end()));
  const bool trains = use == DataUse::training;
  const std::optional<DataSplit> wanted = trains ? split_to_train_on(splits) : split_to_evaluate_on(splits);
  if (!wanted) return;
  std::vector<std::string> kept;
  std::vector<std::string> left_out;
  for (size_t index = 0; index < names.size(); ++index)
    (splits[index] == wanted ? kept : left_out).push_back(names[index]);
  if (trains && (kept.empty() || is_mostly_unnamed(splits))) {
    fail_input(
        "{}: {} is named like data to evaluate on, and it is not clear which files are for training. Name them, or a "
        "glob for them.",
        address, names[std::ranges::find_if(splits, is_held_out) - splits.begin()]);
  }
  if (notify) {
    notify(fmt::format("{} holds several splits. For {} it gives {}, such as {}, and not the other {}, such as {}",
                       address, trains ? "training" : "evaluation", counted(std::ssize(kept), "file"), kept.front(),
                       counted(std::ssize(left_out), "file"), left_out.front()));
  }
  names = std::move(kept);
}

}  // namespace

void pin_hub_commits(DatasetSpec& dataset, const DatasetSpec& earlier_run, const HubSettings& settings) {
  std::map<std::pair<std::string, std::string>, std::string> commits;  // by name and revision
  std::vector<std::vector<Path>*> lists;
  for (DatasetSpec& source : dataset.sources()) lists.insert(lists.end(), {&source.paths, &source.eval_paths});
  for (std::vector<Path>* paths : lists) {
    for (Path& path : *paths) {
      if (!is_on_hub(path)) continue;
      const Address address = parse_address(path);
      HubRepository repository({address.name, RepositoryKind::dataset}, settings);
      std::string commit = commit_of_run(address, earlier_run, repository);
      if (commit.empty()) {
        std::string& newest = commits[{address.name, address.revision_or_main()}];
        if (newest.empty()) newest = list_files(repository, address).commit;
        commit = newest;
      }
      path = address.at_commit(commit);
    }
  }
}

DatasetTree open_hub_tree(const std::string& address, const HubSettings& settings) {
  const Address parsed = parse_address(address);
  const auto repository =
      std::make_shared<HubRepository>(RepositoryName{parsed.name, RepositoryKind::dataset}, settings);
  const Listing listing = list_files(*repository, parsed);
  DatasetTree tree{.title = parsed.name, .is_layout = parsed.pattern.empty()};
  for (const auto& [name, size_bytes] : listing.files) {
    if (match_glob(parsed.pattern, parts_of(name)) != GlobMatch::none) tree.files.push_back(name);
  }
  tree.fetch = [repository, listing](const std::string& name) {
    repository->fetch(listing, {name});
    return repository->cache().snapshot(listing.commit) / name;
  };
  return tree;
}

std::vector<Path> fetch_dataset_files(const std::string& address, DataUse use, const HubSettings& settings,
                                      const std::function<bool(const Path& name)>& is_data) {
  const Address parsed = parse_address(address);
  HubRepository repository({parsed.name, RepositoryKind::dataset}, settings);
  const Listing listing = list_files(repository, parsed);
  std::vector<std::string> chosen;
  std::vector<std::string> in_folders;
  for (const auto& [name, size_bytes] : listing.files) {
    const GlobMatch found = match_glob(parsed.pattern, parts_of(name));
    if (found == GlobMatch::by_name) chosen.push_back(name);
    if (found == GlobMatch::in_folder && !name.starts_with('.') && is_data(name)) in_folders.push_back(name);
  }
  keep_one_split(in_folders, use, address, settings.notify);
  chosen.insert(chosen.end(), in_folders.begin(), in_folders.end());
  if (chosen.empty()) {
    const auto example = std::ranges::find_if(listing.files, [&](const auto& file) { return is_data(file.first); });
    fail_input("{}: no data file matches this{}", address,
               example == listing.files.end() ? "" : "; one that is there is " + example->first);
  }
  std::ranges::sort(chosen);
  repository.fetch(listing, chosen);
  std::vector<Path> paths;
  for (const std::string& name : chosen) paths.push_back(repository.cache().snapshot(listing.commit) / name);
  return paths;
}

}  // namespace redco
