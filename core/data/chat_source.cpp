#include "core/data/chat_source.h"

#include "core/base/encoding.h"
#include "core/data/json.h"
#include "core/data/tokenizer/component.h"

namespace redco {
namespace {

ChatTemplateSource read_template_file(const Path& path) {
  if (path.extension() != ".json") return {.text = read_text_file(path), .origin = path.string()};
  const Datum document = parse_json(read_text_file(path), path);
  const Component entry = Component(document, path.string())["chat_template"];
  ChatTemplateSource source{.origin = path.string() + ": chat_template"};
  if (entry.datum().as<Datum::List>() == nullptr) {
    if (!entry.is_null()) source.text = entry.text();
    return source;
  }
  for (const Component& named : entry.items()) {
    if (named["name"].text() == "default") source.text = named["template"].text();
    if (named["name"].text() == "tool_use") source.tools_text = named["template"].text();
  }
  return source;
}

}  // namespace

ChatTemplateSource read_chat_template(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return read_template_file(path);
  for (const char* name : {"chat_template.jinja", "tokenizer_config.json", "chat_template.json"}) {
    if (!std::filesystem::is_regular_file(path / name, ignored)) continue;
    if (ChatTemplateSource source = read_template_file(path / name); !source.text.empty()) return source;
  }
  return {};
}

}  // namespace redco
