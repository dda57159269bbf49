// redco train. One process checks and plans the job, and hands the result to the ranks, which may include itself.
#include "core/runtime/train.h"

#include <malloc.h>

#include "backends/cpu/cpu_device.h"
#include "backends/cuda/cuda_device.h"
#include "backends/mpi/communicator.h"
#include "backends/mpi/world.h"
#include "backends/nccl/communicator.h"
#include "backends/threads/threads.h"
#include "cli/commands.h"
#include "cli/launch/binding.h"
#include "cli/launch/launcher.h"
#include "cli/launch/rank.h"
#include "cli/machine.h"
#include "cli/progress.h"
#include "cli/report.h"
#include "cli/self_check.h"
#include "cli/terminal.h"
#include "core/plan/planner.h"

namespace redco {
namespace {

// The spec as YAML, a NUL, and the plan as JSON.
using Orders = std::string;

Notify notes_of(const World& world) { return world.rank() == 0 ? Notify(print_note) : [](const std::string&) {}; }

struct Prepared {
  int devices = 1;
  Orders orders;
};

// Whatever can be refused is, before any weight is downloaded or any file written.
Prepared prepare_run(const JobArguments& arguments, bool restart, const std::optional<GivenRanks>& given) {
  JobSpec spec = load_spec(arguments.file, arguments.overrides);
  if (!restart) refuse_earlier_run(spec);
  const Cluster cluster = settle_machine(spec, Purpose::training, given, print_note);
  Job job = open_job(spec, Purpose::training, talking_hub(), print_note);
  const Plan plan = choose_plan(job.step, job.spec, cluster, spec.devices.value_or(1));
  if (!plan.fits()) refuse_plan(job, plan);
  fetch_weights(job);

  if (const std::optional<Path> aside = restart ? set_run_aside(spec.output_dir) : std::nullopt) {
    print_note(fmt::format("the earlier run is now in {}", aside->string()));
  }
  const std::string plan_json = to_json(plan, spec.precision.value_or(DType::f32), job.size);
  begin_run(job.spec, plan_json);
  print_status(describe_run(job, plan));
  // The ranks settle the other defaults as this process did, which finds them the same token cache.
  spec.model.revision = job.spec.model.revision;
  return {plan.devices(), to_yaml(spec) + '\0' + plan_json};
}

// `alone` is the communicator of a job with one rank.
void run_rank(const Orders& orders, World& world, int threads, Communicator* alone) {
  const size_t cut = orders.find('\0');
  Job job = open_job(spec_from_yaml(orders.substr(0, cut)), Purpose::training, hub_settings_from_environment(),
                     [](const std::string&) {});
  fetch_weights(job);
  const JobSpec& spec = job.spec;
  if (!std::filesystem::is_directory(spec.output_dir)) {
    fail_input("rank {} cannot see {}; output_dir must be a folder that all hosts share", world.rank(),
               spec.output_dir.string());
  }
  // Reading the job leaves freed memory behind, which the plan does not count.
  malloc_trim(0);

  std::unique_ptr<Device> device;
  std::unique_ptr<Communicator> communicator;
  if (spec.backend == BackendKind::cuda) {
    device = make_cuda_device(world.host_rank(), world.host_size(), spec.full_determinism, notes_of(world));
    check_new_gpu(*device, world.host_rank());
    if (alone == nullptr) communicator = make_nccl_communicator(world, *device);
  } else {
    device = make_cpu_device(threads);
    if (alone == nullptr) communicator = make_mpi_communicator(world);
  }

  const Strategy strategy = read_strategy(orders.substr(cut + 1), "plan.json", job.step, device->target().backend);
  const int64_t steps = job.size.steps.value_or(0);
  TrainingProgress progress(steps, whole_steps(spec.logging_steps, steps));
  const RunSummary summary = train(job, strategy, {world, *device, alone == nullptr ? *communicator : *alone},
                                   [&](const StepMetrics& metrics) { progress.show(metrics); });
  if (world.rank() != 0) return;
  print_result(fmt::format("trained {} steps in {}, in at most {} on a device; the model is in {}\n", summary.steps,
                           format_duration(summary.seconds), format_bytes(std::ranges::max(summary.peak_bytes)),
                           (spec.output_dir / kModelFolderName).string()));
}

int join_ranks(const RankIdentity& identity, const JobArguments& arguments, bool restart) {
  Orders orders = identity.starter == Starter::launcher ? attach_to_launcher() : "";
  const std::unique_ptr<World> world = join_mpi_world();
  const int threads = bind_rank(world->host_rank(), world->host_size(), notes_of(*world));
  if (identity.starter != Starter::launcher) {
    const GivenRanks given{world->size(), world->host_size(), threads};
    orders = world->broadcast(world->rank() == 0 ? prepare_run(arguments, restart, given).orders : "");
  }
  run_rank(orders, *world, threads, nullptr);
  return 0;
}

}  // namespace

int run_train(const JobArguments& arguments, bool restart) {
  if (const std::optional<RankIdentity> identity = detect_rank()) return join_ranks(*identity, arguments, restart);
  const Prepared prepared = prepare_run(arguments, restart, std::nullopt);
  malloc_trim(0);
  if (prepared.devices > 1) return launch_ranks(prepared.devices, std::vector<std::string>{"train"}, prepared.orders);
  const int threads = bind_rank(0, 1, print_note);
  run_on_threads(1, [&](World& world, Communicator& alone) { run_rank(prepared.orders, world, threads, &alone); });
  return 0;
}

}  // namespace redco
