#include "core/tasks/task.h"

namespace redco {

const Task& task_of(TaskKind kind) {
  static const std::map<TaskKind, Task> tasks{{TaskKind::causal_lm, causal_lm_task()},
                                              {TaskKind::seq2seq, seq2seq_task()},
                                              {TaskKind::classification, classification_task()},
                                              {TaskKind::masked_lm, masked_lm_task()},
                                              {TaskKind::image_classification, image_classification_task()}};
  return tasks.at(kind);
}

}  // namespace redco
