// The stages of a tokenizer.json pipeline, each loaded into a plain function that any thread may call.
//
// A new kind of component is one more case in its stage's loader. A null component loads as the stage's identity.
#pragma once

#include <functional>

#include "core/data/tokenizer.h"
#include "core/data/tokenizer/component.h"

namespace redco {

using Normalizer = std::function<std::string(std::string text)>;
Normalizer load_normalizer(const Component& component);

// Cuts text into words, which no token spans. A word is valid only during the call that receives it.
using EmitWord = std::function<void(std::string_view word)>;
using PreTokenizer = std::function<void(std::string_view text, const EmitWord& emit)>;
PreTokenizer load_pre_tokenizer(const Component& component);

struct TokenModel {
  std::shared_ptr<const StringMap<int32_t>> vocabulary;
  std::function<void(std::string_view word, std::vector<int32_t>& ids)> encode;  // appends
};
TokenModel load_bpe(const Component& component);

SpecialFrame load_post_processor(const Component& component);

// Rewrites tokens, so that they give the text when joined.
using Decoder = std::function<void(std::vector<std::string>& tokens)>;
Decoder load_decoder(const Component& component);

}  // namespace redco
