#include "core/spec/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <sstream>
#include <utility>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace redco {
namespace {

using Kind = YamlNode::Kind;

constexpr std::string_view kBinaryTag = "tag:yaml.org,2002:binary";

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, text) != words.end();
}

// Turns yaml-cpp's nodes into ours.
class TreeReader {
 public:
  TreeReader(std::string source, bool has_lines) : source_(std::move(source)), has_lines_(has_lines) {}

  YamlNode read(const YAML::Node& node, const std::string& where, int depth = 0) {
    // An alias may contain itself, or multiply without bound.
    if (depth > 64 || ++nodes_ > 1'000'000) fail_input("{}: this is nested too deeply, or is too large", where);
    YamlNode result{.where = where};
    if (!is_one_of(node.Tag(), {"", "?", "!"}) && !node.Tag().starts_with("tag:yaml.org,2002:")) {
      fail_input("{}: the YAML tag '{}' has no meaning here; if it is text, put it in quotes", where, node.Tag());
    }
    if (node.IsScalar()) {
      result.kind = Kind::scalar;
      result.text = node.Scalar();
      result.quoted = is_one_of(node.Tag(), {"!", "tag:yaml.org,2002:str", kBinaryTag});
      if (node.Tag() == kBinaryTag) {
        const std::vector<unsigned char> bytes = YAML::DecodeBase64(result.text);
        result.text.assign(bytes.begin(), bytes.end());
      }
    } else if (node.IsSequence()) {
      result.kind = Kind::list;
      for (const YAML::Node& item : node) result.children.push_back(read(item, place_of(item), depth + 1));
    } else if (node.IsMap()) {
      result.kind = Kind::map;
      std::map<std::string, std::string> places;
      for (const auto& member : node)
        result.children.push_back(read_member(member.first, member.second, places, depth + 1));
    }
    return result;
  }

 private:
  std::string place_of(const YAML::Node& node) const {
    return has_lines_ ? fmt::format("{}:{}", source_, node.Mark().line + 1) : source_;
  }

  // `places` has those of the map's earlier keys.
  YamlNode read_member(const YAML::Node& key, const YAML::Node& value, std::map<std::string, std::string>& places,
                       int depth) {
    const std::string where = place_of(key);
    if (!key.IsScalar()) fail_input("{}: a key must be a word", where);
    const std::string& name = key.Scalar();
    if (name == "<<") fail_input("{}: merging with '<<' is not supported; write the keys out", where);
    if (value.IsNull() && name.find_first_of(":=") != std::string::npos) {
      fail_input("{}: '{}' has no value; write 'key: value', with a space after the colon", where, name);
    }
    if (const auto [first, is_new] = places.emplace(name, where); !is_new) {
      fail_input("{}: repeated key '{}' (first at {}); keep one", where, name, first->second);
    }
    YamlNode member = read(value, where, depth);
    member.key = name;
    return member;
  }

  std::string source_;
  bool has_lines_;
  int nodes_ = 0;
};

// yaml-cpp misreads these slips, or reports them lines later and in its own terms.
void check_line(std::string_view line, const std::string& where) {
  const size_t indent = line.find_first_not_of(" \t");
  if (indent == std::string_view::npos || line[indent] == '#') return;
  if (line.find('\t') < indent) fail_input("{}: YAML is indented with spaces, and this line has a tab", where);

  if (line.starts_with("```")) fail_input("{}: this is a Markdown fence; remove the line", where);
  if (line.substr(indent).starts_with("\u00a0") || line.find(":\u00a0") < line.find('#')) {
    fail_input("{}: this line has a non-breaking space, as text from a web page may; type plain spaces", where);
  }

  const std::string_view content = line.substr(indent, line.find(" #", indent) - indent);
  const size_t colon = content.find_first_of(":=");
  const bool is_key = colon != std::string_view::npos && std::isalpha(static_cast<unsigned char>(content[0])) != 0;
  if (is_key && (content[colon] == '=' ||
                 (colon + 1 < content.size() && content[colon + 1] != ' ' && content[colon + 1] != '\t'))) {
    fail_input("{}: write 'key: value', with a space after the colon, in place of '{}'", where, content);
  }
  if (!is_key && !content.starts_with("- ")) return;
  const size_t start = line.find_first_not_of(" \t", indent + (is_key ? colon : 0) + 1);
  if (start == std::string_view::npos) return;
  const std::string_view value = line.substr(start);
  if ((value[0] == '"' || value[0] == '\'') && value.find(value[0], 1) == std::string_view::npos) {
    fail_input("{}: the quote is not closed on this line", where);
  }
  if (value.starts_with("“") || value.starts_with("‘")) {
    fail_input("{}: these are typographic quotes; write \" or none", where);
  }
}

void check_lines(std::string_view text, const Path& path) {
  int64_t open_brackets = 0;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (open_brackets <= 0) check_line(line, fmt::format("{}:{}", path.string(), number));
    for (const char letter : line.substr(0, line.find('#'))) {
      if (letter == '[' || letter == '{') ++open_brackets;
      if (letter == ']' || letter == '}') --open_brackets;
    }
  }
}

// At a stray comma yaml-cpp stops moving, and finds empty documents without end. This throws there.
class ProgressCheck : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (std::exchange(position_, mark.pos) == mark.pos) throw YAML::ParserException(mark, "a stray character");
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t, const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  int position_ = -1;
};

