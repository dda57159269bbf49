// NVIDIA's real libraries, as far as they work without a GPU.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include "backends/cuda/fused_attention.h"
#include "backends/cuda/shared_library.h"
#include "core/base/file.h"
#include "core/ir/ops/fused/attention.h"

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

struct Card {
  const char* name;
  int compute_capability, multiprocessors, threads_per_multiprocessor, most_shared_bytes;
};

constexpr Card kCards[] = {{"A100", 80, 108, 2048, 166912},    {"RTX3090", 86, 82, 1536, 101376},
                           {"RTX4090", 89, 128, 1536, 101376}, {"H100", 90, 132, 2048, 232448},
                           {"B200", 100, 148, 2048, 232448},   {"RTX5090", 120, 170, 1536, 101376}};

void PrintTo(const Card& card, std::ostream* out) { *out << card.name; }

// In cuDNN's own notation.
std::string properties_of(const Card& card) {
  return fmt::format(R"({{
    "deviceName": "{}", "deviceVer": {}0, "multiProcessorCount": {}, "maxThreadsPerSM": {},
    "maxSharedMemoryPerBlockOptin": {}, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0, "warpSize": 32,
    "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64], "maxThreadsPerBlock": 1024,
    "maxCtasPerSM": 32, "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152,
    "reservedSharedMemoryPerBlock": 1024, "l2CacheSize": 52428800, "totalGlobalMem": 85029158912,
    "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "isTccDriver": 0, "supportCoopLaunch": 1,
    "memoryBusWidth": 5120, "oversizedSharedMemoryPerBlock": 0, "smCountOrigin": 0}})",
                     card.name, card.compute_capability, card.multiprocessors, card.threads_per_multiprocessor,
                     card.most_shared_bytes);
}

struct ModelShape {
  const char* name;
  int64_t batch, length, kv, group, head_dim;
};

constexpr ModelShape kGpt2Xl{"gpt2-xl", 8, 1024, 25, 1, 64};
constexpr ModelShape kGptJ{"gpt-j-6b", 2, 2048, 16, 1, 256};
constexpr ModelShape kSmolLm2{"smollm2-135m", 5, 1001, 3, 3, 64};
constexpr ModelShape kLlama8b{"llama-3.1-8b", 1, 8192, 8, 4, 128};
constexpr ModelShape kLlama405b{"llama-3.1-405b", 1, 4096, 8, 16, 128};

constexpr AttentionMask kCausal{.causal = true};

KernelCall call_of(const AttentionGeometry& g) {
  const TensorView q = dense_view(
      {g.dtype,
       {{"batch", g.batch}, {"query", g.queries}, {"kv", g.kv}, {"group", g.group}, {"head_dim", g.head_dim}}});
  const TensorView k =
      dense_view({g.dtype, {{"batch", g.batch}, {"key", g.keys}, {"kv", g.kv}, {"head_dim", g.head_dim}}});
  KernelCall call{
      g.op,
      {q, k, k},
      {q, dense_view({DType::f32, {{"batch", g.batch}, {"kv", g.kv}, {"group", g.group}, {"query", g.queries}}})}};
  const TensorView segments = dense_view({DType::i32, {{"batch", g.batch}, {"key", g.keys}}});
  if (g.op.segmented) call.inputs.insert(call.inputs.end(), 2, segments);
  return call;
}

