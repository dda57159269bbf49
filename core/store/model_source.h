// A model's name on the hub, or its folder, resolved to local files.
#pragma once

#include <memory>
#include <string>

#include "core/base/file.h"
#include "core/hub/settings.h"

namespace redco {

class ModelSource {
 public:
  // A folder of that name wins over the hub. For a hub name this pins `revision` (empty: main) to a commit and
  // fetches the small files that the repository has: config.json, generation_config.json, the tokenizer's and the chat
  // templates. With those cached it costs one request, and none if `revision` is a commit.
  // A module's state_dict is a file, which then stands in the place of the folder.
  ModelSource(const std::string& name, const std::string& revision, HubSettings settings, bool is_state_dict = false);
  ModelSource(ModelSource&&) noexcept;
  ModelSource& operator=(ModelSource&&) noexcept;
  ~ModelSource();

  // Absolute. Other processes open it as they would any model's folder.
  const Path& folder() const { return folder_; }

  // Empty for a folder.
  const std::string& commit() const { return commit_; }

  // Brings that commit's safetensors into folder(). It makes no request if they are there.
  void fetch_weights();

 private:
  class Repository;

  Path folder_;
  std::string commit_;
  std::unique_ptr<Repository> repository_;  // null for a folder
};

}  // namespace redco
