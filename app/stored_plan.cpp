#include "app/stored_plan.h"

#include "core/plan/provision.h"
#include "core/plan/smaller_steps.h"
#include "core/run/run_folder.h"

namespace redco {

std::optional<Plan> stored_plan(const LoadedJob& job, const Cluster& cluster, const EarlierRun& earlier,
                                const Notify& notify) {
  const JobSpec& now = job.spec;
  const JobSpec& then = earlier.spec;
  const bool is_free = now.parallel == ParallelPins{} && now.tactics.empty();
  const bool has_same_pins = now.parallel == then.parallel && now.tactics == then.tactics;
  if (earlier.plan_json.empty() || !now.plan.empty() || now.backend != then.backend || !(is_free || has_same_pins)) {
    return std::nullopt;
  }
  try {
    const std::string file = now.output_dir / kPlanName;
    const int devices = read_plan_devices(earlier.plan_json, file);
    if (now.fewest_devices ? devices > now.devices : devices != now.devices) return std::nullopt;
    Plan plan = price(job.workload, read_strategy(earlier.plan_json, file, job.workload.main(), cluster.target.backend),
                      cluster_for_fewer(cluster, now.devices.value_or(1), devices, now));
    if (plan.fits()) return plan;
    notify("the run's plan no longer fits, so it gets a new one");
  } catch (const Error& error) {
    notify(fmt::format("the run gets a new plan, since its own cannot be used: {}", error.what()));
  }
  return std::nullopt;
}

}  // namespace redco
