#include "core/store/hub_dataset.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/store/hub_repository.h"

namespace redco {
namespace {

struct Address {
  std::string name;
  std::string revision = "main";
  std::vector<std::string> pattern;  // its parts; none for the whole repository
};

std::vector<std::string> parts_of(const Path& path) {
  std::vector<std::string> parts(path.begin(), path.end());
  std::erase(parts, "");
  return parts;
}

Address parse_address(const std::string& text) {
  const std::vector<std::string> parts = parts_of(text.substr(kHubScheme.size()));
  Address address;
  if (parts.size() >= 3 && parts[0] == "datasets") {
    const size_t at = parts[2].find('@');
    address.name = parts[1] + "/" + parts[2].substr(0, at);
    if (at != std::string::npos) address.revision = parts[2].substr(at + 1);
    address.pattern.assign(parts.begin() + 3, parts.end());
  }
  if (!is_hub_name(address.name)) fail_input("{}: data on the hub is written hf://datasets/OWNER/NAME/FILE", text);
  for (size_t slash = 0; (slash = address.revision.find("%2F")) != std::string::npos;)
    address.revision.replace(slash, 3, "/");
  return address;
}

enum class Match { none, in_folder, by_name };

Match match(std::span<const std::string> pattern, std::span<const std::string> name) {
  if (pattern.empty()) return name.empty() ? Match::by_name : Match::in_folder;
  if (name.empty()) return Match::none;
  if (pattern[0] == "**") return std::max(match(pattern.subspan(1), name), match(pattern, name.subspan(1)));
  const bool fits = pattern[0] == name[0] || ::fnmatch(pattern[0].c_str(), name[0].c_str(), FNM_PERIOD) == 0;
  return fits ? match(pattern.subspan(1), name.subspan(1)) : Match::none;
}

// A snapshot cannot show that it has all of a folder's files, so the listing is kept beside it.
Path listing_path(const HubCache& cache, const std::string& commit) {
  return cache.snapshot(commit).parent_path().parent_path() / ".redco_listings" / commit;
}

std::optional<Listing> cached_listing(const HubCache& cache, const std::string& commit, const Address& address) {
  if (commit.empty()) return std::nullopt;
  std::error_code ignored;
  if (!std::filesystem::exists(listing_path(cache, commit), ignored)) {
    const std::string file = join(address.pattern, "/");
    return stays_inside(file) && cache.has(commit, file) ? std::optional(Listing{commit, {file}}) : std::nullopt;
  }
  Listing listing{commit};
  const std::string lines = read_file(listing_path(cache, commit));
  for (size_t begin = 0, end = 0; begin < lines.size(); begin = end + 1) {
    end = std::min(lines.find('\n', begin), lines.size());
    listing.file_names.push_back(lines.substr(begin, end - begin));
  }
  return listing;
}

Listing list_files(HubRepository& repository, const Address& address) {
  const HubCache& cache = repository.cache();
  const std::optional<Listing> cached = cached_listing(cache, repository.cached_commit(address.revision), address);
  if (cached && is_commit(address.revision)) return *cached;
  const std::optional<Listing> listing = repository.list(address.revision, cached.has_value());
  if (!listing) return cached.value_or(Listing{});
  const Path path = listing_path(cache, listing->commit);
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (!error && !std::filesystem::exists(path, error)) write_file(path, join(listing->file_names, "\n"));
  if (!is_commit(address.revision)) cache.record_commit(address.revision, listing->commit);
  return *listing;
}

// A whole repository mostly holds its test set too.
void refuse_mixed_splits(const std::string& text, std::span<const std::string> names) {
  const auto find = [&](std::string_view word) {
    return std::ranges::find_if(names, [&](const std::string& name) { return name.find(word) != std::string::npos; });
  };
  for (const std::string_view word : {"test", "valid"}) {
    if (find("train") == names.end() || find(word) == names.end() || find(word) == find("train")) continue;
    fail_input("{}: this holds several splits, such as {} and {}; name the files to use, or a glob for them", text,
               *find("train"), *find(word));
  }
}

}  // namespace

std::vector<Path> fetch_dataset_files(const std::string& address, const HubSettings& settings,
                                      const std::function<bool(const Path& name)>& is_data) {
  const Address parsed = parse_address(address);
  HubRepository repository({parsed.name, RepositoryKind::dataset}, settings);
  const Listing listing = list_files(repository, parsed);
  std::vector<std::string> chosen;
  std::vector<std::string> in_folders;
  for (const std::string& name : listing.file_names) {
    const Match found = match(parsed.pattern, parts_of(name));
    if (found == Match::by_name) chosen.push_back(name);
    if (found == Match::in_folder && !name.starts_with('.') && is_data(name)) in_folders.push_back(name);
  }
  refuse_mixed_splits(address, in_folders);
  chosen.insert(chosen.end(), in_folders.begin(), in_folders.end());
  if (chosen.empty()) {
    const auto example = std::ranges::find_if(listing.file_names, is_data);
    fail_input("{}: no data file matches this{}", address,
               example == listing.file_names.end() ? "" : "; one that is there is " + *example);
  }
  std::ranges::sort(chosen);
  std::vector<Path> paths;
  for (const std::string& name : chosen) {
    repository.fetch(listing.commit, name);
    paths.push_back(repository.cache().snapshot(listing.commit) / name);
  }
  return paths;
}

}  // namespace redco
