// Normalizers: what a tokenizer rewrites before it cuts.
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>

#include "core/base/error.h"
#include "core/data/tokenizer/stages.h"

namespace redco {
namespace {

std::string compose(std::string_view text) {
  // Without STABLE, the library also composes the characters that NFC excludes.
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  utf8proc_uint8_t* composed = nullptr;
  const utf8proc_ssize_t bytes =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &composed, options);
  const std::unique_ptr<void, void (*)(void*)> owner(composed, std::free);
  if (bytes < 0) fail_run("cannot normalize text: {}", utf8proc_errmsg(bytes));
  return {composed, composed + bytes};
}

std::string to_nfc(std::string text) {
  // Nothing below U+0300, whose first byte is 0xcc, changes or combines.
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0xcc; })) return text;
  // utf8proc loses this Hangul vowel after a syllable. It combines with nothing, so the text can be cut before it.
  constexpr std::string_view kLostVowel = "\u11a7";
  std::string normalized;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view piece = rest.substr(0, rest.find(kLostVowel, 1));
    normalized += compose(piece);
    rest.remove_prefix(piece.size());
  }
  return normalized;
}

Normalizer load_sequence(const Component& component) {
  std::vector<Normalizer> steps;
  for (const Component& step : component["normalizers"].items()) steps.push_back(load_normalizer(step));
  return [steps](std::string text) {
    for (const Normalizer& step : steps) text = step(std::move(text));
    return text;
  };
}

}  // namespace

Normalizer load_normalizer(const Component& component) {
  if (component.is_null()) return [](std::string text) { return text; };
  const std::string& type = component.type();
  if (type == "NFC") return to_nfc;
  if (type == "Sequence") return load_sequence(component);
  component.fail_unsupported(type);
}

}  // namespace redco
