// Decides where a step's examples go in a batch.
//
// A row of a packed batch is one run of tokens: whole examples end to end, and then padding. A device works on one such
// row at a time, so packing is what balances ranks and micro-batches.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "core/tasks/batch.h"

namespace redco {

// Of one row of the data.
struct RowSize {
  int32_t tokens = 0;
  int32_t target_tokens = 0;
  int32_t examples = 1;
  int32_t head_tokens = 0;  // those that the head must see
  double squares = 0;       // of its examples' lengths, which is what attention costs
};

// Where a row of the data goes in a batch.
struct RowPlace {
  int64_t row = 0;
  std::array<int64_t, 2> offsets{};  // in tokens, and in target tokens
  int32_t examples_before = 0;
};

struct Packing {
  std::vector<RowPlace> places;
  BatchShape needed;  // the least that holds it; its `usual_example` is that of the row with the most attention
};

bool has_room(BatchShape shape, BatchShape needed);

Packing one_in_each_row(std::span<const RowSize> sizes);

// Into so many rows of about the same length.
Packing pack_evenly(std::span<const RowSize> sizes, int64_t rows);

// Nothing if they do not fit, which they do if the shape has room for what `pack_evenly` needs.
std::optional<Packing> pack_into(std::span<const RowSize> sizes, BatchShape shape);

}  // namespace redco
