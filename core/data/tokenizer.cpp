#include "core/data/tokenizer.h"

#include <algorithm>
#include <array>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/data/json.h"
#include "core/data/tokenizer/added_tokens.h"
#include "core/data/tokenizer/stages.h"

namespace redco {
namespace {

constexpr int32_t kBytesEndToken = 256;

constexpr const char* kPipelineFile = "tokenizer.json";
constexpr const char* kConfigFile = "tokenizer_config.json";
constexpr const char* kSpecialTokensFile = "special_tokens_map.json";

constexpr size_t kMostCachedWords = 1 << 17;
constexpr size_t kLongestCachedWordBytes = 64;

constexpr size_t kSeamContextBytes = 256;
constexpr int kSeamTries = 64;

bool is_file(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

Datum read_json(const Path& path) { return parse_json(read_text_file(path), path); }

TokenModel load_model(const Component& component) {
  // The oldest files give no type.
  const bool untyped_bpe = component["type"].is_null() && !component["merges"].is_null();
  if (untyped_bpe || component.type() == "BPE") return load_bpe(component);
  component.fail_unsupported(component.type());
}

std::optional<int32_t> find_end_token(const TokenizerSource& source, const std::vector<std::string>& tokens) {
  for (const char* name : {kConfigFile, kSpecialTokensFile}) {
    const Path path = source.folder / name;
    if (!is_file(path)) continue;
    const Datum config = read_json(path);
    const Component entry = Component(config, path.string())["eos_token"];
    if (entry.is_null()) continue;
    const std::string& token = (entry.datum().as<Datum::Map>() != nullptr ? entry["content"] : entry).text();
    if (token.empty()) continue;
    const auto found = std::find(tokens.rbegin(), tokens.rend(), token);
    if (found == tokens.rend()) entry.fail(fmt::format("'{}' is not a token of {}", token, kPipelineFile));
    return static_cast<int32_t>(tokens.rend() - found - 1);
  }
  return source.fallback_end_token;
}

// Kinds of place to cut at, the safest first.
using SeamKind = bool (*)(unsigned char before, unsigned char after);
constexpr std::array<SeamKind, 3> kSeamKinds{
    [](unsigned char before, unsigned char after) { return before > ' ' && after == ' '; },
    [](unsigned char before, unsigned char after) { return before == '\n' && after > ' '; },
    [](unsigned char /*before*/, unsigned char after) { return !continues_character(static_cast<char>(after)); }};

}  // namespace

struct Tokenizer::Pipeline {
  explicit Pipeline(const Component& root)
      : model(load_model(root["model"])),
        normalize(load_normalizer(root["normalizer"])),
        pre_tokenize(load_pre_tokenizer(root["pre_tokenizer"])),
        decode(load_decoder(root["decoder"])) {
    tokens.reserve(model.vocabulary->size());
    for (const auto& [token, id] : *model.vocabulary) name_token(id, token);
    if (!root["added_tokens"].is_null()) load_added_tokens(root["added_tokens"]);
  }

  void name_token(int32_t id, const std::string& token) {
    if (id >= std::ssize(tokens)) tokens.resize(id + 1);
    tokens[id] = token;
  }

  void load_added_tokens(const Component& list) {
    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (const Component& item : list.items()) {
      AddedToken token{.content = item["content"].text(),
                       .id = item["id"].token_id(),
                       .single_word = item["single_word"].flag(false),
                       .strip_left = item["lstrip"].flag(false),
                       .strip_right = item["rstrip"].flag(false)};
      const bool is_normalized = item["normalized"].flag(false);
      if (is_normalized) token.content = normalize(token.content);
      name_token(token.id, token.content);
      (is_normalized ? normalized : raw).push_back(std::move(token));
    }
    added_to_raw = AddedTokens(std::move(raw));
    added_to_normalized = AddedTokens(std::move(normalized));
  }

