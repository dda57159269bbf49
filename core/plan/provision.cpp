#include "core/plan/provision.h"

#include <bit>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/device/cuda_memory.h"
#include "core/device/workspace.h"

namespace redco {
namespace {

// So many counts are tried one by one. A job that fits on none of them seldom fits at all, so later ones are skipped
// in growing steps, and tried only once a larger count has fitted.
constexpr size_t kMostScannedCounts = 32;

// Beyond so many times the devices that the states need, more memory saves no time.
constexpr int kMostRoom = 6;

bool is_power_of_two(int number) { return std::has_single_bit(static_cast<unsigned>(number)); }

int64_t count_state_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) {
    if (graph.state_of(node) == nullptr) continue;
    const TensorType& type = graph.type(node.outputs[0]);
    bytes += element_count(type.shape) * element_bytes(type.dtype);
  }
  return bytes;
}

// Plans one workload for whichever count is asked about.
class Provisioner {
 public:
  // `cluster` describes `cluster_devices` devices.
  Provisioner(const Workload& workload, const JobSpec& spec, const Cluster& cluster, int cluster_devices)
      : workload_(workload), spec_(spec), whole_(cluster), cluster_devices_(cluster_devices) {}

  // It is kept, with its probes, for as long as the hardware stays the same.
  Planner& planner(int devices) {
    if (!planner_ || whole_.target.backend == Backend::cpu) {
      cluster_ = cluster_for_fewer(whole_, cluster_devices_, devices, spec_);
      return planner_.emplace(workload_, spec_, cluster_);
    }
    return *planner_;
  }

  std::vector<int> orderable_counts(int least, int most) const {
    std::vector<int> counts;
    for (int count = least; count <= most; ++count) {
      const bool is_orderable = count <= 2 * whole_.devices_per_host || count % whole_.devices_per_host == 0;
      if (is_orderable && spec_.parallel.allows(count)) counts.push_back(count);
    }
    return counts;
  }

  // Without those that the states, the reserves or the arithmetic alone rule out.
  std::vector<int> conceivable_counts(int least, int most, double most_step_seconds) {
    if (whole_.target.backend == Backend::cpu) return orderable_counts(least, most);
    if (whole_.device_memory_bytes <= library_bytes(whole_.target) + nccl_communicator_bytes(whole_.target)) most = 1;
    const int64_t state_bytes = count_state_bytes(workload_.main());
    const bool may_offload = trains(workload_) && spec_.parallel.offload.value_or(true);
    const double fastest = planner(1).least_device_seconds() / most_step_seconds;
    std::vector<int> counts = orderable_counts(least, most);
    std::erase_if(counts, [&](int count) {
      const int64_t on_devices = count * whole_.device_memory_bytes;
      const int64_t on_hosts = may_offload ? ceil_div(count, whole_.devices_per_host) * whole_.host_memory_bytes : 0;
      return count < fastest || state_bytes > on_devices + on_hosts;
    });
    return counts;
  }

  std::optional<Plan> fewest(std::span<const int> counts, Effort effort, double most_step_seconds) {
    for (size_t skipped_from = 0, at = 0; skipped_from < counts.size();) {
      if (std::optional<Plan> plan = planner(counts[at]).choose_fitting(counts[at], effort, most_step_seconds)) {
        std::optional<Plan> fewer = fewest(counts.subspan(skipped_from, at - skipped_from), effort, most_step_seconds);
        return fewer ? std::move(fewer) : std::move(plan);
      }
      skipped_from = at + 1;
      at = std::min(at < kMostScannedCounts ? at + 1 : 2 * at, counts.size() - 1);
    }
    return std::nullopt;
  }

