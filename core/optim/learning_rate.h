// Learning-rate schedules, which equal those of transformers.
#pragma once

#include "core/spec/spec.h"

namespace redco {

struct LearningRateSchedule {
  SchedulerKind kind = SchedulerKind::linear;
  SchedulerKwargs kwargs;
  double peak = 0;
  int64_t warmup_steps = 0;
  int64_t total_steps = 0;
};

// Steps count from 1.
double learning_rate_at(const LearningRateSchedule& schedule, int64_t step);

}  // namespace redco
