// The CUDA device on machines that are short of something, and what it promises about a step.
#include "core/base/units.h"
#include "core/device/check/kernel_check.h"
#include "core/device/cuda_attention.h"
#include "core/device/workspace.h"
#include "core/ir/ops/fused/attention.h"
#include "tests/cuda/anywhere/checks.h"
#include "tests/cuda/doubles/fake_gpus.h"
#include "tests/support/errors.h"

namespace redco {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::string opening_error(int host_rank = 0, int host_size = 1) {
  return error_of([&] { make_cuda_device(host_rank, host_size, false); }, ErrorKind::run_failed);
}

TEST(GpuSurvey, DescribesEachGpuAndLibrary) {
  const FakeGpus gpus({.count = 2, .memory_bytes = kGiB, .nccl = FakeLibrary::missing});
  const auto device = make_cuda_device(1, 2, false);
  const Memory memory = device->allocate(kMiB);
  const GpuSurvey survey = survey_gpus();
  EXPECT_EQ(survey.problem, "");
  EXPECT_EQ(survey.driver_version, "99.0");
  ASSERT_EQ(survey.gpus.size(), 2);
  const GpuInfo& gpu = survey.gpus[1];
  EXPECT_EQ(gpu.uuid, "GPU-00000000-0000-0000-0000-000000000001");
  EXPECT_EQ(gpu.compute_capability, 90);
  EXPECT_EQ(gpu.total_bytes, kGiB);
  EXPECT_EQ(gpu.free_bytes, kGiB - kMiB);
  EXPECT_THAT(gpu.links, ElementsAre(PeerLink::nvlink, PeerLink::none));
  EXPECT_EQ(survey.cudnn.problem, "");
  EXPECT_EQ(survey.nccl.problem, "NCCL did not load.");
}

TEST(GpuSurvey, GivesTheSameReasonAsOpeningWould) {
  const std::pair<FakeGpuOptions, const char*> machines[] = {
      {{.driver_version = 0}, "no NVIDIA driver"},
      {{.driver_version = 11080}, "the NVIDIA driver runs CUDA 11.8 at most"},
      {{.count = 0}, "shows this process no GPU"},
      {{.compute_capability = 75}, "GPU 0 (Fake H100) is too old: it has compute capability 7.5"},
      {{.cublas = FakeLibrary::missing}, "cuBLASLt did not load"},
  };
  for (const auto& [options, reason] : machines) {
    const FakeGpus gpus(options);
    EXPECT_THAT(survey_gpus().problem, HasSubstr(reason));
    EXPECT_EQ(opening_error(), survey_gpus().problem);
  }
}

TEST(CudaDevice, SaysWhenItsGpuIsBusy) {
  const FakeGpus gpus({.count = 2, .busy = true});
  EXPECT_THAT(opening_error(1, 2), HasSubstr("GPU 1 (Fake H100) is busy"));
}

TEST(CudaDevice, SaysWhenARankSeesTooFewGpus) {
  const FakeGpus gpus({.count = 2});
  EXPECT_THAT(opening_error(2, 4), HasSubstr("runs 4 ranks, but its rank 2 sees only 2 GPUs"));
}

TEST(CudaDevice, TakesTheOnlyGpuThatASchedulerShowsIt) {
  const FakeGpus gpus;
  EXPECT_EQ(make_cuda_device(3, 4, true)->target().compute_capability, 90);
}

TEST(CudaDevice, GivesZeroedAlignedMemoryAndRemembersItsPeak) {
  const FakeGpus gpus({.memory_bytes = 4 * kMiB});
  const auto device = make_cuda_device(0, 1, false);
  {
    const Memory memory = device->allocate(3 * kMiB);
    const Memory host = device->allocate_host(2);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(host.get()) % kBufferAlignment, 0);
    device->download(Stream::copy, host.get(), memory.get() + kMiB, 1);
    device->synchronize();
    EXPECT_THAT((std::array{host.get()[0], host.get()[1]}), testing::Each(std::byte{0}));
    EXPECT_THAT(error_of([&] { device->allocate(2 * kMiB); }, ErrorKind::does_not_fit),
                HasSubstr("has 1.00 MiB free of 4.00 MiB, and this job needs 2.00 MiB more"));
  }
  EXPECT_EQ(device->peak_bytes(), 3 * kMiB);
}

