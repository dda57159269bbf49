#include "core/tasks/task.h"

namespace redco {

std::span<const Task> all_tasks() {
  static const std::vector<Task> tasks = [] {
    std::vector<Task> listed;
#define REDCO_TASK(name, ...) listed.emplace_back(name##_task()).data.kind = TaskKind::name;
#include "core/spec/task_list.inc"
#undef REDCO_TASK
    return listed;
  }();
  return tasks;
}

std::span<const TaskData* const> all_task_data() {
  static const std::vector<const TaskData*> data = [] {
    std::vector<const TaskData*> listed;
    for (const Task& task : all_tasks()) listed.push_back(&task.data);
    return listed;
  }();
  return data;
}

const Task& task_of(TaskKind kind) { return all_tasks()[static_cast<size_t>(kind)]; }

bool pools_text(TaskKind kind) {
  const TaskData& data = task_of(kind).data;
  return data.labels.per == Per::example && !data.reads_images();
}

std::vector<TaskKind> tasks_of(const Model& model) {
  std::vector<TaskKind> kinds;
  for (const Task& task : all_tasks()) {
    if (task.data.suits(model.kind) && (task.has_head == nullptr || task.has_head(model)))
      kinds.push_back(task.data.kind);
  }
  return kinds;
}

void adopt_loaded_names(TaskKind kind, Model& model) {
  const std::pair<std::string, std::string> unprefixed(model.base_prefix, "");
  std::erase(model.renamed_parts, unprefixed);
  if (kind == TaskKind::embedding && !model.base_prefix.empty()) model.renamed_parts.push_back(unprefixed);
}

std::string architecture_of(TaskKind kind, const Model& model) {
  const std::string usual = model.family + std::string(task_of(kind).class_ending);
  const auto renamed = model.renamed_classes.find(usual);
  return renamed == model.renamed_classes.end() ? usual : renamed->second;
}

std::optional<TaskKind> task_with_peft_type(std::string_view type) {
  for (const Task& task : all_tasks()) {
    if (!type.empty() && task.peft_type == type) return task.data.kind;
  }
  return std::nullopt;
}

}  // namespace redco
