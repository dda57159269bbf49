#include "core/tasks/collate.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/workers.h"
#include "core/models/mixture.h"
#include "core/tasks/inputs.h"
#include "core/tasks/token_keys.h"

namespace redco {
namespace {

// How many tokens, target tokens or examples a row has, and how many a row of a batch holds.
int64_t count_in(const Row& row, Per per) {
  return per == Per::token          ? std::ssize(row.input_ids)
         : per == Per::target_token ? std::ssize(row.labels)
                                    : row.examples();
}

int64_t count_in(BatchShape shape, Per per) {
  return per == Per::token ? shape.length : per == Per::target_token ? shape.target_length : shape.examples_in_row();
}

int64_t offset_of(const RowPlace& place, Per per) {
  return per == Per::example ? place.examples_before : place.offsets[per == Per::token ? 0 : 1];
}

int32_t shift_of(const RowPlace& place, FieldType type) {
  if (type == FieldType::token_index) return static_cast<int32_t>(place.offsets[0]);
  return type == FieldType::example_number ? place.examples_before : 0;
}

std::vector<RowPlace> places_in_order(size_t rows) {
  std::vector<RowPlace> places(rows);
  for (size_t index = 0; index < rows; ++index) places[index].row = static_cast<int64_t>(index);
  return places;
}

// Rows with their places in a batch of some shape.
struct PlacedRows {
  std::span<const Row> rows;
  std::span<const RowPlace> places;
  const Collation& collation;
  BatchShape shape = collation.shape;

  // The values of the batch's rows in these ranges.
  HostTensor fill(const BatchInput& input, std::span<const Range> ranges) const {
    ensure(rows.empty() || std::ranges::max(places, {}, &RowPlace::row).row < shape.rows,
           "the rows do not fit a batch of {}", shape.rows);
    std::vector<int64_t> kept_as(shape.rows, -1);
    int64_t kept = 0;
    for (const Range& range : ranges) {
      for (int64_t row = range.begin; row < range.end(); ++row) kept_as.at(row) = kept++;
    }
    const Field& field = input.field;
    const int64_t room = count_in(shape, field.per);
    HostTensor tensor(kept * room * field.width, field.padding);
    const auto fill_row = [&](int index) {
      const RowPlace& place = places[index];
      if (kept_as[place.row] < 0) return;
      const int64_t offset = offset_of(place, field.per);
      const int64_t count = count_in(rows[index], field.per);
      ensure(offset + count <= room, "a row has {} of '{}', and the batch has room for {}", count, field.name,
             room - offset);
      ensure(shape.packed || rows[index].later_starts.empty(), "a packed row in a batch that is not");
      const std::span values =
          std::span(tensor).subspan((kept_as[place.row] * room + offset) * field.width, count * field.width);
      input.fill({rows[index], collation, collation.number_of(index), values});
      if (const int32_t shift = shift_of(place, field.type); shift != 0) {
        for (int32_t& value : values) value += shift;
      }
    };
    if (input.is_slow) {
      for_each_in_parallel(static_cast<int>(rows.size()), fill_row);
    } else {
      for (int index = 0; index < std::ssize(rows); ++index) fill_row(index);
    }
    return tensor;
  }

