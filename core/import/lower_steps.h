// Each kind of step, in the algebra.
#pragma once

#include "core/import/factors.h"

namespace redco::pt2 {

struct StepSetting {
  Graph& graph;
  Factoring& factoring;
  int64_t rows;
  const std::function<Value()>& random_key;
};

// Any step but a column, a weight and an elementwise one.
Named lower_step(const Step& step, std::vector<Named> operands, const StepSetting& setting);

std::string letters_for(size_t rank);  // "abc"

}  // namespace redco::pt2
