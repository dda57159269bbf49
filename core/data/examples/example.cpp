#include "core/data/examples/example.h"

namespace redco {
namespace {

// Of values that go with the tokens of `whole`, those that go with `part`, whose first text begins `first` tokens
// later.
std::vector<int32_t> values_of_part(std::span<const int32_t> values, int64_t width, const FramedText& whole,
                                    const FramedText& part, int64_t first) {
  std::vector<int32_t> kept;
  const auto keep = [&](int64_t token, int64_t count) {
    const std::span run = values.subspan(token * width, count * width);
    kept.insert(kept.end(), run.begin(), run.end());
  };
  const SpecialFrame& frame = whole.frame;
  const int64_t text = std::ssize(frame.before);
  keep(0, text);
  keep(text + first, std::ssize(part.ids));
  keep(text + std::ssize(whole.ids), std::ssize(frame.between) + std::ssize(part.pair_ids));
  keep(whole.size() - std::ssize(frame.after), std::ssize(frame.after));
  return kept;
}

// `part` has its input already, and its target if the task has targets.
void add_other_fields(Example& part, const Example& whole, const TaskData& task, int64_t first) {
  const auto cut = [&](const Field& field, const std::vector<int32_t>& values) {
    if (field.per == Per::token) return values_of_part(values, field.width, whole.input, part.input, first);
    if (field.per == Per::example || !whole.labels || !part.labels) return values;
    return values_of_part(values, field.width, *whole.labels, *part.labels, 0);
  };
  if (whole.labels && !task.has_targets()) part.labels = FramedText{cut(task.labels, whole.labels->ids)};
  for (size_t index = 0; index < whole.extra_fields.size(); ++index) {
    part.extra_fields.push_back(cut(task.extra_fields.at(index), whole.extra_fields[index]));
  }
  for (const int32_t start : whole.later_starts) {
    const int64_t shifted = start - first;
    if (shifted > 0 && shifted < part.input.size()) part.later_starts.push_back(static_cast<int32_t>(shifted));
  }
}

}  // namespace

Example truncated(const Example& example, const TaskData& task, int64_t max_length, int64_t max_target_length) {
  Example part{.input = example.input, .image = example.image, .place = example.place, .answers = example.answers};
  part.input.truncate(max_length, "max_length");
  if (example.labels && task.has_targets()) {
    part.labels.emplace(*example.labels).truncate(max_target_length, "max_target_length");
  }
  add_other_fields(part, example, task, 0);
  for (const Example& text : example.later_texts)
    part.later_texts.push_back(truncated(text, task, max_length, max_target_length));
  return part;
}

Example with_texts_joined(const Example& example) {
  Example joined{.place = example.place};
  std::vector<int32_t>& labels = joined.labels.emplace().ids;
  const auto append = [&](const Example& text) {
    std::ranges::copy(text.input.joined(), std::back_inserter(joined.input.ids));
    std::ranges::copy(text.labels.value_or(text.input).joined(), std::back_inserter(labels));
  };
  append(example);
  for (const Example& text : example.later_texts) {
    joined.later_starts.push_back(static_cast<int32_t>(joined.input.size()));
    append(text);
  }
  return joined;
}

Example piece_of(const Example& example, const TaskData& task, int64_t first, int64_t count) {
  const auto begin = example.input.ids.begin() + first;
  Example part{.input = {.ids = {begin, begin + count}, .frame = example.input.frame}, .place = example.place};
  add_other_fields(part, example, task, first);
  return part;
}

}  // namespace redco
