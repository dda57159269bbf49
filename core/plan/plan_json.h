// A plan as JSON, and the strategy read back from it.
#pragma once

#include <optional>

#include "core/plan/plan.h"

namespace redco {

constexpr int kPlanFormat = 1;

struct RunSize {
  double tokens_per_step = 0;  // without padding
  std::optional<int64_t> steps;
  bool is_estimated = false;  // from a sample of the data
};

double model_flops_utilization(const Plan& plan, DType precision);

std::string to_json(const Plan& plan, DType precision, const RunSize& size);

// A plan for other blocks, or one that is damaged, is bad input.
Strategy read_strategy(std::string_view json, std::string_view file, const Graph& step, Backend backend);

struct Predictions {
  double step_seconds = 0;
  int64_t peak_bytes = 0;
};

// From a plan that this redco has just written.
Predictions read_predictions(std::string_view json);

// The plan's device count alone.
int read_plan_devices(std::string_view json, std::string_view file);

}  // namespace redco
