#include "core/data/preparation/rows.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/random.h"

namespace redco {

void OwnedRow::append(const Row& row) {
  const auto offset = static_cast<int32_t>(input_ids.size());
  if (offset > 0) later_starts.push_back(offset);
  for (const int32_t start : row.later_starts) later_starts.push_back(offset + start);
  const auto extend = [](std::vector<int32_t>& values, std::span<const int32_t> more) {
    values.insert(values.end(), more.begin(), more.end());
  };
  extend(input_ids, row.input_ids);
  extend(labels, row.labels);
  extra_fields.resize(row.extra_fields.size());
  for (size_t index = 0; index < extra_fields.size(); ++index) extend(extra_fields[index], row.extra_fields[index]);
}

Row OwnedRow::view() const {
  return {.input_ids = input_ids,
          .labels = labels,
          .later_starts = later_starts,
          .extra_fields = {extra_fields.begin(), extra_fields.end()}};
}

int64_t RowCutter::count_trained(const Row& row) const {
  if (row.input_ids.empty() && row.image.empty()) return 0;
  if (task_.rolls_out) return std::ssize(row.input_ids);
  // The task will draw its labels, from any token but the special ones.
  if (task_.labels.per == Per::token && row.labels.empty()) {
    return std::ranges::count_if(row.input_ids,
                                 [&](int32_t id) { return !std::ranges::binary_search(findings_.special_tokens, id); });
  }
  int64_t trained = std::ssize(row.labels) - std::ranges::count(row.labels, kIgnoredLabel);
  // Nothing comes before an example's first token to predict it.
  for (int32_t example = 0; task_.predicts_next_token && example < row.examples(); ++example) {
    trained -= row.labels[row.range_of(example).first] == kIgnoredLabel ? 0 : 1;
  }
  return trained;
}

// Of each stretch of 1 / fraction, one is held out, at a random place in it. So the share is exact, and sorted data is
// sampled evenly. No seed has a say, so that runs can be compared.
Part RowCutter::assign_part() {
  const int64_t index = state_.assigned++;
  const double fraction = options_.eval_fraction;
  if (fraction == 0) return Part::training;
  const auto start_of = [&](int64_t stretch) { return static_cast<int64_t>(std::min(stretch / fraction, 0x1p62)); };
  auto stretch = static_cast<int64_t>(static_cast<double>(index) * fraction);
  while (start_of(stretch + 1) <= index) ++stretch;
  const int64_t length = std::max<int64_t>(1, start_of(stretch + 1) - start_of(stretch));
  // The first is always held out, so that the smallest data has one.
  const int64_t chosen = stretch == 0 ? 0 : static_cast<int64_t>(fold(0, stretch) % length);
  return index == start_of(stretch) + chosen ? Part::held_out : Part::training;
}

void RowCutter::add_example(const Example& example, bool is_last_image) {
  end_text();
  const bool adds_class = is_last_image && options_.eval_fraction > 0 && !state_.holds_out_two_classes;
  if (!example.continues_record) part_of_record_ = adds_class ? Part::held_out : assign_part();
  const Part part = part_of_record_;
  DatasetTotals& totals = totals_of(part);
  const auto target_length = [&](const Example& of) {
    return task_.has_targets() && of.labels ? of.labels->size() : 0;
  };
  const auto tokens_in = [&](const Example& of) {
    int64_t tokens = of.input.size() + target_length(of);
    for (const Example& text : of.later_texts) tokens += text.input.size();
    return tokens;
  };
  int64_t length = example.input.size();
  for (const Example& text : example.later_texts) length = std::max(length, text.input.size());
  ++state_.examples;
  state_.longest_example = std::max(state_.longest_example, length);
  const OverlongRule rule = options_.overlong.value_or(example.overlong_default);
  for (const int64_t tokens : {length, target_length(example)}) {
    if (tokens == 0 || rule == OverlongRule::split) continue;
    LengthBin& bin = state_.lengths.at(std::bit_width(static_cast<uint64_t>(tokens - 1)));
    ++bin.examples;
    bin.tokens += tokens;
  }
  if (length <= limits_.input && target_length(example) <= limits_.target) return add_fitting(part, example);

  switch (rule) {
    case OverlongRule::split:
      ++totals.split_examples;
      split(part, example);
      break;
    case OverlongRule::truncate: {
      const Example cut = truncated(example, task_, limits_.input, limits_.target);
      ++totals.truncated_examples;
      totals.lost_tokens += tokens_in(example) - tokens_in(cut);
      add_fitting(part, cut);
      break;
    }
    case OverlongRule::drop:
      ++totals.dropped_examples;
      totals.lost_tokens += tokens_in(example);
      break;
    case OverlongRule::error: {
      const bool is_input = length > limits_.input;
      const bool may_split = task_.reads_plain_text();
      fail_at(
          example.place,
          fmt::format("this {} has {} tokens, and {} is {}; raise it, or set dataset.overlong to {}truncate or drop",
                      is_input ? "example" : "target", format_count(is_input ? length : target_length(example)),
                      is_input ? "max_length" : "max_target_length",
                      format_count(is_input ? limits_.input : limits_.target), may_split ? "split, " : ""));
    }
  }
}

void RowCutter::split(Part part, const Example& example) {
  const int64_t length = std::ssize(example.input.ids);
  const int64_t room = example.input.room_in(limits_.input, "max_length");
  for (int64_t first = 0; first < length; first += room) {
    add_fitting(part, piece_of(example, task_, first, std::min(room, length - first)));
  }
}

void RowCutter::add_fitting(Part part, const Example& example) {
  if (!example.later_texts.empty()) return add_fitting(part, with_texts_joined(example));
  const std::vector<int32_t> ids = example.input.joined();
  const std::vector<int32_t> labels = example.labels ? example.labels->joined() : std::vector<int32_t>{};
  add_piece(part, {.input_ids = ids,
                   .labels = !example.labels && task_.predicts_next_token ? ids : labels,
                   .later_starts = example.later_starts,
                   .pair_start = example.input.pair_start(),
                   .image = example.image,
                   .extra_fields = {example.extra_fields.begin(), example.extra_fields.end()}});
}

void RowCutter::count_unknown(const Row& piece) {
  UnknownTokens& unknown = state_.unknown;
  const int32_t token = findings_.unknown_token.value_or(-1);
  unknown.count += std::ranges::count(piece.input_ids, token);
  if (task_.labels.type != FieldType::token_id || count_trained(piece) == 0) return;
  const int64_t in_target = std::ranges::count(piece.labels.empty() ? piece.input_ids : piece.labels, token);
  if (task_.has_targets()) unknown.count += in_target;
  ++unknown.targets;
  if (in_target > 0) ++unknown.spoiled_targets;
}

// A pack takes examples in file order, until the next does not fit.
void RowCutter::add_piece(Part part, const Row& piece) {
  count_unknown(piece);
  if (!options_.packing || count_trained(piece) == 0) return add_row(part, piece);
  OwnedRow& pack = state_.packs[static_cast<size_t>(part)];
  if (std::ssize(pack.input_ids) + std::ssize(piece.input_ids) > limits_.filled) end_pack(part);
  pack.append(piece);
}

void RowCutter::add_text(std::span<const int32_t> ids, bool opens_file) {
  end_packs();
  if (opens_file && !task_.predicts_next_token) end_text();
  const size_t room = FramedText{.frame = findings_.text_frame}.room_in(limits_.filled, "max_length");
  std::vector<int32_t>& open = state_.text.input_ids;
  if (options_.packing && opens_file && !open.empty())
    state_.text.later_starts.push_back(static_cast<int32_t>(open.size()));
  while (!ids.empty()) {
    const size_t count = std::min(ids.size(), room - open.size());
    open.insert(open.end(), ids.begin(), ids.begin() + count);
    ids = ids.subspan(count);
    if (open.size() == room) end_text();
  }
}

void RowCutter::finish() {
  end_text();
  end_packs();
}

void RowCutter::end_text() {
  OwnedRow& text = state_.text;
  if (text.input_ids.empty()) return;
  if (!task_.predicts_next_token) {
    add_fitting(assign_part(), {.input = {.ids = text.input_ids, .frame = findings_.text_frame}});
  } else {
    const Row row{text.input_ids, text.input_ids, text.later_starts};
    count_unknown(row);
    add_row(assign_part(), row);
  }
  text.input_ids.clear();
  text.later_starts.clear();
}

void RowCutter::end_packs() {
  for (const Part part : {Part::training, Part::held_out}) end_pack(part);
}

void RowCutter::end_pack(Part part) {
  OwnedRow& pack = state_.packs[static_cast<size_t>(part)];
  if (!pack.input_ids.empty()) add_row(part, pack.view());
  pack = {};
}

void RowCutter::add_row(Part part, const Row& row) {
  DatasetTotals& totals = totals_of(part);
  const int64_t trained_tokens = count_trained(row);
  if (trained_tokens == 0) {
    ++totals.skipped_rows;
    return;
  }
  ++totals.rows;
  totals.tokens += task_.count_tokens(row);
  totals.trained_tokens += trained_tokens;
  state_.longest_row = std::max<int64_t>({state_.longest_row, std::ssize(row.input_ids), 1});
  if (task_.has_targets()) state_.longest_target = std::max<int64_t>(state_.longest_target, std::ssize(row.labels));
  if (task_.reads_images() && task_.has_classes() && part == Part::held_out) {
    if (totals.rows == 1) state_.first_held_out_class = row.labels[0];
    if (row.labels[0] != state_.first_held_out_class) state_.holds_out_two_classes = true;
  }
  emit_(part, row);
}

}  // namespace redco
