#include "cli/machine.h"

#include <algorithm>

#include "backends/cuda/cuda_device.h"
#include "backends/mpi/communicator.h"
#include "cli/launch/binding.h"
#include "cli/launch/host_limits.h"
#include "core/base/encoding.h"
#include "core/base/text.h"

namespace redco {
namespace {

int pinned_devices(const JobSpec& spec) {
  const ParallelPins& pins = spec.parallel;
  int64_t devices = 1;
  for (const std::optional<int> degree : {pins.data, pins.tensor, pins.pipeline, pins.context}) {
    devices *= degree.value_or(1);
    if (devices > kMostDevices) fail_input("{}redco plans for at most {} devices", spec.at("parallel"), kMostDevices);
  }
  return static_cast<int>(devices);
}

// A saved plan and the ranks that were started each fix the count, and must agree with the spec.
void adopt_device_count(JobSpec& spec, const std::optional<GivenRanks>& given) {
  if (!spec.plan.empty()) {
    const int devices = read_plan_devices(read_text_file(spec.plan), spec.plan.string());
    if (spec.devices.value_or(devices) != devices) {
      fail_input("{}{} is a plan for {}, and the job asks for {}; remove 'devices', or plan again", spec.at("plan"),
                 spec.plan.string(), counted(devices, "device"), spec.devices.value_or(0));
    }
    spec.devices = devices;
  }
  if (given && spec.devices.value_or(given->count) != given->count) {
    fail_input("{}the job is for {}, and was started as {}; start it with -n {}, or add devices={}", spec.at("devices"),
               counted(spec.devices.value_or(0), "device"), counted(given->count, "rank"), spec.devices.value_or(0),
               given->count);
  }
  if (given) spec.devices = given->count;
  if (spec.devices > kMostDevices) fail_input("{}redco plans for at most {} devices", spec.at("devices"), kMostDevices);
}

// All that there are, unless the pinned degrees call for another number.
int settle_device_count(JobSpec& spec, int available) {
  const ParallelPins& pins = spec.parallel;
  const int pinned = pinned_devices(spec);
  const bool is_all_pinned = pins.data && pins.tensor && pins.pipeline && pins.context;
  const int devices = spec.devices.value_or(available % pinned == 0 && !is_all_pinned ? available : pinned);
  if (devices % pinned != 0 || (is_all_pinned && devices != pinned)) {
    fail_input("{}the pinned degrees multiply to {}, and there are {}", spec.at("parallel"), pinned,
               counted(devices, "device"));
  }
  spec.devices = devices;
  return devices;
}

Cluster preset_machine(JobSpec& spec, const std::string& name) {
  std::optional<Cluster> cluster = preset_cluster(name);
  if (!cluster) {
    fail_input("{}there is no preset '{}'; there are {}", spec.at("cluster.gpu"), name, join(preset_names(), ", "));
  }
  const ClusterSpec& given = spec.cluster;
  const double usual_gbps = cluster->between_hosts.bytes_per_second * cluster->devices_per_host * 8 / 1e9;
  cluster->devices_per_host = given.gpus_per_node.value_or(cluster->devices_per_host);
  cluster->host_memory_bytes = given.host_memory_bytes.value_or(cluster->host_memory_bytes);
  set_network(*cluster, given.network_gbps.value_or(usual_gbps));
  settle_device_count(spec, cluster->devices_per_host);
  return *cluster;
}

Cluster gpu_machine(JobSpec& spec, const GpuSurvey& survey, const std::optional<GivenRanks>& given) {
  const int visible = static_cast<int>(survey.gpus.size());
  const int devices = settle_device_count(spec, visible);
  if (!given && devices > visible) {
    fail_input("{}the job asks for {}, and this machine shows {}. Lower 'devices', plan for other hardware with "
               "cluster.gpu, or start the ranks on several hosts with mpirun.",
               spec.at("devices"), counted(devices, "device"), counted(visible, "GPU"));
  }
  Cluster cluster = cluster_like(survey.gpus[0].name, survey.gpus[0].compute_capability);
  cluster.devices_per_host = given ? given->on_this_host : devices;
  cluster.host_memory_bytes = free_host_memory_bytes();
  cluster.device_memory_bytes = survey.gpus[0].total_bytes;
  for (int index = 0; index < std::min(visible, cluster.devices_per_host); ++index) {
    const GpuInfo& gpu = survey.gpus[index];
    if (!gpu.problem.empty()) fail_run("{}", gpu.problem);
    cluster.device_memory_bytes = std::min(cluster.device_memory_bytes, gpu.free_bytes.value_or(gpu.total_bytes));
    if (index > 0 && survey.gpus[0].links[index] != PeerLink::nvlink) {
      cluster.within_host.bytes_per_second =
          std::min(cluster.within_host.bytes_per_second, cluster.to_host_memory.bytes_per_second);
    }
  }
  return cluster;
}

Cluster cpu_machine(JobSpec& spec, const std::optional<GivenRanks>& given) {
  if (spec.parallel.offload.value_or(false)) {
    fail_input("{}offload moves state from a GPU to its host, and this job runs on the CPU; remove it",
               spec.at("parallel.offload"));
  }
  const int devices = settle_device_count(spec, socket_count());
  return given ? cpu_cluster(given->on_this_host, given->threads, free_host_memory_bytes())
               : cpu_cluster(devices, threads_per_rank(devices), free_host_memory_bytes());
}

Cluster find_cluster(JobSpec& spec, Purpose purpose, const std::optional<GivenRanks>& given, const Notify& notify) {
  if (spec.cluster.gpu) {
    if (purpose == Purpose::training || spec.backend == BackendKind::cpu) {
      fail_input("{}a preset is for the dry run of a job on GPUs; remove 'cluster' to use this machine",
                 spec.at("cluster"));
    }
    return preset_machine(spec, *spec.cluster.gpu);
  }
  if (spec.backend == BackendKind::cpu) return cpu_machine(spec, given);
  const GpuSurvey survey = survey_gpus(SurveyDepth::gpus);
  if (survey.problem.empty()) return gpu_machine(spec, survey, given);
  if (spec.backend == BackendKind::cuda) {
    fail_input("{}backend is cuda, but {}{}", spec.at("backend"), survey.problem,
               purpose == Purpose::dry_run ? " To plan without a GPU, add cluster.gpu=h100-80gb or another preset." : "");
  }
  notify("using the CPU, because " + survey.problem);
  return cpu_machine(spec, given);
}

}  // namespace

Cluster settle_machine(JobSpec& spec, Purpose purpose, const std::optional<GivenRanks>& given, const Notify& notify) {
  adopt_device_count(spec, given);
  Cluster cluster = find_cluster(spec, purpose, given, notify);
  const bool is_gpu = cluster.target.backend == Backend::cuda;
  spec.backend = is_gpu ? BackendKind::cuda : BackendKind::cpu;
  spec.precision = spec.precision.value_or(is_gpu ? DType::bf16 : DType::f32);
  cluster.mpi_bytes = mpi_resident_bytes(std::min(cluster.devices_per_host, spec.devices.value_or(1)));
  cluster.target.deterministic = spec.full_determinism;
  if (const std::optional<int64_t> cap = spec.memory_per_device_bytes) {
    // A dry run may ask about a larger machine.
    cluster.device_memory_bytes = purpose == Purpose::dry_run ? *cap : std::min(*cap, cluster.device_memory_bytes);
  }
  return cluster;
}

}  // namespace redco
