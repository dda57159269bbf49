// The hub's protocol for one repository: its files at a revision, and their bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "core/store/http.h"
#include "core/store/hub_settings.h"

namespace redco {

struct Listing {
  std::string commit;
  std::vector<std::string> file_names;
};

struct RemoteFile {
  std::string name;
  std::string url;
  std::string etag;  // the hash that names the contents in the cache
  int64_t size_bytes = 0;
};

enum class Patience { brief, full };  // one short try, or several

bool is_commit(std::string_view revision);

// Whether the text has only letters, digits, '-', '_' and '.', and is safe as a file's name.
bool is_plain_name(std::string_view text);

// A refusal by the hub is bad input; a hub that cannot be reached fails the run.
class HubClient {
 public:
  HubClient(const RepositoryName& repository, HubSettings settings);

  Listing list(const std::string& revision, Patience patience);
  RemoteFile describe(const std::string& commit, const std::string& name);

  // Completes `target`, which may hold the start of the file from an earlier try, and checks it against its hash.
  void download(const RemoteFile& remote, const File& target);

 private:
  void transfer(const RemoteFile& remote, const File& target);
  HttpResponse follow(HttpRequest request);
  bool pause_before_retry(const HttpResponse& response, int failures, int max_failures) const;
  [[noreturn]] void fail(const HttpResponse& response, std::string_view revision, std::string_view file) const;

  std::string repository_;
  std::string noun_;
  std::string page_;  // the repository's address
  HubSettings settings_;
  HttpClient http_;
};

}  // namespace redco
