// What other tasks borrow from causal_lm, beside its declaration.
#pragma once

#include "core/data/examples/encoder.h"

namespace redco {

// With no chat template, whatever the model has. The two are tokenized as one text, and a token that has some of each
// is trained.
Example encode_joined(const std::string& prompt, const std::string& completion, const FilePlace& place,
                      ExampleEncoder& encoder);

}  // namespace redco
