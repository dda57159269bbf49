// The input's first byte picks the format, the task and whether to read queries, and the rest is the file. Its records
// go all the way to rows.
#include <array>

#include "core/data/dataset.h"
#include "core/data/queries.h"
#include "core/data/survey.h"
#include "core/tasks/task.h"
#include "tests/fuzz/target.h"

namespace redco {

void parse(std::string_view input) {
  constexpr std::array kNames{"data.csv", "data.tsv", "data.json", "data.jsonl"};
  constexpr std::array<std::optional<TaskKind>, 4> kTasks{std::nullopt, TaskKind::seq2seq, TaskKind::classification,
                                                          TaskKind::masked_lm};
  if (input.empty()) return;
  const auto choice = static_cast<uint8_t>(input[0]);
  DatasetOptions options{.paths = {write_input(kNames[choice % kNames.size()], input.substr(1))},
                         .max_length = 16,
                         .vocab_size = 257,
                         .task = kTasks[choice >> 6],
                         .tasks = all_task_data(),
                         .tokenizer = {.bytes = true},
                         .chat_template = {.text = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"},
                         .packing = (choice & 4) != 0,
                         .threads = 1};
  if ((choice & 8) != 0) {
    options.task = options.task.value_or(TaskKind::causal_lm);
    for (const Query& query : read_queries(options, options.paths[0], [](const std::string&) {}).queries) {
      ensure(!query.input_ids.empty() && query.input_ids.size() <= 16, "a query is empty or too long");
    }
    return;
  }
  preview_dataset(options, 1 << 20, [](const Row& row) { ensure(row.input_ids.size() <= 16, "a row is too long"); });
}

}  // namespace redco
