// One repository in the download cache that redco shares with huggingface_hub.
//
//   models--OWNER--NAME/refs/REVISION          the commit that a branch or tag last named
//                       blobs/ETAG             a file's contents; ETAG.incomplete while they arrive
//                       snapshots/COMMIT/FILE  a link to its blob
//                       .no_exist/COMMIT/FILE  says that the commit has no such file
//   .locks/models--OWNER--NAME/ETAG.lock       held by the process that downloads that blob
//
// A data set has `datasets` for `models`.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/store/hub_settings.h"

namespace redco {

class HubCache {
 public:
  HubCache(const Path& cache_folder, const RepositoryName& repository);

  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  bool has(const std::string& commit, std::string_view name) const;
  bool is_known_absent(const std::string& commit, std::string_view name) const;

  // Empty if the revision was never fetched.
  std::string commit_of(const std::string& revision) const;

  // These two only save later requests, so a cache that is read-only is no error.
  void record_commit(const std::string& revision, const std::string& commit) const;
  void record_absent(const std::string& commit, std::string_view name) const;

  // Links a file into a snapshot. If its blob is not there, `complete` finishes the part that is, under the lock.
  void add(const std::string& commit, std::string_view name, const std::string& etag,
           const std::function<void(const File& partial)>& complete, const Notify& notify) const;

 private:
  Path folder_;
  Path locks_folder_;
};

}  // namespace redco
