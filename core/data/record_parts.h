// What a record's columns say, before any of it is tokenized. Examples and queries read them alike.
#pragma once

#include "core/data/columns.h"
#include "core/data/messages.h"

namespace redco {

// Alpaca's instruction, a blank line, and its input.
std::string request_in(const MatchedRecord& record);
// With the system text before it, for a model that reads no chats.
std::string plain_request_in(const MatchedRecord& record);

// Whether the prompt or the completion is a list of messages.
bool is_chat(const MatchedRecord& record);
// Text becomes one message of `role`.
std::vector<ChatMessage> messages_in(const Datum::Member& column, const char* role, const FilePlace& place,
                                     Findings& findings);
// That of the `system` column, unless the messages, which are not empty, open with their own.
void add_system_message(const MatchedRecord& record, std::vector<ChatMessage>& messages);
// Null or a list.
Datum tools_in(const MatchedRecord& record);

// The absolute path of a file that opens as an image does. A table's paths start at its own folder.
std::string image_in(const MatchedRecord& record);

// Whether all that a prediction would start from is blank.
bool is_empty_query(const MatchedRecord& record);

}  // namespace redco
