// The files with which sentence-transformers says how a model's tokens become one vector for a text.
#pragma once

#include <array>
#include <map>
#include <string>

#include "core/base/file.h"

namespace redco {

constexpr std::string_view kSentenceModulesName = "modules.json";
constexpr std::string_view kPoolingConfigName = "1_Pooling/config.json";
constexpr std::array<std::string_view, 4> kSentenceFileNames{
    kSentenceModulesName, kPoolingConfigName, "sentence_bert_config.json", "config_sentence_transformers.json"};

// `folder` has modules.json, or is empty for a model that has none. These are "mean", "cls" or "lasttoken".
std::string read_pooling_mode(const Path& folder, bool is_decoder);

// Texts by relative path: the folder's own, or new ones for vectors of this width.
std::map<std::string, std::string> sentence_files(const Path& folder, bool is_decoder, int64_t width);

}  // namespace redco
