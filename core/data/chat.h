// Writes a chat out through the model's template, and finds the assistant's turns in the result.
#pragma once

#include "core/data/dataset_types.h"
#include "core/data/jinja/template.h"
#include "core/data/messages.h"

namespace redco {

struct RenderedChat {
  std::string text;
  std::vector<size_t> trained_marks;  // where each trained turn begins and ends, in order
};

class ChatFormat {
 public:
  // The tokenizer outlives it.
  ChatFormat(std::string text, const ChatTemplateSource& source, const Tokenizer& tokenizer);

  // None if the template ends a turn with plain text.
  std::optional<int32_t> end_of_turn_token() const { return end_of_turn_token_; }

  // `tools` is null or a list.
  RenderedChat render(std::span<const ChatMessage> messages, const Datum& tools, Findings& findings) const;
  // Up to where the assistant's next turn begins.
  std::string render_prompt(std::span<const ChatMessage> messages, const Datum& tools, Findings& findings) const;

 private:
  struct Chat;
  struct Span {
    size_t begin;
    size_t end;
  };

  jinja::Rendering render_start(const Chat& chat, size_t messages, bool prompts_answer) const;
  void probe();
  std::optional<Span> find_by_prefixes(const Chat& chat, size_t turn, std::string_view whole) const;
  std::optional<Span> find_by_rounds(const Chat& chat, size_t turn, const jinja::Rendering& whole) const;
  size_t trained_bytes(std::string_view turn) const;
  void note_omissions(std::span<const ChatMessage> messages, bool has_tools, std::string_view whole,
                      Findings& findings) const;

  std::string text_;
  std::string origin_;
  jinja::Template template_;
  const Tokenizer* tokenizer_;
  jinja::Variables variables_;
  std::string answer_header_;  // what add_generation_prompt adds
  std::optional<int32_t> end_of_turn_token_;
};

}  // namespace redco
