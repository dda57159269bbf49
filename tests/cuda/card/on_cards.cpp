// Gives the tests of anywhere/ this machine's GPUs.
#include "tests/cuda/anywhere/rig.h"

namespace redco {

void with_gpus(int count, uint64_t /*seed*/, const std::function<void()>& body) {
  const GpuSurvey survey = survey_gpus(SurveyDepth::gpus);
  if (!survey.problem.empty()) GTEST_SKIP() << "this test needs a GPU, and " << survey.problem;
  if (std::ssize(survey.gpus) < count) GTEST_SKIP() << "this test needs " << count << " GPUs";
  body();
}

}  // namespace redco
