// redco doctor: what this machine has, whether it computes and communicates rightly, and what to mend.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "app/hardware.h"
#include "app/launch/binding.h"
#include "app/launch/host_limits.h"
#include "app/launch/launcher.h"
#include "app/launch/rank.h"
#include "app/self_check.h"
#include "backends/cpu/cpu_device.h"
#include "backends/cuda/cuda_device.h"
#include "backends/mpi/world.h"
#include "cli/commands.h"
#include "cli/output/terminal.h"
#include "core/base/environment.h"
#include "core/base/release.h"
#include "core/base/text.h"
#include "core/device/cuda_memory.h"
#include "core/device/share.h"

namespace redco {
namespace {

class Checkup {
 public:
  static void show(std::string_view subject, std::string_view text) {
    print_result(fmt::format("{:12}{}\n", subject, text));
  }

  void fault(std::string_view subject, const std::string& text) {
    show(subject, "FAULT: " + text);
    ++faults_;
  }

  // An error from `check` is a finding, and the examination goes on.
  void attempt(std::string_view subject, const std::function<void()>& check) {
    try {
      check();
    } catch (const Error& error) {
      fault(subject, error.what());
    }
  }

  int faults() const { return faults_; }

 private:
  int faults_ = 0;
};

void examine_kernels(Checkup& checkup, std::string_view subject, Device& device) {
  const KernelReport report = check_kernels(device);
  for (const std::string& fault : report.faults) checkup.fault(subject, fault);
  Checkup::show(subject,
                fmt::format("{} of {} kernel checks pass", report.cases - std::ssize(report.faults), report.cases));
}

// The reserves are estimates, and a job plans again if they fall short, so this is no fault.
void show_reserve(std::string_view holder, int64_t measured_bytes, int64_t reserved_bytes) {
  Checkup::show("memory", fmt::format("{}: {} MiB measured, {} MiB reserved", holder, measured_bytes / kMiB,
                                      reserved_bytes / kMiB));
}

// All ranks call this together, with the world's communicator made.
void measure_traffic_memory(World& world, Device& gpu, Communicator& communicator) {
  std::vector<int> peers;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (rank != world.rank()) peers.push_back(rank);
  }
  communicator.connect({}, peers);
  const std::vector<GpuMemory> ranks = all_gather_values(world, measure_gpu_memory(gpu));
  const std::vector<GpuInfo> gpus = survey_gpus(SurveyDepth::gpus).gpus;
  const std::string uuid = gpus.at(gpu_index_for(world.host_rank(), static_cast<int>(gpus.size()))).uuid;
  // Ranks that share a GPU each see the memory that all of them take.
  const int64_t sharers = std::ranges::count(world.gather(uuid), uuid);
  if (world.rank() != 0) return;
  const auto most = [&](int64_t GpuMemory::*account) {
    return std::ranges::max(ranks, {}, account).*account / sharers;
  };
  show_reserve("communicator", most(&GpuMemory::communicator_bytes), nccl_communicator_bytes(gpu.target()));
  show_reserve("peer", most(&GpuMemory::peer_bytes) / std::max(world.host_size() - 1, 1),
               nccl_peer_bytes(gpu.target()));
}

std::string describe_links(const GpuSurvey& survey, size_t index) {
  constexpr std::array kNames = {"through the host", "PCIe", "NVLink"};
  std::vector<std::string> links;
  for (size_t peer = 0; peer < survey.gpus.size(); ++peer) {
    if (peer == index) continue;
    links.push_back(fmt::format("{} to GPU {}", kNames.at(static_cast<size_t>(survey.gpus[index].links[peer])), peer));
  }
  return links.empty() ? "" : "; " + join(links, ", ");
}

// Returns how many GPUs can be used.
int examine_gpus(Checkup& checkup) {
  const GpuSurvey survey = survey_gpus();
  if (!survey.runtime_version.empty()) Checkup::show("CUDA", survey.runtime_version + " in this build");
  if (!survey.driver_version.empty()) Checkup::show("driver", "runs CUDA up to " + survey.driver_version);
  for (const LibraryInfo* library : {&survey.cublas, &survey.cudnn, &survey.nccl}) {
    if (library->name.empty()) continue;
    Checkup::show(library->name, library->problem.empty() ? library->version + ", " + library->path : library->problem);
  }
  if (survey.gpus.empty()) {
    Checkup::show("GPUs", "none, so jobs run on the CPU: " + survey.problem);
    return 0;
  }

  const int count = static_cast<int>(survey.gpus.size());
  const int faults_before = checkup.faults();
  for (int index = 0; index < count; ++index) {
    const GpuInfo& gpu = survey.gpus[index];
    const std::string subject = fmt::format("GPU {}", index);
    Checkup::show(subject, fmt::format("{}, sm_{}, {} free of {}{}", gpu.name, gpu.compute_capability,
                                       gpu.free_bytes ? format_bytes(*gpu.free_bytes) : "some",
                                       format_bytes(gpu.total_bytes), describe_links(survey, index)));
    checkup.attempt(subject, [&] {
      const std::unique_ptr<Device> device = make_cuda_device(index, count, /*deterministic=*/false, print_note);
      examine_kernels(checkup, subject, *device);
      const GpuMemory memory = measure_gpu_memory(*device);
      show_reserve("context", gpu.free_bytes.value_or(gpu.total_bytes) - memory.opened_free_bytes, kCudaContextBytes);
      show_reserve("libraries", memory.library_bytes(), kCudaLibraryBytes);
    });
  }
  return checkup.faults() == faults_before ? count : 0;
}

// One all-reduce, whose right answer each rank knows.
void check_collective(World& world, bool on_gpus) {
  constexpr int64_t kCount = 1 << 20;
  constexpr int64_t kBytes = kCount * sizeof(float);
  bind_rank(world.host_rank(), world.host_size(), ignore_note);
  const auto device = on_gpus ? make_cuda_device(world.host_rank(), world.host_size(), false) : make_cpu_device(1);
  const auto communicator = open_communicator(world, *device, print_error);
  if (on_gpus && world.size() > 1) measure_traffic_memory(world, *device, *communicator);
  std::vector<int> members(world.size());
  std::iota(members.begin(), members.end(), 0);
  const GroupId group = communicator->add_group(members);

  const Memory data = device->allocate(kBytes);
  const Memory host = device->allocate_host(kBytes);
  const std::span values(reinterpret_cast<float*>(host.get()), kCount);
  for (int64_t index = 0; index < kCount; ++index) values[index] = static_cast<float>(index % 251 + world.rank());
  device->upload(Stream::communication, data.get(), host.get(), kBytes);
  communicator->run(Stream::communication, {.group = group, .transfers = {{data.get(), data.get(), {kCount}}}});
  device->download(Stream::communication, host.get(), data.get(), kBytes);
  device->synchronize();
  const int64_t rank_sum = std::reduce(members.begin(), members.end());
  for (int64_t index = 0; index < kCount; ++index) {
    if (values[index] == static_cast<float>(index % 251 * world.size() + rank_sum)) continue;
    fail_run("rank {} got a wrong sum at element {}. {}", world.rank(), index,
             on_gpus ? "If NCCL_P2P_DISABLE=1 mends it, turn off ACS or the IOMMU for the GPUs."
                     : "See whether REDCO_SHM_DISABLE=1 mends it.");
  }
  world.barrier();
  if (world.rank() != 0) return;
  Checkup::show("collective",
                fmt::format("an all-reduce among {} is right", counted(world.size(), on_gpus ? "GPU" : "CPU rank")));
}

}  // namespace

