// The one list of tasks. A line gives a task's name, and the names that it adds to those of `dataset.columns`. The task
// itself is NAME_task(), in core/tasks/NAME.cpp.
//
// Where a record's columns would suit two tasks equally, the earlier one is inferred. So add a new task at the end.
REDCO_TASK(causal_lm, "text", "input_ids", "labels", "prompt", "completion", "instruction", "input", "output",
           "messages", "conversations", "system", "tools", "history")
REDCO_TASK(seq2seq)
REDCO_TASK(classification, "text_pair", "label")
REDCO_TASK(masked_lm)
REDCO_TASK(image_classification, "image")
REDCO_TASK(token_classification, "tokens")
REDCO_TASK(module)
REDCO_TASK(regression)
REDCO_TASK(multi_label)
REDCO_TASK(dpo, "chosen", "rejected")
REDCO_TASK(reward)
REDCO_TASK(embedding, "anchor", "positive", "negative")
REDCO_TASK(distillation)
REDCO_TASK(grpo)
