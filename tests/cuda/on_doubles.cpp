// Gives the tests of anywhere/ a fake machine.
#include "tests/cuda/anywhere/rig.h"
#include "tests/cuda/doubles/fake_gpus.h"

namespace redco {

void with_gpus(int count, uint64_t seed, const std::function<void()>& body) {
  const FakeGpus gpus({.count = count, .seed = seed});
  body();
  EXPECT_THAT(gpus.faults(), testing::IsEmpty());
}

}  // namespace redco