  // `fewest_plan` is on the first of `counts`. Only the counts that the estimates cannot rule out are compiled.
  Plan economical(const Plan& fewest_plan, std::span<const int> counts) {
    constexpr double kEstimateSlack = 1.1;
    const auto cost_of = [](const Plan& plan) { return plan.devices() * plan.step_seconds; };
    Offer cheapest{fewest_plan.devices(), fewest_plan.step_seconds};
    if (cost_of(fewest_plan) > kMostExtraCost * planner(1).least_device_seconds()) {
      const int count = guess_cheapest(counts, cost_of(fewest_plan));
      const std::optional<Plan> plan =
          count == cheapest.devices ? std::nullopt : planner(count).choose_fitting(count, Effort::first_fit);
      if (plan && cost_of(*plan) < cost_of(fewest_plan)) cheapest = {count, plan->step_seconds};
    }
    const double most_cost = kMostExtraCost * cheapest.devices * cheapest.step_seconds;
    for (const int count : counts) {
      if (count == cheapest.devices) break;
      const bool is_known = count == fewest_plan.devices() && cost_of(fewest_plan) <= most_cost;
      const std::optional<double> guess = is_known ? 0 : estimate(count, kEstimateSlack * most_cost / count);
      if (!guess || *guess * count > kEstimateSlack * most_cost) continue;
      if (!is_known && !planner(count).choose_fitting(count, Effort::first_fit, kEstimateSlack * most_cost / count))
        continue;
      std::optional<Plan> plan = planner(count).choose_fitting(count, Effort::best);
      if (plan && cost_of(*plan) <= most_cost) return *std::move(plan);
    }
    return planner(cheapest.devices).choose(cheapest.devices);
  }

  // They are only estimated, and scaled as the chosen count's estimate must be.
  void add_larger_offers(Plan& plan, int most_devices) {
    constexpr int kLargerOffers = 3;
    const int devices = plan.devices();
    const double scale = plan.step_seconds / estimate(devices).value_or(plan.step_seconds);
    plan.device_counts.push_back({devices, plan.step_seconds});
    int count = static_cast<int>(std::bit_floor<unsigned>(devices));
    for (int offer = 0; offer < kLargerOffers && (count *= 2) <= most_devices && spec_.parallel.allows(count);
         ++offer) {
      if (const auto seconds = estimate(count)) plan.device_counts.push_back({count, scale * *seconds});
    }
  }

 private:
  std::optional<double> estimate(int count, double most_step_seconds = kInfinity) {
    if (const auto known = estimates_.find(count); known != estimates_.end()) return known->second;
    const std::optional<double> seconds = planner(count).estimate_step_seconds(count, most_step_seconds);
    if (seconds) estimates_[count] = *seconds;
    return seconds;
  }

  // The least device-hours lie where memory has ceased to cost time, and traffic has not yet begun to. So round counts
  // are tried from those that hold the states up to several times as many, and then the ones below.
  int guess_cheapest(std::span<const int> counts, double first_cost) {
    const int64_t roomy = ceil_div(count_state_bytes(workload_.main()), whole_.device_memory_bytes);
    std::vector<int> sampled;
    std::ranges::copy_if(counts.subspan(1), std::back_inserter(sampled), [&](int count) {
      return count <= kMostRoom * std::max<int64_t>(roomy, counts[0]) &&
             (is_power_of_two(count) || (count % 3 == 0 && is_power_of_two(count / 3)) || count == counts[1]);
    });
    std::rotate(sampled.begin(), std::ranges::lower_bound(sampled, roomy), sampled.end());
    int cheapest = counts[0];
    double least_cost = first_cost;
    for (const int count : sampled) {
      const std::optional<double> seconds = estimate(count, least_cost / count);
      if (!seconds || *seconds * count * kTolerance >= least_cost) continue;
      cheapest = count;
      least_cost = *seconds * count;
    }
    return cheapest;
  }

  const Workload& workload_;
  const JobSpec& spec_;
  const Cluster& whole_;
  int cluster_devices_;
  Cluster cluster_;
  std::optional<Planner> planner_;
  std::map<int, double> estimates_;
};

}  // namespace

Cluster cluster_for_fewer(Cluster cluster, int most_devices, int devices, const JobSpec& spec) {
  if (cluster.target.backend != Backend::cpu || devices == most_devices) return cluster;
  Cluster fewer =
      cpu_cluster(devices, std::max(1, cluster.target.threads * most_devices / devices), cluster.host_memory_bytes);
  fewer.device_memory_bytes =
      std::min(fewer.device_memory_bytes, spec.memory_per_device_bytes.value_or(fewer.device_memory_bytes));
  fewer.mpi_bytes = cluster.mpi_bytes * std::max(most_devices, devices) / most_devices;
  return fewer;
}

