// The two kinds of row that grpo has: those of its data, which are prompts, and those that a step trains on.
#pragma once

#include "core/data/preparation/rows.h"

namespace redco {

// The record that a prompt came from, as JSON on one line.
std::string_view record_of(const Row& prompt);

// Likewise, for a reward model: just the columns that made the prompt, under our own names.
std::string_view request_of(const Row& prompt);

// A row to train on. With `beta`, the reference's log-probability of each next token is added as a further field.
OwnedRow answered_row(std::span<const int32_t> prompt, std::span<const int32_t> answer, double advantage);

}  // namespace redco