TEST(CudaDevice, NeitherWaitsNorAllocatesNorPlansOnceItHasPrepared) {
  const FakeGpus gpus;
  const auto device = make_cuda_device(0, 1, false);
  std::vector<KernelCall> calls;
  std::vector<Memory> memories;
  for (KernelCase& test : kernel_cases(1, Coverage::quick)) {
    for (auto* views : {&test.call.inputs, &test.call.outputs}) {
      for (TensorView& view : *views) view.data = memories.emplace_back(device->allocate(view.span_bytes())).get();
    }
    test.call.workspace = memories.emplace_back(device->allocate(workspace_bytes(device->target(), test.call))).get();
    device->prepare(test.call);
    calls.push_back(test.call);
  }
  const FakeGpuCounts before = gpus.counts();
  EXPECT_EQ(before.kernels + before.fused_attentions, 0);
  EXPECT_GT(before.products, 0);  // only a launch loads one of cuBLASLt's kernels
  for (const KernelCall& call : calls) device->launch(Stream::compute, call);
  const FakeGpuCounts after = gpus.counts();
  EXPECT_EQ(after.host_waits, before.host_waits);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.plans, before.plans);
  EXPECT_GT(after.flash_attentions, 0);
}

struct NotingDevice {
  std::vector<std::string> notes;
  std::unique_ptr<Device> device =
      make_cuda_device(0, 1, false, [this](const std::string& note) { notes.push_back(note); });
};

TEST(CudaDevice, AttendsByItselfWithoutCudnnAndSaysSoOnce) {
  const FakeGpus gpus({.cudnn = FakeLibrary::missing});
  const NotingDevice gpu;
  expect_kernels_right(*gpu.device, 1, Coverage::full, "attention_grad/causal_window/bf16/aligned");
  EXPECT_GT(gpus.counts().flash_attentions, 0);
  EXPECT_THAT(gpu.notes,
              ElementsAre("attention runs on redco's own kernels, which may be slower: cuDNN did not load."));
}

TEST(CudaDevice, AttendsByItselfInAPassThatCudnnRefuses) {
  const FakeGpus gpus({.cudnn = FakeLibrary::refusing});
  const NotingDevice gpu;
  expect_kernels_right(*gpu.device, 1, Coverage::full, "attention_grad/causal/bf16/aligned");
  EXPECT_EQ(gpus.counts().flash_attentions, 1);
  EXPECT_THAT(gpu.notes, ElementsAre(HasSubstr("cuDNN refused it: no engine")));
}

TEST(CudaDevice, MultipliesByItselfWhatCublasRefuses) {
  const FakeGpus gpus({.cublas = FakeLibrary::refusing});
  const NotingDevice gpu;
  expect_kernels_right(*gpu.device, 1, Coverage::full, "contract");
  expect_kernels_right(*gpu.device, 1, Coverage::quick, "attention");
  EXPECT_EQ(gpus.counts().products, 0);
  EXPECT_THAT(gpu.notes, Contains(HasSubstr("cuBLASLt has no kernel for a bf16 product of 19 x 37 x 29")));
}

TEST(CudaAttention, TakesThePathThatTheDryRunNames) {
  const FakeGpus gpus;
  const auto device = make_cuda_device(0, 1, false);
  using enum AttentionPath;
  std::map<std::string, AttentionChoice> choices;
  for (const KernelCase& test : kernel_cases(1)) {
    if (!test.name.starts_with("attention")) continue;
    const AttentionChoice choice = choices[test.name] = cuda_attention_choice(device->target(), test.call);
    if (!test.aligned) continue;
    const FakeGpuCounts before = gpus.counts();
    EXPECT_TRUE(repeats_exactly(*device, test));
    EXPECT_EQ(gpus.counts().fused_attentions > before.fused_attentions, is_cudnn(choice.path)) << test.name;
    EXPECT_EQ(gpus.counts().flash_attentions > before.flash_attentions, choice.path == flash) << test.name;
  }
  EXPECT_EQ(choices.at("attention_grad/causal_window/bf16/aligned").path, cudnn);
  EXPECT_EQ(choices.at("attention_grad/causal_segments_dropout/bf16/aligned").path, flash);
  EXPECT_EQ(choices.at("attention_grad/few_segments/bf16/aligned").path, ragged);
  EXPECT_EQ(choices.at("attention_grad/causal_some_queries/bf16/aligned").path, cudnn);
  EXPECT_EQ(choices.at("attention/causal/fp32/aligned").reason, "it is in fp32");
  EXPECT_EQ(choices.at("attention/causal/bf16/odd").reason, "its head size is not a multiple of 8");
}

}  // namespace
}  // namespace redco