  TokenModel model;
  Normalizer normalize;
  PreTokenizer pre_tokenize;
  Decoder decode;
  AddedTokens added_to_raw;
  AddedTokens added_to_normalized;
  std::vector<std::string> tokens;  // by id; empty where there is none
};

std::optional<int32_t> presumed_end_token(const TokenizerSource& source) {
  return source.bytes ? kBytesEndToken : source.fallback_end_token;
}

uint64_t fingerprint(const TokenizerSource& source) {
  uint64_t hash = hash_bytes(fmt::format("{} {}", source.bytes, presumed_end_token(source).value_or(-1)));
  if (source.bytes || source.folder.empty()) return hash;
  for (const char* name : {kPipelineFile, kConfigFile, kSpecialTokensFile}) {
    const Path path = source.folder / name;
    hash = hash_bytes(is_file(path) ? read_file(path) : "", hash);
  }
  return hash;
}

Tokenizer::Tokenizer(const TokenizerSource& source) {
  if (source.bytes) {
    vocab_size_ = kBytesEndToken + 1;
    end_token_ = kBytesEndToken;
    return;
  }
  constexpr std::string_view kRemedy = "set 'tokenizer' to a model that has one, or to 'bytes'";
  if (source.folder.empty()) fail_input("the data is text, and the model has no tokenizer; {}", kRemedy);
  const Path path = source.folder / kPipelineFile;
  if (!is_file(path)) {
    fail_input("{}: the data is text, and there is no {} here; {}", source.folder.string(), kPipelineFile, kRemedy);
  }
  const Datum document = read_json(path);
  const Component root(document, path.string());
  pipeline_ = std::make_shared<const Pipeline>(root);
  frame_ = load_post_processor(root["post_processor"]);
  vocab_size_ = static_cast<int32_t>(pipeline_->tokens.size());
  end_token_ = find_end_token(source, pipeline_->tokens);
}

void Tokenizer::encode(std::string_view text, std::vector<int32_t>& ids) {
  if (pipeline_ == nullptr) {
    for (const char byte : text) ids.push_back(static_cast<uint8_t>(byte));
    return;
  }
  const EmitWord emit = [&](std::string_view word) { encode_word(word, ids); };
  pipeline_->added_to_raw.encode(text, ids, [&](std::string_view raw) {
    pipeline_->added_to_normalized.encode(pipeline_->normalize(std::string(raw)), ids,
                                          [&](std::string_view rest) { pipeline_->pre_tokenize(rest, emit); });
  });
}

void Tokenizer::encode_word(std::string_view word, std::vector<int32_t>& ids) {
  if (const auto cached = words_.find(word); cached != words_.end()) {
    for (const int32_t id : cached->second) ids.push_back(id);
    return;
  }
  const auto first = std::ssize(ids);
  pipeline_->model.encode(word, ids);
  if (word.size() > kLongestCachedWordBytes) return;
  // Starting afresh bounds the memory, and the common words are soon back.
  if (words_.size() == kMostCachedWords) words_.clear();
  words_.try_emplace(std::string(word), ids.begin() + first, ids.end());
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string text;
  if (pipeline_ == nullptr) {
    for (const int32_t id : ids) {
      if (id >= 0 && id < kBytesEndToken) text += static_cast<char>(id);
    }
    return repair_utf8(text);
  }
  std::vector<std::string> tokens;
  for (const int32_t id : ids) {
    if (id >= 0 && id < vocab_size_ && !pipeline_->tokens[id].empty()) tokens.push_back(pipeline_->tokens[id]);
  }
  pipeline_->decode(tokens);
  for (const std::string& token : tokens) text += token;
  return text;
}

// No rule holds for every pipeline, so a place is put to the test: the text around it must give the same ids
// whole and cut.
std::optional<size_t> Tokenizer::find_seam(std::string_view text) {
  if (text.size() <= 2 * kSeamContextBytes) return std::nullopt;
  const auto character_start = [&](size_t offset) {
    while (offset > 0 && continues_character(text[offset])) --offset;
    return offset;
  };
  const auto is_seam = [&](size_t cut) {
    const size_t begin = character_start(cut - kSeamContextBytes);
    const size_t end = character_start(cut + kSeamContextBytes);
    std::vector<int32_t> whole;
    std::vector<int32_t> halves;
    encode(text.substr(begin, end - begin), whole);
    encode(text.substr(begin, cut - begin), halves);
    encode(text.substr(cut, end - cut), halves);
    return whole == halves;
  };
  for (const SeamKind is_of_kind : kSeamKinds) {
    int tries = 0;
    for (size_t cut = text.size() - kSeamContextBytes - 1; cut >= kSeamContextBytes && tries < kSeamTries; --cut) {
      if (!is_of_kind(text[cut - 1], text[cut])) continue;
      if (is_seam(cut)) return cut;
      ++tries;
    }
  }
  return std::nullopt;
}

}  // namespace redco
