#include "core/store/sentence_files.h"

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"

namespace redco {
namespace {

// Earlier versions of sentence-transformers have a flag for each mode, and all versions read those.
constexpr auto kPoolingFlags = std::to_array<std::pair<const char*, const char*>>(
    {{"mean", "pooling_mode_mean_tokens"}, {"cls", "pooling_mode_cls_token"}, {"lasttoken", "pooling_mode_lasttoken"}});

void check_sentence_modules(const Path& file) {
  const nlohmann::json modules = try_parse_sorted_json(read_text_file(file));
  if (!modules.is_array()) fail_input("{}: this is not a JSON list. Mend it, or copy it again.", file.string());
  for (const nlohmann::json& module : modules) {
    const std::string type = module.is_object() && module.contains("type") && module["type"].is_string()
                                 ? module["type"].get<std::string>()
                                 : "";
    if (type.ends_with(".Transformer") || type.ends_with(".Pooling") || type.ends_with(".Normalize")) continue;
    fail_input("{}: redco has no module '{}', only Transformer, Pooling and Normalize. Choose a model without it.",
               file.string(), type);
  }
}

}  // namespace

std::string read_pooling_mode(const Path& folder, bool is_decoder) {
  if (folder.empty()) return is_decoder ? "lasttoken" : "mean";
  check_sentence_modules(folder / kSentenceModulesName);
  const Path file = folder / kPoolingConfigName;
  const nlohmann::json config = try_parse_sorted_json(read_text_file(file));
  std::vector<std::string> modes;
  for (const auto& member : config.items()) {
    if (member.key() == "pooling_mode")
      modes.push_back(member.value().is_string() ? member.value().get<std::string>() : dump_json(member.value()));
    if (member.key().starts_with("pooling_mode_") && member.value() == true) modes.push_back(member.key());
  }
  for (const auto& [mode, flag] : kPoolingFlags) {
    if (modes.size() == 1 && (modes[0] == mode || modes[0] == flag)) return mode;
  }
  fail_input("{}: redco pools by one of mean, cls and lasttoken, and this has: {}. Choose another model.",
             file.string(), join(modes, ", "));
}

std::map<std::string, std::string> sentence_files(const Path& folder, bool is_decoder, int64_t width) {
  std::map<std::string, std::string> files;
  for (const std::string_view name : kSentenceFileNames) {
    if (!folder.empty() && is_file(folder / name)) files.emplace(name, read_file(folder / name));
  }
  if (!folder.empty()) return files;
  nlohmann::json modules;
  for (const auto& [type, path] :
       {std::pair{"Transformer", ""}, {"Pooling", "1_Pooling"}, {"Normalize", "2_Normalize"}}) {
    const size_t index = modules.size();
    modules.push_back({{"idx", index},
                       {"name", std::to_string(index)},
                       {"path", path},
                       {"type", std::string("sentence_transformers.models.") + type}});
  }
  nlohmann::json pooling{{"word_embedding_dimension", width}};
  for (const auto& [mode, flag] : kPoolingFlags) pooling[flag] = mode == read_pooling_mode(folder, is_decoder);
  files.emplace(kSentenceModulesName, dump_json(modules, 2) + "\n");
  files.emplace(kPoolingConfigName, dump_json(pooling, 2) + "\n");
  return files;
}

}  // namespace redco
