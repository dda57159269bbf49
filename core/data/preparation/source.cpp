#include "core/data/preparation/source.h"

#include <algorithm>
#include <utility>

#include "core/base/text.h"
#include "core/data/preparation/chunks.h"
#include "core/data/preparation/split_files.h"

namespace redco {
namespace {

// The first record decides, unless only one task suits the model.
const TaskData& infer_task(const DatasetOptions& options, std::span<const DataFile> files) {
  std::vector<ColumnMatcher> suited;
  const TaskData* chosen = nullptr;
  for (const TaskData* task : options.tasks) {
    if (!task->suits(options.model_kind) || task->rolls_out) continue;  // only a reward asks for that
    suited.emplace_back(options, *task);
    if (task->is_default) chosen = task;
  }
  if (suited.size() == 1) return suited[0].task();
  ensure(!suited.empty(), "the options declare no task for this kind of model");

  // The first task of the list knows the most forms, and so gives the best advice on a record that no task can read.
  const ColumnMatcher usual(options, *options.tasks.front());
  const IsHeader is_header = [&](std::span<const std::string> names) {
    return usual.knows(names) || std::ranges::any_of(suited, [&](const auto& matcher) { return matcher.knows(names); });
  };
  std::string last_column = "category";
  const auto decide = [&](const DataRecord& record) {
    if (is_blank(record)) return true;
    Evidence best = Evidence::none;
    for (const ColumnMatcher& matcher : suited) {
      const ColumnForm* form = best == Evidence::strong ? nullptr : matcher.find_form(record);
      if (form == nullptr || form->evidence <= best) continue;
      best = form->evidence;
      chosen = &matcher.task();
    }
    if (best == Evidence::none) usual.form_of(record);
    if (record.columns.size() > 1) last_column = record.columns.back().name;
    return false;
  };
  Findings ignored;
  visit_records({files.begin(), std::ranges::find_if(files, is_text)}, is_header, ignored, decide);
  if (chosen != nullptr) return *chosen;
  fail_input(
      "{}: the model is an encoder, and this data has no 'label' column. To classify, name the column of classes, as "
      "in dataset.columns: {{label: {:.40}}}; to learn to fill in masked words, set 'task: masked_lm'",
      files[0].path.string(), last_column);
}

void check_plain_text(const DataSource& source) {
  const DatasetOptions& options = source.options;
  const auto text = std::ranges::find_if(source.files, is_text);
  if (text == source.files.end()) return;
  if (!source.task->reads_plain_text()) {
    fail_input("{}: this is read as plain text, and {} needs a table with {}; name the file *.jsonl or *.csv",
               text->path.string(), name_of(source.task->kind), source.task->columns(options, Reading::examples).usual);
  }
  const bool cuts_otherwise = options.overlong.value_or(OverlongRule::split) != OverlongRule::split;
  if (!std::ranges::all_of(source.files, is_text) || (options.columns.empty() && !cuts_otherwise)) return;
  fail_input(
      "{}: this is read as plain text, and dataset.{} is for tables; remove it, or name the file *.jsonl or *.csv",
      text->path.string(), cuts_otherwise ? "overlong" : "columns");
}

void check_options(const DatasetOptions& options, const TaskData& task) {
  const auto require = [&](bool is_set, std::string_view key, const auto& applies_to) {
    if (!is_set || std::invoke(applies_to, task)) return;
    std::vector<std::string> names;
    for (const TaskData* other : options.tasks) {
      if (std::invoke(applies_to, other)) names.emplace_back(name_of(other->kind));
    }
    fail_input("{} is for {}, and the task is {}; remove it", key, join(names, " and "), name_of(task.kind));
  };
  require(options.max_target_length.has_value(), "max_target_length", &TaskData::has_targets);
  require(options.packing, "dataset.packing", &TaskData::is_packable);
  require(options.train_on != TrainedTurns::assistant, "dataset.train_on", &TaskData::is_packable);
  const auto has_system = [](const ColumnForm& form) { return form.has("system"); };
  if (!options.system.empty() && std::ranges::none_of(task.columns(options, Reading::examples).forms, has_system))
    fail_input("dataset.system is for chats, and the task is {}; remove it", name_of(task.kind));
  if (task.rolls_out && options.overlong == OverlongRule::truncate)
    fail_input("a prompt that lost its end would ask for something else; set dataset.overlong to drop or error");
  require(options.overlong == OverlongRule::split, "'dataset.overlong: split'", &TaskData::reads_plain_text);
}

DataSource checked(DataSource source) {
  check_options(source.options, *source.task);
  check_plain_text(source);
  return source;
}

}  // namespace

DataSource open_training_source(const DatasetOptions& options, const Notify& notify) {
  const TaskData* named = options.task ? &find_task(options, *options.task) : nullptr;
  const TaskData* image_task = nullptr;
  for (const TaskData* task : options.tasks) {
    if (task->reads_images() && (named != nullptr ? task == named : task->suits(options.model_kind))) image_task = task;
  }
  std::vector<DataFile> files = find_training_files(options, image_task, notify);
  return checked({options, named != nullptr ? named : &infer_task(options, files), std::move(files)});
}

DataSource open_held_out_source(const DataSource& training, const Notify& notify) {
  DatasetOptions options = training.options;
  if (options.eval_fraction > 0) fail_input("set dataset.eval_path or dataset.eval_fraction, not both");
  std::vector<DataFile> files =
      find_held_out_files(options, training.task->reads_images() ? training.task : nullptr, notify);
  options.paths = std::exchange(options.eval_paths, {});
  return checked({std::move(options), training.task, std::move(files)});
}

DataSource with_classes_of(const DatasetSummary& training, DataSource held_out) {
  held_out.classes = Classes(training.class_names, training.classes_are_numbered);
  return held_out;
}

}  // namespace redco
