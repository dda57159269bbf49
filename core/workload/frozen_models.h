// The models that a job runs and never trains: a teacher, a reward model, or its own model as it was at the start.
// Their states join the job's table under a role, so they are planned and sharded like any others.
#pragma once

#include "core/ir/graph.h"
#include "core/models/model.h"
#include "core/spec/spec.h"

namespace redco {

constexpr const char* kTeacherRole = "teacher";
constexpr const char* kReferenceRole = "reference";

struct FrozenModel {
  std::string role;
  Model model;
  JobSpec spec;  // with its own task, and any adapter
};

// All the graph's states and blocks become the role's.
Graph in_role(Graph forward, const std::string& role);

// The states that are trained become frozen copies, and the others stay shared.
Graph as_reference(Graph forward);

// `teacher` has its logits as its result, and they take the place of the student's kTeacherLogitsInput. Its body runs
// before the student's, and its head in the student's loss.
Graph with_teacher(const Graph& student, const Graph& teacher);

}  // namespace redco
