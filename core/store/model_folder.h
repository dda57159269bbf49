// The files beside the weights that make a folder load in transformers.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "core/base/dtype.h"
#include "core/base/file.h"
#include "core/store/adapter.h"

namespace redco {

constexpr std::string_view kConfigName = "config.json";
constexpr std::string_view kGenerationConfigName = "generation_config.json";

// The files that a tokenizer, its chat template or an image processor may consist of.
std::span<const std::string_view> tokenizer_file_names();

// Ids 0 to 255 are the bytes, and 256 is the end token.
struct BytesTokenizerFiles {};

// None, the folder to copy them from, or generated ones.
using TokenizerFiles = std::variant<std::monostate, Path, BytesTokenizerFiles>;

struct ModelFolderContents {
  std::string config_json;           // saved with its keys in the same order
  DType dtype = DType::f32;          // of the saved weights
  Path source_folder;                // whose generation_config.json is kept; may be empty
  std::optional<int64_t> end_token;  // joins the generation config's end tokens
  TokenizerFiles tokenizer;
  std::optional<int64_t> end_of_turn_token;  // joins them too
  std::string chat_template;                 // replaces the tokenizer's own, unless it is empty
  bool generates = true;
  bool needs_padding_token = false;  // to find a row's last token in a batch; the end token will do
  std::optional<AdapterConfig> adapter;
};

// Creates the folder, and writes all but the weights.
void write_model_folder(const Path& folder, const ModelFolderContents& contents);

}  // namespace redco