int run_doctor() {
  if (const std::optional<RankIdentity> rank = detect_rank()) {
    const bool on_gpus = rank->starter == Starter::launcher ? attach_to_launcher() == name_of(Backend::cuda)
                                                            : survey_gpus().problem.empty();
    check_collective(*join_world(*rank), on_gpus);
    return 0;
  }

  Checkup checkup;
  Checkup::show("redco", release_number());
  Checkup::show("MPI", mpi_library_version() + ", for jobs on several hosts");
  const int threads = threads_per_rank(1);
  Checkup::show("CPU", fmt::format("{} in {}, {} free", counted(threads, "core"), counted(socket_count(), "socket"),
                                   format_bytes(free_host_memory_bytes())));
  checkup.attempt("CPU", [&] { examine_kernels(checkup, "CPU", *make_cpu_device(threads)); });
  const int gpus = examine_gpus(checkup);
  int code = 0;
  checkup.attempt("collective", [&] {
    const Backend backend = gpus > (is_variable_on(kShareGpuVariable) ? 0 : 1) ? Backend::cuda : Backend::cpu;
    code = launch_ranks(std::max(gpus, 2), std::vector<std::string>{"doctor"}, name_of(backend));
  });
  if (code != 0) return code;
  print_result(checkup.faults() == 0 ? "All is well.\n" : counted(checkup.faults(), "fault") + " to mend.\n");
  return checkup.faults() == 0 ? 0 : static_cast<int>(ErrorKind::run_failed);
}

}  // namespace redco