// The documents that are not empty. YAML::Load would ignore all but the first.
std::vector<YAML::Node> load_documents(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  for (ProgressCheck check; parser.HandleNextDocument(check);) {
  }
  std::vector<YAML::Node> documents;
  for (const YAML::Node& document : YAML::LoadAll(text)) {
    if (!document.IsNull()) documents.push_back(document);
  }
  return documents;
}

std::string explain(const YAML::Exception& error) {
  if (error.msg == YAML::ErrorMsg::UNKNOWN_ANCHOR) return "a value that begins with * must be in quotes";
  if (error.msg == YAML::ErrorMsg::MAP_VALUE) {
    return "a key cannot stand here; check the indentation, and quote a value that contains ': '";
  }
  if (error.msg == YAML::ErrorMsg::END_OF_MAP) return "this line is not indented like those before it";
  if (error.msg == YAML::ErrorMsg::END_OF_MAP_FLOW) return "a '{' is not closed, or a comma is missing";
  if (error.msg == YAML::ErrorMsg::END_OF_SEQ_FLOW) return "a '[' is not closed, or a comma is missing";
  return error.msg;
}

// from_chars takes neither a plus sign nor YAML's underscores.
template <typename T>
std::optional<T> parse_whole_text(std::string_view text) {
  if (text.starts_with('_') || text.starts_with("+-")) return std::nullopt;
  std::string digits(text.substr(text.starts_with('+') ? 1 : 0));
  std::erase(digits, '_');
  T value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return value;
}

// The result is valid YAML too.
std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') result += '\\';
    if (std::iscntrl(static_cast<unsigned char>(letter)) != 0) {
      result += fmt::format("\\u{:04x}", static_cast<int>(letter));
    } else {
      result += letter;
    }
  }
  return result + '"';
}

std::string scalar_to_json(const YamlNode& node) {
  if (node.quoted) return json_string(node.text);
  if (is_one_of(node.text, {"true", "True", "TRUE"})) return "true";
  if (is_one_of(node.text, {"false", "False", "FALSE"})) return "false";
  if (const auto integer = parse_whole_text<int64_t>(node.text)) return std::to_string(*integer);
  if (const auto number = parse_number(node.text)) {
    const std::string text = fmt::format("{}", *number);
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
  }
  return json_string(node.text);
}

}  // namespace

YamlNode read_yaml_file(const Path& path) {
  const std::string text = read_text_file(path);
  check_lines(text, path);
  try {
    YamlNode root{.where = path.string()};
    for (const YAML::Node& document : load_documents(text)) {
      const std::string where = fmt::format("{}:{}", path.string(), document.Mark().line + 1);
      if (root.kind != Kind::null)
        fail_input("{}: a second YAML document begins here; check the indentation, and any '---'", where);
      root = TreeReader(path.string(), true).read(document, where);
    }
    return root;
  } catch (const YAML::Exception& error) {
    fail_input("{}:{}: not valid YAML: {}", path.string(), error.mark.line + 1, explain(error));
  }
}

YamlNode parse_yaml_value(std::string_view key, std::string_view value) {
  const std::string where(kCommandLine);
  if (is_one_of(value, {"~", "null", "Null", "NULL"})) return {.where = where};
  if (value.find_first_of("[{\"'") != 0 && value.find(": ") == std::string_view::npos) {
    return {.kind = Kind::scalar, .where = where, .text = std::string(value)};
  }
  try {
    const std::vector<YAML::Node> documents = load_documents(std::string(value));
    if (documents.size() != 1) fail_input("{}: '{}' must have one value; a list is written [a, b]", where, key);
    return TreeReader(where, false).read(documents.front(), where);
  } catch (const YAML::Exception& error) {
    fail_input("{}: the value of '{}' is not valid YAML: {}", where, key, explain(error));
  }
}

std::optional<double> parse_number(std::string_view text) {
  const std::optional<double> number = parse_whole_text<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  if (const auto integer = parse_whole_text<int64_t>(text)) return integer;
  const std::optional<double> number = parse_number(text);
  if (!number || *number != std::floor(*number) || std::fabs(*number) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*number);
}

std::string to_json(const YamlNode& node) {
  if (node.kind == Kind::null) return "null";
  if (node.kind == Kind::scalar) return scalar_to_json(node);
  std::vector<std::string> items;
  for (const YamlNode& child : node.children) {
    items.push_back((node.kind == Kind::map ? json_string(child.key) + ":" : "") + to_json(child));
  }
  return node.kind == Kind::map ? "{" + join(items, ",") + "}" : "[" + join(items, ",") + "]";
}

std::string yaml_member(std::string_view key, std::string_view value, std::string_view indent) {
  std::string text = fmt::format("{}:{}", key, value.starts_with('\n') ? "" : " ");
  for (const char letter : value) {
    text += letter;
    if (letter == '\n') text += fmt::format("{}  ", indent);
  }
  return text;
}

std::string yaml_string(std::string_view text) {
  // A file's name may be any bytes, and a YAML file must be Unicode.
  if (repair_utf8(text) != text) {
    return "!!binary " + YAML::EncodeBase64(reinterpret_cast<const unsigned char*>(text.data()), text.size());
  }
  const std::string lower = to_lower(text);
  const bool plain = lower.find_first_of("abcdefghijklmnopqrstuvwxyz/") == 0 &&
                     lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789/_-.") == std::string::npos &&
                     !is_one_of(lower, {"null", "true", "false", "yes", "no", "on", "off"});
  return plain ? std::string(text) : json_string(text);
}

}  // namespace redco
