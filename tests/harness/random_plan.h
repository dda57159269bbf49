// Draws a model's sizes and a whole strategy for it.
#pragma once

#include "tests/harness/tiny_job.h"

namespace redco {

struct RandomPlan {
  TinyJob job;
  Strategy strategy;
  std::string description;
};

RandomPlan draw_plan(uint64_t seed, int most_ranks = 12);

}  // namespace redco
