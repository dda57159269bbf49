// For the tasks whose texts get a frame: a tokenizer like BERT's, with the words a to d.
#pragma once

#include "tests/data/fixture.h"

namespace redco {

constexpr int32_t kCls = 10;
constexpr int32_t kSep = 11;
constexpr int32_t kMask = 12;
constexpr int32_t kEndOfBytes = 256;
constexpr std::string_view kOpeningOfPng = "\x89PNG\r\n\x1a\n";

class FramedTest : public DataTest {
 protected:
  void use_encoder() {
    options.model_kind = ModelKind::encoder;
    options.tokenizer = {.folder = scratch.path() / "model"};
    scratch.write("model/tokenizer.json", R"({
        "added_tokens": [{"id": 10, "content": "[CLS]", "special": true}, {"id": 11, "content": "[SEP]"},
                         {"id": 12, "content": "[MASK]", "special": true}],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 10], "sep": ["[SEP]", 11]},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "b": 2, "c": 3, "d": 4}, "unk_token": "?"}})");
  }
};

}  // namespace redco
