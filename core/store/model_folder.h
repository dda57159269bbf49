// The files beside the weights that make a folder load in transformers.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/base/dtype.h"
#include "core/base/file.h"
#include "core/store/adapter.h"

namespace redco {

constexpr std::string_view kConfigName = "config.json";
constexpr std::string_view kGenerationConfigName = "generation_config.json";

// The files that a tokenizer, its chat template or an image processor may consist of.
std::span<const std::string_view> tokenizer_file_names();

struct ModelFolderContents {
  std::string config_json;           // saved with its keys in the same order; empty for a user's own module
  DType dtype = DType::f32;          // of the saved weights
  Path source_folder;                // whose generation_config.json is kept; may be empty
  std::optional<int64_t> end_token;  // joins the generation config's end tokens
  Path tokenizer;                    // the folder whose files are copied; may be empty
  // Texts by relative path, which take the place of any such copy. An empty one leaves its file out.
  std::map<std::string, std::string> tokenizer_files;
  std::optional<int64_t> end_of_turn_token;  // joins the end tokens too
  std::optional<int64_t> padding_token;      // replaces the config's
  bool generates = true;
  std::optional<AdapterConfig> adapter;
};

// Creates the folder, and writes all but the weights.
void write_model_folder(const Path& folder, const ModelFolderContents& contents);

// Copies the file `name` from one model's folder to another's. With `dtype`, a config.json then names that type.
void copy_model_file(const Path& source, const Path& name, const Path& folder, std::optional<DType> dtype);

}  // namespace redco