// cuDNN takes about a second to compile a pass, so each feature is tried in few shapes.
class RealCudnn : public testing::TestWithParam<Card> {
 protected:
  static void SetUpTestSuite() {
    if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr) {
      ASSERT_NE(dlopen(REDCO_EMPTY_DRIVER, RTLD_NOW), nullptr) << dlerror();
    }
  }

  // The plan must give it to cuDNN, and both passes must compile within the planned workspace.
  void expect_accepted(const ModelShape& shape, AttentionMask mask, int64_t segments = 0) {
    const Target target{Backend::cuda, 1, GetParam().compute_capability};
    const Attention op{.scale = 0.125F, .mask = mask, .segmented = segments > 0, .most_segments = segments};
    const int64_t queries = mask.query_offset > 0 ? shape.length / 5 : shape.length;
    const AttentionGeometry attention{op,           DType::bf16, shape.batch, queries,
                                      shape.length, shape.kv,    shape.group, shape.head_dim};
    EXPECT_TRUE(is_cudnn(cuda_attention_choice(target, call_of(attention)).path)) << shape.name;
    for (const bool backward : {false, true}) {
      const FusedProblem problem = fused_problem(target, attention, backward);
      const cuda::FusedAnswer answer = cudnn_->plan(problem, fused_workspace_bytes(problem));
      EXPECT_NE(answer.plan, nullptr) << shape.name << (backward ? ", backward: " : ", forward: ") << answer.refusal;
    }
  }

  void expect_convolution_accepted(ConvolutionProblem problem) {
    const Target target{.backend = Backend::cuda, .compute_capability = GetParam().compute_capability};
    for (const DType dtype : {DType::f32, DType::bf16}) {
      for (const auto makes : {Convolution::Makes::input, Convolution::Makes::weight, Convolution::Makes::output}) {
        problem.dtype = dtype;
        problem.makes = makes;
        const cuda::ConvolutionAnswer answer =
            cudnn_->plan_convolution(problem, convolution_workspace_bytes(target, problem));
        EXPECT_TRUE(answer.run) << name_of(dtype) << ", tensor " << static_cast<int>(makes) << ": " << answer.refusal;
      }
    }
  }

 private:
  std::unique_ptr<cuda::CudnnLibrary> cudnn_ =
      cuda::open_cudnn_for(GetParam().compute_capability, properties_of(GetParam()));
};

TEST_P(RealCudnn, AcceptsConvolutions) {
  constexpr ConvolutionProblem::Along kSame{
      .inputs = 56, .taps = 3, .outputs = 56, .stride = 1, .dilation = 1, .padding = 1};
  expect_convolution_accepted({.rows = 8, .groups = 1, .in = 64, .out = 64, .down = kSame, .across = kSame});
}

TEST_P(RealCudnn, AcceptsCausalRows) {
  expect_accepted(kLlama8b, kCausal);
  expect_accepted(kSmolLm2, kCausal);
}

TEST_P(RealCudnn, AcceptsAWindowAndNoMask) {
  expect_accepted(kLlama405b, {.causal = true, .window = 1024});
  expect_accepted(kGpt2Xl, {});
}

TEST_P(RealCudnn, AcceptsSomeOfTheQueries) {
  expect_accepted(kSmolLm2, {.causal = true, .query_offset = 405});
  expect_accepted(kLlama8b, {.causal = true, .window = 1024, .query_offset = 2048});
}

INSTANTIATE_TEST_SUITE_P(RealCards, RealCudnn, testing::ValuesIn(kCards),
                         [](const auto& each) { return each.param.name; });

class RealCudnnOnHopper : public RealCudnn {};

TEST_P(RealCudnnOnHopper, AcceptsHeadsOf256) {
  expect_accepted(kGptJ, kCausal);
  expect_accepted(kGptJ, kCausal, /*segments=*/8);
}

INSTANTIATE_TEST_SUITE_P(RealH100, RealCudnnOnHopper, testing::Values(kCards[3]));

class RealRaggedCudnn : public RealCudnn {};

TEST_P(RealRaggedCudnn, AcceptsPackedRows) {
  expect_accepted(kLlama8b, kCausal, /*segments=*/8);
  expect_accepted(kSmolLm2, {.causal = true, .window = 256}, /*segments=*/25);
  expect_accepted(kGpt2Xl, {}, /*segments=*/1);
}

INSTANTIATE_TEST_SUITE_P(RealCards, RealRaggedCudnn, testing::Values(kCards[3], kCards[4]),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace redco
