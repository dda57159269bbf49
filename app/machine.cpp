#include "app/machine.h"

#include <algorithm>
#include <fstream>

#include "app/hosts.h"
#include "app/launch/binding.h"
#include "app/launch/host_limits.h"
#include "backends/cuda/cuda_device.h"
#include "backends/processes/communicator.h"
#include "core/base/encoding.h"
#include "core/base/environment.h"
#include "core/base/hash.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/cost/cluster_file.h"
#include "core/plan/plan_json.h"

namespace redco {
namespace {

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
  if (given && spec.fewest_devices) {
    fail_input("{}the ranks are given, so redco cannot take the fewest; `redco plan` tells how many to ask for",
               spec.at("devices"));
  }
  if (given && spec.devices.value_or(given->count) != given->count) {
    fail_input("{}the job is for {}, and was started as {}; start it with -n {}, or add devices={}", spec.at("devices"),
               counted(spec.devices.value_or(0), "device"), counted(given->count, "rank"), spec.devices.value_or(0),
               given->count);
  }
  if (given) spec.devices = given->count;
  if (spec.devices > kMostDevices) fail_input("{}redco plans for at most {} devices", spec.at("devices"), kMostDevices);
}

// By default the job takes all available devices, unless its pinned degrees call for another number.
int settle_device_count(JobSpec& spec, int available) {
  const ParallelPins& pins = spec.parallel;
  const int64_t pinned = pins.degree_product();
  if (pinned > kMostDevices) fail_input("{}redco plans for at most {} devices", spec.at("parallel"), kMostDevices);
  if (spec.fewest_devices) return *(spec.devices = available);
  const int devices = spec.devices.value_or(pins.allows(available) ? available : static_cast<int>(pinned));
  if (!pins.allows(devices)) {
    fail_input("{}the pinned degrees multiply to {}, and there are {}", spec.at("parallel"), pinned,
               counted(devices, "device"));
  }
  spec.devices = devices;
  return devices;
}

// The hardware that a dry run asks about: a preset or a cluster file, with the spec's changes.
Cluster described_machine(JobSpec& spec) {
  const ClusterSpec& given = spec.cluster;
  std::optional<Cluster> cluster = given.gpu ? preset_cluster(*given.gpu) : read_cluster_file(given.path);
  if (const std::string_view reason = why_card_cannot_train(given.gpu.value_or("")); !reason.empty()) {
    fail_input("{}redco cannot train on the {}: {}", spec.at("cluster.gpu"), given.gpu.value_or(""), reason);
  }
  if (!cluster) {
    fail_input("{}there is no preset '{}'. Take the most like it, and set memory_per_device; there are {}",
               spec.at("cluster.gpu"), given.gpu.value_or(""), join(preset_names(), ", "));
  }
  const double usual_gbps = cluster->between_hosts.bytes_per_second * cluster->devices_per_host * 8 / 1e9;
  cluster->devices_per_host = given.gpus_per_node.value_or(cluster->devices_per_host);
  cluster->host_memory_bytes = given.host_memory_bytes.value_or(cluster->host_memory_bytes);
  set_network(*cluster, given.network_gbps.value_or(usual_gbps));
  constexpr int kMostOnOffer = 16384;
  spec.weighs_device_hours = given.gpu && !spec.devices && !spec.fewest_devices;
  spec.fewest_devices = spec.fewest_devices || spec.weighs_device_hours;
  const bool is_gpu = cluster->target.backend == Backend::cuda;
  settle_device_count(spec, spec.fewest_devices && is_gpu ? kMostOnOffer : cluster->devices_per_host);
  return *cluster;
}

Cluster gpu_machine(JobSpec& spec, const GpuSurvey& survey, const std::optional<GivenRanks>& given) {
  const int visible = static_cast<int>(survey.gpus.size());
  const int devices = settle_device_count(spec, visible);
  const bool may_share = is_variable_on(kShareGpuVariable);
  if (!given && devices > visible && !may_share) {
    fail_input(
        "{}the job asks for {}, and this machine shows {}. Lower 'devices', plan for other hardware with "
        "cluster.gpu, or name several machines in 'hosts'.",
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
  if (may_share) cluster.device_memory_bytes /= ceil_div(cluster.devices_per_host, visible);
  return cluster;
}

Cluster cpu_machine(JobSpec& spec, const std::optional<GivenRanks>& given) {
  const auto tactic = std::ranges::find(spec.tactics, TacticKind::offload, &TacticSpec::kind);
  if (spec.parallel.offload.value_or(false) || tactic != spec.tactics.end()) {
    fail_input("{}offload moves state from a GPU to its host, and this job runs on the CPU; remove it",
               spec.at(tactic == spec.tactics.end() ? "parallel.offload"
                                                    : fmt::format("tactics.{}", tactic - spec.tactics.begin())));
  }
  const int devices = settle_device_count(spec, spec.fewest_devices ? threads_per_rank(1) : socket_count());
  return given ? cpu_cluster(given->on_this_host, given->threads, free_host_memory_bytes())
               : cpu_cluster(devices, threads_per_rank(devices), free_host_memory_bytes());
}

Cluster this_machine(JobSpec& spec, bool is_dry_run, const std::optional<GivenRanks>& given, const Notify& notify) {
  if (spec.backend == BackendKind::cpu) return cpu_machine(spec, given);
  const GpuSurvey survey = survey_gpus(SurveyDepth::gpus);
  if (survey.problem.empty()) return gpu_machine(spec, survey, given);
  if (spec.backend == BackendKind::cuda) {
    fail_input("{}backend is cuda, but {}{}", spec.at("backend"), survey.problem,
               is_dry_run ? " To plan without a GPU, add cluster.gpu=h100-80gb or another preset." : "");
  }
  notify("using the CPU, because " + survey.problem);
  return cpu_machine(spec, given);
}

Cluster find_cluster(JobSpec& spec, bool is_dry_run, const std::optional<GivenRanks>& given, const Notify& notify) {
  if (spec.cluster.gpu && (!is_dry_run || spec.backend == BackendKind::cpu)) {
    fail_input("{}a preset is for the dry run of a job on GPUs; remove 'cluster' to use this machine",
               spec.at("cluster"));
  }
  if ((spec.cluster.gpu || !spec.cluster.path.empty()) && is_dry_run) return described_machine(spec);

  Cluster cluster = this_machine(spec, is_dry_run, given, notify);
  if (cluster.target.backend == Backend::cpu && is_shared_memory_disabled())
    cluster.within_host = cluster.between_hosts;
  if (!spec.cluster.path.empty()) {
    const Cluster described = read_cluster_file(spec.cluster.path);
    if (described.target.backend != cluster.target.backend) {
      fail_input("{}{} was measured on the {} back end, and this job runs on {}; remove 'cluster', or profile again",
                 spec.at("cluster"), spec.cluster.path.string(), name_of(described.target.backend),
                 name_of(cluster.target.backend));
    }
    adopt_rates(cluster, described);
  } else if (std::error_code ignored; std::filesystem::exists(cached_profile(cluster), ignored)) {
    try {
      adopt_rates(cluster, read_cluster_file(cached_profile(cluster)));
    } catch (const Error& error) {
      notify(fmt::format("this machine's profile is not used: {}", error.what()));
    }
  }
  return cluster;
}

// For a dry run, which takes the hosts to be like this machine.
GivenRanks ranks_on_hosts(const JobSpec& spec) {
  const std::vector<HostRanks> hosts = place_ranks(spec);
  GivenRanks given{0, hosts.front().ranks, threads_per_rank(hosts.front().ranks)};
  for (const HostRanks& host : hosts) given.count += host.ranks;
  return given;
}

Cluster settle(JobSpec& spec, bool is_dry_run, const std::optional<GivenRanks>& given, const Notify& notify) {
  if (!given && spec.hosts != HostsSpec{}) return settle(spec, is_dry_run, ranks_on_hosts(spec), notify);
  adopt_device_count(spec, given);
  Cluster cluster = find_cluster(spec, is_dry_run, given, notify);
  const bool is_gpu = cluster.target.backend == Backend::cuda;
  spec.backend = is_gpu ? BackendKind::cuda : BackendKind::cpu;
  spec.precision = spec.precision.value_or(is_gpu ? DType::bf16 : DType::f32);
  cluster.mpi_bytes = traffic_resident_bytes(std::min(cluster.devices_per_host, spec.devices.value_or(1)));
  cluster.target.deterministic = spec.full_determinism;
  if (const std::optional<int64_t> cap = spec.memory_per_device_bytes) {
    // A dry run may ask about a larger machine.
    cluster.device_memory_bytes = is_dry_run ? *cap : std::min(*cap, cluster.device_memory_bytes);
  }
  return cluster;
}

}  // namespace

Path cached_profile(const Cluster& cluster) {
  // A home folder may be shared by machines that differ.
  std::ifstream processors("/proc/cpuinfo");
  std::string processor;
  while (std::getline(processors, processor) && !processor.starts_with("model name")) continue;
  const std::string identity =
      fmt::format("{} {} {} {}", processor, cluster.device_name, cluster.devices_per_host, is_shared_memory_disabled());
  return user_cache_folder() / "redco" / "profiles" / fmt::format("{:016x}.yaml", hash_bytes(identity));
}

Cluster settle_machine(JobSpec& spec, const std::optional<GivenRanks>& given, const Notify& notify) {
  return settle(spec, /*is_dry_run=*/false, given, notify);
}

Cluster foresee_machine(JobSpec& spec, const Notify& notify) {
  return settle(spec, /*is_dry_run=*/true, std::nullopt, notify);
}

}  // namespace redco
