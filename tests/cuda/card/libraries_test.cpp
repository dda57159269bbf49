// NVIDIA's real libraries, as far as they work without a GPU.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include "backends/cuda/fused_attention.h"
#include "backends/cuda/shared_library.h"
#include "core/base/file.h"

namespace redco {
namespace {

using testing::HasSubstr;

TEST(RealLibraries, LoadWithEveryFunctionThatWeCall) {
  const GpuSurvey survey = survey_gpus();
  for (const LibraryInfo& library : {survey.cublas, survey.cudnn, survey.nccl}) {
    EXPECT_EQ(library.problem, "");
    EXPECT_THAT(library.path, HasSubstr(".so"));
    EXPECT_THAT(library.version, testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
  }
  // NVRTC would find this only on the loader's path.
  EXPECT_THAT(read_file("/proc/self/maps"), HasSubstr("libnvrtc-builtins"));
  EXPECT_TRUE(!survey.gpus.empty() || !survey.problem.empty());
}

TEST(RealLibraries, SayWhyTheyCannotBeUsed) {
  EXPECT_THAT(cuda::SharedLibrary("Nothing", "libredco_nothing.so").info().problem,
              testing::AllOf(HasSubstr("Nothing did not load (libredco_nothing.so: "), HasSubstr("LD_LIBRARY_PATH")));
  cuda::SharedLibrary lacking("libm", "libm.so.6");
  void (*function)() = nullptr;
  lacking.find(function, "ncclSend");
  EXPECT_THAT(lacking.info().problem, HasSubstr("libm.so.6 lacks ncclSend"));
  cuda::SharedLibrary old("libm", "libm.so.6");
  old.set_version(21705, 21800);
  EXPECT_THAT(old.info().problem, HasSubstr("is libm 2.17.5, and redco needs 2.18.0 or later"));
}

constexpr const char* kH100 = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0,
  "multiProcessorCount": 132, "warpSize": 32, "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32, "regsPerBlock": 65536,
  "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "l2CacheSize": 52428800, "totalGlobalMem": 85029158912,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "isTccDriver": 0, "supportCoopLaunch": 1,
  "memoryBusWidth": 5120, "oversizedSharedMemoryPerBlock": 0, "smCountOrigin": 0
})";

struct ModelShape {
  const char* name;
  int64_t batch, length, kv, group, head_dim;
  float dropout;
};

class RealCudnn : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr) {
      ASSERT_NE(dlopen(REDCO_EMPTY_DRIVER, RTLD_NOW), nullptr) << dlerror();
    }
  }

  // Both passes compile, within the workspace that the memory plan gives them.
  void expect_accepted(const ModelShape& shape, Attention op, bool deterministic = false) {
    op.scale = 0.125F;
    op.dropout = shape.dropout;
    const AttentionGeometry attention{op,           DType::bf16, shape.batch, shape.length,
                                      shape.length, shape.kv,    shape.group, shape.head_dim};
    for (const bool backward : {false, true}) {
      if (deterministic && !backward) continue;  // the forward graph is the same
      const FusedProblem problem = fused_problem({Backend::cuda, 1, 90, deterministic}, attention, backward);
      const cuda::FusedAnswer answer = cudnn_->plan(problem, fused_layout(problem).library_bytes);
      EXPECT_TRUE(answer.plan) << shape.name << (backward ? ", backward: " : ", forward: ") << answer.refusal;
    }
  }

 private:
  std::unique_ptr<cuda::FusedAttention> cudnn_ = cuda::open_cudnn_for(90, kH100);
};

constexpr ModelShape kGpt2Xl{"gpt2-xl", 8, 1024, 25, 1, 64, 0.1F};
constexpr ModelShape kLlama8b{"llama-3.1-8b", 1, 8192, 8, 4, 128, 0};
constexpr ModelShape kModels[] = {
    {"distilgpt2", 3, 173, 12, 1, 64, 0.1F},  {"gpt2-large", 4, 512, 20, 1, 64, 0},       kGpt2Xl,
    {"smollm2-135m", 5, 1001, 3, 3, 64, 0},   {"llama-7b", 2, 2048, 32, 1, 128, 0},       kLlama8b,
    {"llama-3.1-70b", 1, 4096, 8, 8, 128, 0}, {"llama-3.1-405b", 1, 4096, 8, 16, 128, 0},
};

// A causal mask already hides the padding at the end of a row.
TEST_F(RealCudnn, AcceptsPaddedRowsOfEachModel) {
  for (const ModelShape& shape : kModels) expect_accepted(shape, {.mask = {.causal = true}});
}

TEST_F(RealCudnn, AcceptsPackedRowsOfEachModel) {
  for (const ModelShape& shape : kModels) expect_accepted(shape, {.mask = {.causal = true}, .segmented = true});
}

TEST_F(RealCudnn, AcceptsFullDeterminism) {
  expect_accepted(kGpt2Xl, {.mask = {.causal = true}}, true);
  expect_accepted(kLlama8b, {.mask = {.causal = true}, .segmented = true}, true);
}

TEST_F(RealCudnn, AcceptsAWindowAndAnEncodersPadding) {
  expect_accepted(kLlama8b, {.mask = {.causal = true, .window = 4096}});
  expect_accepted(kGpt2Xl, {.segmented = true});
}

}  // namespace
}  // namespace redco
