#include "app/replan.h"

#include <algorithm>

#include "app/self_check.h"
#include "backends/cuda/cuda_device.h"
#include "core/device/cuda_memory.h"
#include "core/device/share.h"
#include "core/job/resolve.h"
#include "core/run/run_folder.h"

namespace redco {
namespace {

// Each plan has its own communicators, whose memory is known only once they are made.
constexpr int kMostPlans = 4;

// How one rank's GPU stands, or the worst of all ranks.
struct Room {
  int64_t missing_bytes = 0;
  int64_t device_bytes = 0;  // the GPU's size that a new plan should assume
};

class TooLittleRoom : public Error {
 public:
  explicit TooLittleRoom(const Room& worst)
      : Error(ErrorKind::does_not_fit,
              fmt::format("with its libraries loaded, a GPU has less room than the plan counted on, and lacks {}",
                          format_bytes(worst.missing_bytes))),
        device_bytes(worst.device_bytes) {}

  int64_t device_bytes;
};

// All ranks call this together, and all throw if any lacks room. `loaded_bytes` is the memory of the libraries' kernels
// that are loaded so far, which stays taken from one plan to the next.
void require_room(Device& gpu, std::span<const Program> programs, World& world, int64_t& loaded_bytes) {
  const GpuMemory memory = measure_gpu_memory(gpu);
  loaded_bytes = std::max(loaded_bytes, std::min(memory.library_bytes(), kCudaLibraryBytes));
  // Graphs, and the kernels that have yet to be loaded, come after the arena.
  const int64_t later_bytes = kCudaGraphBytes + kCudaLibraryBytes - loaded_bytes;
  const int64_t arena_bytes = memory.free_bytes - later_bytes;
  const int64_t reserved_bytes = gpu_reserved_bytes(programs, gpu.target(), world.size(), world.host_size());
  const std::vector<Room> rooms =
      all_gather_values(world, Room{programs[0].arena_bytes - arena_bytes, arena_bytes + reserved_bytes});
  const Room worst{std::ranges::max(rooms, {}, &Room::missing_bytes).missing_bytes,
                   std::ranges::min(rooms, {}, &Room::device_bytes).device_bytes};
  if (worst.missing_bytes > 0) throw TooLittleRoom(worst);
}

// The ranks are there already, so the plan is for all of them, whatever chose their number.
NewPlan plan_for_ranks(LoadedJob job, const RankSetting& setting, int64_t device_bytes, const PlanAgain& plan_again) {
  if (!job.shapes.steps.empty()) {
    const StepShape largest{job.data.shape};
    job = with_planned_steps(std::move(job), {largest});
  }
  job.spec.fewest_devices = false;
  job.spec.deadline_seconds.reset();
  job.spec.devices = setting.world.size();
  const GivenRanks ranks{setting.world.size(), setting.world.host_size(), setting.threads};
  Cluster cluster = settle_machine(job.spec, ranks, ignore_note);
  cluster.device_memory_bytes = std::max(device_bytes, kMiB);
  return plan_again(std::move(job), cluster);
}

[[noreturn]] void give_up(const JobSpec& spec, const TooLittleRoom& shortage) {
  const std::string remedy = spec.plan.empty()
                                 ? fmt::format("So it went with {} plans; try a lower memory_per_device.", kMostPlans)
                                 : fmt::format("Remove 'plan', or make one with memory_per_device={}MiB.",
                                               std::max<int64_t>(shortage.device_bytes / kMiB, 1));
  throw Error(
      ErrorKind::does_not_fit,
      fmt::format("{}.\n       {} nvidia-smi lists the processes that hold its memory.", shortage.what(), remedy));
}

}  // namespace

void run_with_replanning(LoadedJob job, RankPlan plan, const RankSetting& setting, const PlanAgain& plan_again,
                         const RankWork& work) {
  World& world = setting.world;
  const Backend backend = backend_of(job.spec);
  int64_t loaded_bytes = 0;
  for (int plans = 1;; ++plans) {
    job = with_planned_steps(std::move(job), plan.steps);
    const Strategy strategy = read_strategy(plan.json, kPlanName, job.workload.main(), backend);
    Hardware hardware(job.spec, setting, strategy.overlap);
    Rank rank{world, hardware.device(), hardware.communicator(), plan.snapshot_bytes};
    if (backend == Backend::cuda) {
      rank.admit = [&](std::span<const Program> programs) {
        check_new_gpu(hardware.bare_device(), programs, world, setting.notes());
        require_room(hardware.bare_device(), programs, world, loaded_bytes);
      };
    }
    try {
      return work(job, plan, strategy, hardware, rank);
    } catch (const TooLittleRoom& shortage) {
      if (!job.spec.plan.empty() || plans == kMostPlans) give_up(job.spec, shortage);
      setting.notes()(fmt::format("{}, so the job is planned again", shortage.what()));
      const NewPlan next = broadcast_value(
          world, world.rank() == 0 ? plan_for_ranks(job, setting, shortage.device_bytes, plan_again) : NewPlan{});
      plan = next.plan;
      if (!next.prediction_shapes.empty()) job = with_prediction_shapes(std::move(job), next.prediction_shapes);
    }
  }
}

}  // namespace redco
