// An architecture with its config read: the functions that add it to a graph, and what a task must know of it.
#pragma once

#include <functional>

#include "core/models/layers.h"

namespace redco {

struct Model {
  std::string architecture;  // transformers' class
  int64_t vocab_size = 0;
  int64_t max_positions = 0;

  // Files saved from the model without its head lack this at the start of their names.
  std::string base_prefix;
  // Other names under which files may keep a tied tensor, by ours.
  std::map<std::string, std::string> tied_names;

  std::function<Value(const Scope& root, const Tokens& tokens)> body;  // to [batch, seq, hidden]
  std::function<Value(const Scope& root, Value hidden)> logits;        // to [batch, seq, vocab]
};

// By the config's `model_type`.
Model read_model(const Config& config);

// One in each architecture's file.
Model read_gpt2(const Config& config);
Model read_llama(const Config& config);

}  // namespace redco
