#include "core/optim/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace redco {
namespace {

double progress(int64_t done, int64_t steps) {
  return static_cast<double>(done) / static_cast<double>(std::max<int64_t>(steps, 1));
}

// From 1 at the start to 0 at the end, or for a cosine after half a cycle.
double fall(RampShape shape, double progress, double cycles = 0.5) {
  if (shape == RampShape::linear) return 1 - progress;
  if (shape == RampShape::cosine) return 0.5 * (1 + std::cos(2 * std::numbers::pi * cycles * progress));
  return 1 - std::sqrt(progress);
}

double above(double floor, double factor) { return factor * (1 - floor) + floor; }

double warmup_stable_decay(const LearningRateSchedule& schedule, int64_t done) {
  const SchedulerKwargs& kwargs = schedule.kwargs;
  const double floor = kwargs.min_lr_ratio.value_or(0);
  if (done < schedule.warmup_steps) {
    return above(floor,
                 fall(kwargs.warmup_type.value_or(RampShape::linear), 1 - progress(done, schedule.warmup_steps)));
  }
  const int64_t decay_steps = kwargs.num_decay_steps.value_or(0);
  const int64_t decay_start =
      kwargs.num_stable_steps ? schedule.warmup_steps + *kwargs.num_stable_steps : schedule.total_steps - decay_steps;
  if (done < decay_start) return 1;
  if (done >= decay_start + decay_steps) return floor;
  return above(floor, fall(kwargs.decay_type.value_or(RampShape::cosine), progress(done - decay_start, decay_steps),
                           kwargs.num_cycles.value_or(0.5)));
}

double factor_after(const LearningRateSchedule& schedule, int64_t done) {
  if (schedule.kind == SchedulerKind::warmup_stable_decay) return warmup_stable_decay(schedule, done);
  if (done < schedule.warmup_steps) return progress(done, schedule.warmup_steps);
  if (schedule.kind == SchedulerKind::constant || schedule.kind == SchedulerKind::constant_with_warmup) return 1;

  const SchedulerKwargs& kwargs = schedule.kwargs;
  const RampShape shape = schedule.kind == SchedulerKind::linear ? RampShape::linear : RampShape::cosine;
  const double floor =
      kwargs.min_lr && schedule.peak > 0 ? *kwargs.min_lr / schedule.peak : kwargs.min_lr_rate.value_or(0);
  const double decayed = progress(done - schedule.warmup_steps, schedule.total_steps - schedule.warmup_steps);
  return above(floor, fall(shape, decayed, kwargs.num_cycles.value_or(0.5)));
}

}  // namespace

double learning_rate_at(const LearningRateSchedule& schedule, int64_t step) {
  return schedule.peak * std::max(factor_after(schedule, step - 1), 0.0);
}

}  // namespace redco
