// redco profile: measures the ranks that a job would run on.
#include "core/runtime/profile.h"

#include "backends/mpi/world.h"
#include "cli/commands.h"
#include "cli/hardware.h"
#include "cli/hosts.h"
#include "cli/launch/binding.h"
#include "cli/launch/rank.h"
#include "cli/machine.h"
#include "cli/terminal.h"
#include "core/base/text.h"
#include "core/cost/cluster_file.h"

namespace redco {
namespace {

std::string describe_link(const Link& link) {
  return fmt::format("{}/s, {:.0f} us a message; computation beside it loses {:.0f}% of its time",
                     format_bytes(static_cast<int64_t>(link.bytes_per_second)), link.latency_seconds * 1e6,
                     link.interference * 100);
}

std::string describe_cluster(const Cluster& cluster, int ranks) {
  std::vector<std::vector<std::string>> lines;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const KernelRate& rate = cluster.measured.at({std::string(Contract::kName), dtype});
    lines.push_back(
        {fmt::format("{} products", name_of(dtype)), fmt::format("{:.0f} GFLOP/s", 1e-9 / rate.seconds_per_flop)});
  }
  const KernelRate& update = cluster.measured.at({std::string(Update::kName), DType::f32});
  lines.push_back({"memory", format_bytes(static_cast<int64_t>(1 / update.seconds_per_byte)) + "/s"});
  if (cluster.devices_per_host > 1) lines.push_back({"within a host", describe_link(cluster.within_host)});
  if (ranks > cluster.devices_per_host) lines.push_back({"between hosts", describe_link(cluster.between_hosts)});
  return fmt::format("{} x {}, each:\n{}", ranks, cluster.device_name, format_table(lines, 2));
}

// It measures what is there, whatever the job says of other hardware or plans.
JobSpec load_for_profile(const JobArguments& arguments) {
  JobSpec spec = load_spec(arguments.file, arguments.overrides);
  spec.cluster = {};
  spec.memory_per_device_bytes.reset();
  spec.fewest_devices = false;
  spec.deadline_seconds.reset();
  return spec;
}

void profile_rank(const RankIdentity& identity, const JobArguments& arguments, const Path& output) {
  const std::string orders = identity.starter == Starter::launcher ? attach_to_launcher() : "";
  const std::unique_ptr<World> world = join_mpi_world();
  const int threads = bind_rank(world->host_rank(), world->host_size(), notes_of(*world));
  JobSpec spec = orders.empty() ? load_for_profile(arguments) : spec_from_yaml(orders);
  const Cluster described =
      settle_machine(spec, Purpose::training, GivenRanks{world->size(), world->host_size(), threads}, notes_of(*world));
  Hardware hardware(spec, *world, threads, nullptr, /*overlaps=*/true);
  const Cluster cluster =
      measure_cluster(described, {*world, hardware.device(), hardware.communicator()}, hardware.stopwatch());
  if (world->rank() != 0) return;

  if (!output.empty()) write_file(output, to_yaml(cluster));
  print_result(describe_cluster(cluster, world->size()));
  try {
    make_folder(cached_profile(cluster).parent_path());
    write_file(cached_profile(cluster), to_yaml(cluster));
    print_status("jobs on these ranks will be planned with this profile");
  } catch (const Error& error) {
    print_note(fmt::format("the profile is not kept for later jobs: {}", error.what()));
  }
}

}  // namespace

int run_profile(const JobArguments& arguments, const Path& output) {
  if (const std::optional<RankIdentity> identity = detect_rank()) {
    profile_rank(*identity, arguments, output);
    return 0;
  }
  JobSpec spec = load_for_profile(arguments);
  std::vector<std::string> words{"profile"};
  if (!output.empty()) words.push_back("--output=" + output.string());
  if (spec.hosts != HostsSpec{}) {
    if (arguments.file) words.push_back(*arguments.file);
    words.insert(words.end(), arguments.overrides.begin(), arguments.overrides.end());
    return launch_ranks_on(place_ranks(spec), words);
  }
  settle_machine(spec, Purpose::training, std::nullopt, print_note);
  print_status(fmt::format("measuring {}", counted(spec.devices.value_or(1), "rank")));
  return launch_ranks(spec.devices.value_or(1), words, to_yaml(spec));
}

}  // namespace redco
