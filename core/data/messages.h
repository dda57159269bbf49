// The messages of a chat, from the many ways that files spell them to the one that templates expect.
#pragma once

#include "core/data/findings.h"
#include "core/data/records.h"

namespace redco {

struct ChatMessage {
  std::string role;
  Datum datum;              // `role`, `content`, and whatever else the file gives
  bool is_trained = false;  // an assistant's, unless its `weight` is 0
};

ChatMessage make_message(const std::string& role, std::string content);

std::vector<ChatMessage> read_messages(const Datum::Member& column, const FilePlace& place, Findings& findings);

}  // namespace redco