  HostTensor fill(const BatchInput& input) const { return fill(input, std::array{Range{0, shape.rows}}); }
};

const BatchInput& targets_among(std::span<const BatchInput> inputs) {
  const auto found =
      std::ranges::find_if(inputs, [](const BatchInput& input) { return input.field.name == kTargetsInput; });
  ensure(found != inputs.end(), "a task has no targets");
  return *found;
}

// Leaves each row's trained targets side by side, and returns their places.
HostTensor pick_trained(HostTensor& targets, BatchShape shape) {
  const int64_t length = std::ssize(targets) / shape.rows;
  HostTensor picks(shape.rows * shape.picks, -1);
  HostTensor picked_targets(picks.size(), kIgnoredLabel);
  for (int64_t row = 0; row < shape.rows; ++row) {
    for (int64_t place = 0, pick = row * shape.picks; place < length; ++place) {
      if (targets[row * length + place] == kIgnoredLabel) continue;
      picks[pick] = static_cast<int32_t>(place);
      picked_targets[pick++] = targets[row * length + place];
    }
  }
  targets = std::move(picked_targets);
  return picks;
}

// Of the tokens at these places. Padding has none, and keeps zeros.
HostTensor keys_at(const HostTensor& picks, const HostTensor& keys, BatchShape shape) {
  const int64_t row_size = std::ssize(keys) / shape.rows;
  HostTensor picked(picks.size() * kTokenKeyWords);
  for (int64_t at = 0; at < std::ssize(picks); ++at) {
    if (picks[at] >= 0)
      std::copy_n(&keys[at / shape.picks * row_size + picks[at] * kTokenKeyWords], kTokenKeyWords,
                  &picked[at * kTokenKeyWords]);
  }
  return picked;
}

HostTensor rows_in(std::span<const Range> ranges, const HostTensor& whole, int64_t rows) {
  const int64_t row_size = std::ssize(whole) / rows;
  HostTensor kept;
  for (const Range& range : ranges) {
    kept.insert(kept.end(), whole.begin() + range.begin * row_size, whole.begin() + range.end() * row_size);
  }
  return kept;
}

// Each weight depends on the count of all the targets, so these are made for the whole batch, and then cut to the part.
void add_targets(Batch& batch, const BatchInput& input, const PlacedRows& placed, const BatchPart* part) {
  const auto add = [&](const char* name, HostTensor whole) {
    if (part == nullptr) {
      batch.inputs[name] = std::move(whole);
    } else if (const auto ranges = part->find(name); ranges != part->end()) {
      batch.inputs[name] = rows_in(ranges->second, whole, placed.shape.rows);
    }
  };
  HostTensor targets = placed.fill(input);
  if (placed.shape.picks > 0) {
    HostTensor picks = pick_trained(targets, placed.shape);
    if (placed.collation.is_for_training && (part == nullptr || part->contains(kPickKeysInput)))
      add(kPickKeysInput, keys_at(picks, placed.fill(token_key_field(input.field.per)), placed.shape));
    add(kPicksInput, std::move(picks));
  }
  batch.trained_tokens = std::ssize(targets) - std::ranges::count(targets, kIgnoredLabel);
  HostTensor weights(targets.size());
  for (size_t at = 0; at < targets.size(); ++at) {
    if (targets[at] != kIgnoredLabel) weights[at] = word_of(1 / static_cast<float>(batch.trained_tokens));
  }
  add(kLossWeightsInput, std::move(weights));
  add(kTargetsInput, std::move(targets));
}

BatchInput example_weights_field(std::span<const Row> rows) {
  int64_t examples = 0;
  for (const Row& row : rows) examples += row.examples();
  const int32_t weight = word_of(1 / static_cast<float>(examples));
  return {{kExampleWeightsInput, FieldType::integer, Per::example},
          [weight](const InputSlot& slot) { std::ranges::fill(slot.values, weight); }};
}

}  // namespace

std::vector<RowSize> measure_rows(const Task& task, std::span<const Row> rows, const Collation& collation) {
  const std::vector<BatchInput> inputs = task.inputs(collation);
  const BatchInput& targets = targets_among(inputs);
  std::vector<RowSize> sizes;
  HostTensor labels;
  for (const Row& row : rows) {
    const auto tokens = static_cast<int32_t>(row.input_ids.size());
    RowSize size{tokens, task.data.has_targets() ? static_cast<int32_t>(row.labels.size()) : 0, row.examples(), tokens};
    if (task.data.has_wide_head()) {
      labels.assign(count_in(row, targets.field.per), kIgnoredLabel);
      targets.fill({row, collation, collation.number_of(std::ssize(sizes)), labels});
      size.head_tokens = static_cast<int32_t>(std::ssize(labels) - std::ranges::count(labels, kIgnoredLabel));
    }
    for (int32_t example = 0; example < row.examples(); ++example) {
      const auto [begin, end] = row.range_of(example);
      size.squares += static_cast<double>(end - begin) * (end - begin);
    }
    sizes.push_back(size);
  }
  return sizes;
}

Batch collate(const Task& task, std::span<const Row> rows, const Collation& collation, std::span<const RowPlace> places,
              const BatchPart* part) {
  const std::vector<RowPlace> own_rows = places_in_order(places.empty() ? rows.size() : 0);
  const PlacedRows placed{rows, places.empty() ? own_rows : places, collation};
  std::vector<BatchInput> inputs = task.inputs(collation);
  if (collation.is_for_training && needs_token_keys(collation.shape))
    std::ranges::move(token_key_fields(inputs), std::back_inserter(inputs));

  if (collation.is_for_training || task.data.texts > 1) inputs.push_back(example_weights_field(rows));

  Batch batch;
  for (const Row& row : rows) batch.tokens += task.data.count_tokens(row);
  const BatchInput& targets = targets_among(inputs);
  add_targets(batch, targets, placed, part);
  for (const BatchInput& input : inputs) {
    if (&input == &targets) continue;
    if (part == nullptr) {
      batch.inputs[input.field.name] = placed.fill(input);
    } else if (const auto ranges = part->find(input.field.name); ranges != part->end()) {
      batch.inputs[input.field.name] = placed.fill(input, ranges->second);
    }
  }
  return batch;
}

void add_inputs(Batch& batch, std::span<const BatchInput> inputs, std::span<const Row> rows,
                const Collation& collation) {
  const std::vector<RowPlace> places = places_in_order(rows.size());
  const PlacedRows placed{rows, places, collation};
  for (const BatchInput& input : inputs) batch.inputs[input.field.name] = placed.fill(input);
}

}  // namespace redco
