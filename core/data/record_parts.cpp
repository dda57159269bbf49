#include "core/data/record_parts.h"

#include <algorithm>
#include <array>

#include "core/data/files.h"
#include "core/data/image.h"
#include "core/data/unicode.h"

namespace redco {
namespace {

// In a spreadsheet a list is JSON in a cell. Other text that opens with a bracket is just text.
bool holds_messages(const Datum::Member& column) {
  const auto* text = column.datum.as<std::string>();
  if (text == nullptr) return column.datum.as<Datum::List>() != nullptr;
  return text->starts_with(R"([{"role")") || text->starts_with("[{'role'");
}

std::string optional_text(const MatchedRecord& record, std::string_view name) {
  const Datum::Member* column = record.find(name);
  return column == nullptr ? "" : text_in(*column, record.place);
}

}  // namespace

std::string request_in(const MatchedRecord& record) {
  const std::string instruction = text_in(record.at("instruction"), record.place);
  const std::string input = optional_text(record, "input");
  return strip_white_space(input).empty() ? instruction : instruction + "\n\n" + input;
}

std::string plain_request_in(const MatchedRecord& record) {
  const std::string system = optional_text(record, "system");
  return system.empty() ? request_in(record) : system + "\n\n" + request_in(record);
}

bool is_chat(const MatchedRecord& record) {
  const Datum::Member* completion = record.find("completion");
  return holds_messages(record.at("prompt")) || (completion != nullptr && holds_messages(*completion));
}

std::vector<ChatMessage> messages_in(const Datum::Member& column, const char* role, const FilePlace& place,
                                     Findings& findings) {
  if (holds_messages(column)) return read_messages(column, place, findings);
  return {make_message(role, text_in(column, place))};
}

void add_system_message(const MatchedRecord& record, std::vector<ChatMessage>& messages) {
  if (const std::string system = optional_text(record, "system"); !system.empty() && messages[0].role != "system") {
    messages.insert(messages.begin(), make_message("system", system));
  }
}

Datum tools_in(const MatchedRecord& record) {
  const Datum::Member* column = record.find("tools");
  Datum::List tools = column == nullptr ? Datum::List{} : list_in(*column, record.place, "a list of tools");
  return tools.empty() ? Datum{} : Datum{std::move(tools)};
}

std::string image_in(const MatchedRecord& record) {
  const Path& file = *record.place.path;
  if (is_named_like_image(file)) {
    check_image(file);
    return std::filesystem::absolute(file).string();
  }
  const Path image = std::filesystem::absolute(file).parent_path() / text_in(record.at("image"), record.place);
  try {
    check_image(image);
  } catch (const Error& error) {
    fail_at(record.place, error.what());
  }
  return image.string();
}

bool is_empty_query(const MatchedRecord& record) {
  const auto is_blank_text = [&](std::string_view name) {
    const Datum::Member* column = record.find(name);
    const auto* text = column == nullptr ? nullptr : column->datum.as<std::string>();
    return column == nullptr || (text != nullptr && strip_white_space(*text).empty());
  };
  return std::ranges::all_of(
      std::array{"input_ids", "messages", "prompt", "instruction", "input", "text", "text_pair", "image"},
      is_blank_text);
}

}  // namespace redco
