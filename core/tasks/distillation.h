// Where a student's loss meets its teacher's graph.
#pragma once

#include "core/ir/value.h"
#include "core/spec/spec.h"

namespace redco {

// In the place of the teacher's logits, until the workload joins the two graphs.
constexpr const char* kTeacherLogitsInput = "teacher_logits";

// Without those that only pad one model's vocabulary.
Value shared_logits(Value logits, const TeacherSpec& teacher);

}  // namespace redco
