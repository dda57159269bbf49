#include "core/spec/advice.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/spec/foreign_keys.h"
#include "core/spec/keys.h"

namespace redco {
namespace {

struct Synonym {
  std::string_view theirs;
  std::string_view ours;
};

constexpr auto kSynonyms = std::to_array<Synonym>({
    {"adamw_torch", "adamw"},
    {"adamw_torch_fused", "adamw"},
    {"adamw_bnb_8bit", "adamw_8bit"},
    {"paged_adamw_8bit", "adamw_8bit"},
    {"float32", "fp32"},
    {"float16", "fp16"},
    {"bfloat16", "bf16"},
    {"gpu", "cuda"},
});

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

// Every key and section.
std::vector<std::string> known_names() {
  std::vector<std::string> names;
  for (const SpecKey& key : spec_keys()) {
    names.emplace_back(key.name.substr(0, key.name.find('.')));
    names.emplace_back(key.name);
  }
  return names;
}

std::vector<std::string> keys_in(std::string_view section) {
  std::vector<std::string> words;
  for (const SpecKey& key : spec_keys()) {
    if (key.name.starts_with(fmt::format("{}.", section))) words.emplace_back(last_part(key.name));
  }
  return words;
}

// A misspelling of a key in the same section, or else a key that belongs in another.
std::optional<std::string> likely_key(std::string_view name) {
  const std::string_view word = last_part(name);
  const std::string_view section = name.substr(0, name.size() - word.size());
  for (const bool anywhere : {false, true}) {
    std::vector<std::string> names;
    std::vector<std::string> words;
    for (const std::string& known : known_names()) {
      if (!anywhere && known != fmt::format("{}{}", section, last_part(known))) continue;
      names.push_back(known);
      words.emplace_back(last_part(known));
    }
    // A short word is near many others by chance.
    const auto near = nearest_word(word, words);
    if (near && (!anywhere || word.size() > 4 || near == word))
      return names[std::ranges::find(words, *near) - words.begin()];
  }
  return std::nullopt;
}

}  // namespace

void refuse_key(std::string_view name, std::string_view where) {
  const ForeignKey* advice = find_foreign_key(name.substr(0, name.find('.')));
  // In a section, another trainer's word counts only if no key of ours is near it.
  const std::optional<std::string> likely = likely_key(name);
  if (advice == nullptr && !likely) advice = find_foreign_key(last_part(name));

  if (advice != nullptr && advice->ours.empty()) {
    fail_input("{}: '{}' is another trainer's key; remove it: {}", where, name, advice->detail);
  }
  if (advice != nullptr) {
    fail_input("{}: '{}' is another trainer's key; write {}{}", where, name,
               advice->ours.ends_with(".path") ? advice->ours.substr(0, advice->ours.find('.')) : advice->ours,
               advice->detail);
  }
  if (likely) fail_input("{}: unknown key '{}'; did you mean '{}'?", where, name, *likely);
  const std::string_view section = name.substr(0, name.find('.'));
  if (is_section(section))
    fail_input("{}: unknown key '{}'; {} has {}", where, name, section, join(keys_in(section), ", "));
  fail_input("{}: unknown key '{}'; docs/spec.md lists the keys", where, name);
}

std::string_view usual_word(std::string_view word) {
  const auto* found = std::ranges::find(kSynonyms, word, &Synonym::theirs);
  return found == kSynonyms.end() ? word : found->ours;
}

}  // namespace redco
