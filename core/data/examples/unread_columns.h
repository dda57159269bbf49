// Refuses a record with a column that its form does not read, and that would change what should be learned.
#pragma once

#include "core/data/examples/columns.h"

namespace redco {

struct ColumnUse {
  std::span<const ColumnForm> forms;  // all that the task declares
  Reading reading;
  bool generates = false;
  bool names_task = false;  // the job names its task, and did not leave it to be inferred
  bool maps_text = false;   // dataset.columns says which column is the `text`
  std::span<const RewardSpec> rewards;
};

// A command may read any.
bool is_read_by_reward(const Datum::Member& column, std::span<const RewardSpec> rewards);

// A column is known by its name: one that another of the task's forms has, or one that published data often has. Any
// other is taken for metadata, such as an id or a source. A column of splits does harm only if they are mixed, so what
// it says goes into `findings`.
void refuse_unread_columns(const DataRecord& record, const MatchedRecord& matched, const ColumnUse& use,
                           Findings& findings);

}  // namespace redco
