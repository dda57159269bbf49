#include "core/store/model_folder.h"

#include <algorithm>
#include <array>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/json.h"

namespace redco {
namespace {

using Json = nlohmann::ordered_json;

constexpr auto kTokenizerFileNames = std::to_array<std::string_view>(
    {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
     "merges.txt", "vocab.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "chat_template.jinja",
     "chat_template.json", "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"});

// Older models have these in config.json, which a generation_config.json hides.
constexpr std::array kGenerationKeys{"bos_token_id",
                                     "eos_token_id",
                                     "pad_token_id",
                                     "decoder_start_token_id",
                                     "forced_bos_token_id",
                                     "forced_eos_token_id",
                                     "min_length",
                                     "max_length",
                                     "no_repeat_ngram_size",
                                     "repetition_penalty",
                                     "num_beams",
                                     "length_penalty",
                                     "early_stopping",
                                     "do_sample",
                                     "temperature",
                                     "top_k",
                                     "top_p",
                                     "force_bos_token_to_be_generated"};

Json parse_object(std::string_view text, const Path& name) {
  Json object = try_parse_ordered_json(text);
  if (!object.is_object()) fail_input("{}: this is not a JSON object. Mend it, or copy it again.", name.string());
  return object;
}

void write_json(const Path& path, const Json& json) { write_file(path, dump_json(json, 2) + "\n"); }

std::string_view torch_name_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return "float32";
    case DType::bf16: return "bfloat16";
    case DType::f16: return "float16";
    case DType::i32:
    case DType::i8: break;
  }
  fail_internal("weights cannot be saved as {}", name_of(dtype));
}

void replace_dtype(Json& config, DType dtype) {
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = torch_name_of(dtype);
  }
  if (config.contains("text_config")) replace_dtype(config["text_config"], dtype);
}

// Weights are always saved widened. Returns whether the config said otherwise.
bool drop_quantization(Json& config) {
  const bool was_within = config.contains("text_config") && drop_quantization(config["text_config"]);
  return (config.is_object() && config.erase("quantization_config") > 0) || was_within;
}

Json saved_config(const ModelFolderContents& contents) {
  Json config = parse_object(contents.config_json, kConfigName);
  if (contents.padding_token) config["pad_token_id"] = *contents.padding_token;
  for (const char* path : {"_name_or_path", "name_or_path"}) config.erase(path);
  if (contents.adapter) return config;  // its type is the base's
  drop_quantization(config);
  // Every version of transformers reads torch_dtype; only the newer ones read dtype.
  if (!config.contains("dtype")) config["torch_dtype"] = torch_name_of(contents.dtype);
  replace_dtype(config, contents.dtype);
  return config;
}

void add_end_token(Json& generation, int64_t token) {
  Json& saved = generation["eos_token_id"];
  Json tokens = saved.is_number() ? Json::array({saved}) : saved.is_array() ? saved : Json::array();
  if (std::find(tokens.begin(), tokens.end(), Json(token)) != tokens.end()) return;
  tokens.push_back(token);
  saved = tokens.size() == 1 ? tokens.front() : tokens;
  // This mark lets transformers rebuild the file from config.json, which lacks the token.
  generation.erase("_from_model_config");
}

Json saved_generation_config(const ModelFolderContents& contents, const Json& config) {
  Json generation = Json::object();
  if (const Path source = contents.source_folder / kGenerationConfigName;
      !contents.source_folder.empty() && is_file(source)) {
    generation = parse_object(read_text_file(source), source);
  } else {
    for (const char* key : kGenerationKeys) {
      if (config.contains(key) && !config.at(key).is_null()) generation[key] = config.at(key);
    }
  }
  for (const std::optional<int64_t>& token : {contents.end_token, contents.end_of_turn_token}) {
    if (token) add_end_token(generation, *token);
  }
  return generation;
}

// A tokenizer can be tens of megabytes, and a checkpoint copies it while training has all its memory.
void copy_in_blocks(const Path& from, const Path& to) {
  const File source(from, File::Mode::read);
  const File target(to, File::Mode::create);
  std::array<char, 65536> block{};
  for (int64_t done = 0, size = source.size_bytes(); done < size; done += std::ssize(block)) {
    const int64_t bytes = std::min<int64_t>(std::ssize(block), size - done);
    source.read_at(done, block.data(), bytes);
    target.write_at(done, block.data(), bytes);
  }
  target.sync();
}

void write_tokenizer(const Path& folder, const ModelFolderContents& contents) {
  for (const std::string_view name : kTokenizerFileNames) {
    if (contents.tokenizer.empty() || contents.tokenizer_files.contains(std::string(name))) continue;
    if (is_file(contents.tokenizer / name)) copy_in_blocks(contents.tokenizer / name, folder / name);
  }
  for (const auto& [name, text] : contents.tokenizer_files) {
    if (text.empty()) continue;
    make_folder((folder / name).parent_path());
    write_file(folder / name, text);
  }
}

}  // namespace

std::span<const std::string_view> tokenizer_file_names() { return kTokenizerFileNames; }

void copy_model_file(const Path& source, const Path& name, const Path& folder, std::optional<DType> dtype) {
  make_folder((folder / name).parent_path());
  if (name != kConfigName) return copy_in_blocks(source / name, folder / name);
  Json config = parse_object(read_text_file(source / name), source / name);
  if (!drop_quantization(config) && !dtype) return copy_in_blocks(source / name, folder / name);
  if (dtype) replace_dtype(config, *dtype);
  write_json(folder / name, config);
}

void write_model_folder(const Path& folder, const ModelFolderContents& contents) {
  make_folder(folder);
  if (contents.adapter) write_adapter_config(folder, *contents.adapter);
  if (contents.config_json.empty()) return;
  const Json config = saved_config(contents);
  const Json generation = saved_generation_config(contents, config);
  write_json(folder / (contents.adapter ? kAdaptedConfigName : kConfigName), config);
  if (contents.generates) write_json(folder / kGenerationConfigName, generation);
  write_tokenizer(folder, contents);
}

}  // namespace redco
