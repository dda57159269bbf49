// Decoders: how tokens become text again.
#include "core/base/encoding.h"
#include "core/data/tokenizer/byte_level.h"
#include "core/data/tokenizer/stages.h"

namespace redco {
namespace {

void separate_with_spaces(std::vector<std::string>& tokens) {
  for (size_t i = 1; i < tokens.size(); ++i) tokens[i - 1] += ' ';
}

// A character may span several tokens, and an added token is not spelt in the alphabet.
void decode_byte_level(std::vector<std::string>& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += unspell_bytes(token).value_or(token);
  tokens = {repair_utf8(bytes)};
}

Decoder load_sequence(const Component& component) {
  std::vector<Decoder> steps;
  for (const Component& step : component["decoders"].items()) steps.push_back(load_decoder(step));
  return [steps](std::vector<std::string>& tokens) {
    for (const Decoder& step : steps) step(tokens);
  };
}

}  // namespace

Decoder load_decoder(const Component& component) {
  if (component.is_null()) return separate_with_spaces;
  const std::string& type = component.type();
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "Sequence") return load_sequence(component);
  component.fail_unsupported(type);
}

}  // namespace redco