std::optional<Plan> find_fewest(const Workload& workload, const JobSpec& spec, const Cluster& cluster,
                                int least_devices, int most_devices) {
  Provisioner provisioner(workload, spec, cluster, spec.devices.value_or(most_devices));
  return provisioner.fewest(provisioner.conceivable_counts(least_devices, most_devices, kInfinity), Effort::first_fit,
                            kInfinity);
}

Plan provision(const Workload& workload, const JobSpec& spec, const Cluster& cluster, int most_devices,
               std::optional<int64_t> steps) {
  const bool has_deadline = spec.deadline_seconds && trains(workload);
  if (has_deadline && !steps) {
    fail_input("{}a deadline needs the run's length; add a dataset, max_steps or max_tokens", spec.at("deadline"));
  }
  const double most_step_seconds =
      has_deadline ? spec.deadline_seconds.value_or(0) / static_cast<double>(steps.value_or(1)) : kInfinity;
  Provisioner provisioner(workload, spec, cluster, most_devices);
  const std::vector<int> all = provisioner.orderable_counts(1, most_devices);
  if (all.empty())
    fail_input("{}the pinned degrees need more than {}", spec.at("parallel"), counted(most_devices, "device"));

  const bool weighs_cost = spec.weighs_device_hours && !has_deadline;
  const std::vector<int> counts = provisioner.conceivable_counts(1, most_devices, most_step_seconds);
  std::optional<Plan> plan =
      provisioner.fewest(counts, weighs_cost ? Effort::first_fit : Effort::best, most_step_seconds);
  if (!plan && has_deadline &&
      provisioner.fewest(provisioner.conceivable_counts(1, most_devices, kInfinity), Effort::first_fit, kInfinity)) {
    throw Error(ErrorKind::does_not_fit,
                fmt::format("{}no number of devices up to {} finishes {} in {}. Allow more time, or raise "
                            "global_batch_size so that more devices can help.",
                            spec.at("deadline"), format_count(most_devices), counted(steps.value_or(0), "step"),
                            format_duration(spec.deadline_seconds.value_or(0))));
  }
  if (!plan) {
    // Thousands of devices would take long to plan for, and show the shortfall no better.
    const int enough = std::max(2 * cluster.devices_per_host, kMostRoom * (counts.empty() ? all[0] : counts[0]));
    const int shown = *std::prev(std::ranges::upper_bound(all, enough));
    return provisioner.planner(shown).choose(shown);
  }
  if (weighs_cost) {
    const Offer fewest{plan->devices(), plan->step_seconds};
    plan = provisioner.economical(*plan, {std::ranges::find(counts, fewest.devices), counts.end()});
    if (plan->devices() != fewest.devices) plan->device_counts.push_back(fewest);
  }
  if (trains(workload)) provisioner.add_larger_offers(*plan, most_devices);
  return *std::move(plan);
}

// A count that does not divide well, or that reaches into another host, is the usual cause. So the counts that are
// tried are the powers of two and, unless the given count is one, the whole hosts just below.
std::optional<Offer> find_faster_on_fewer(const Workload& workload, const JobSpec& spec, const Plan& plan) {
  constexpr double kClearlyFaster = 0.9;
  const Cluster& cluster = plan.cluster;
  if (cluster.target.backend == Backend::cpu || !plan.fits() || !spec.plan.empty() || !spec.tactics.empty()) return {};
  Provisioner provisioner(workload, spec, cluster, plan.devices());
  const int host = cluster.devices_per_host;
  const int whole_hosts = is_power_of_two(plan.devices()) ? host : (plan.devices() - 1) / host * host;
  double most_step_seconds = kClearlyFaster * plan.step_seconds;
  std::optional<Offer> offer;
  for (const int count : provisioner.conceivable_counts(1, plan.devices() - 1, most_step_seconds)) {
    if (!is_power_of_two(count) && count != whole_hosts && count != host) continue;
    if (const auto faster = provisioner.planner(count).choose_fitting(count, Effort::best, most_step_seconds)) {
      offer = {count, faster->step_seconds};
      most_step_seconds = faster->step_seconds / kTolerance;
    }
  }
  return offer;
}

}  // namespace redco
