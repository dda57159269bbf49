#include "core/plan/remedies.h"

#include <bit>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/plan/provision.h"
#include "core/workload/lora.h"
#include "core/workload/step.h"

namespace redco {
namespace {

class RemedyFinder {
 public:
  RemedyFinder(const Model& model, BatchShape shape, const Workload& workload, const JobSpec& spec, const Plan& nearest)
      : model_(model), shape_(shape), workload_(workload), spec_(spec), nearest_(nearest) {}

  std::vector<Remedy> run() && {
    try_raising_cap();
    try_dropping_pins();
    try_more_devices();
    try_more_host_memory();
    try_lower_precision();
    try_smaller_states();
    try_adapters();
    try_shorter_rows();
    return std::move(remedies_);
  }

  std::vector<Remedy> find_savings() && {
    constexpr double kClearlyFaster = 0.95;
    try_smaller_states();
    std::erase_if(remedies_, [&](const Remedy& each) {
      return each.step_seconds > kClearlyFaster * nearest_.programs[0].seconds;
    });
    return std::move(remedies_);
  }

 private:
  std::optional<Plan> fit(const Workload& workload, const JobSpec& spec) const {
    return Planner(workload, spec, nearest_.cluster).choose_fitting(nearest_.devices(), Effort::first_fit);
  }

  // For a change that alters the graph.
  std::optional<Plan> fit(BatchShape shape, const JobSpec& spec) const {
    return fit(build_workload(model_, spec, {.steps = {{shape}}}), spec);
  }

  bool add(const std::string& change, const std::optional<Plan>& plan) {
    if (plan) remedies_.push_back({change, plan->peak_bytes()});
    return plan.has_value();
  }

  // Only a CPU's limit is known apart from the cap.
  void try_raising_cap() {
    const Cluster& cluster = nearest_.cluster;
    const int64_t needed = round_up(nearest_.peak_bytes(), kMiB);
    if (!spec_.memory_per_device_bytes || cluster.target.backend != Backend::cpu ||
        needed > cluster.host_memory_bytes / cluster.devices_per_host) {
      return;
    }
    remedies_.push_back({fmt::format("memory_per_device: {}MiB", needed / kMiB), nearest_.peak_bytes()});
  }

  void try_dropping_pins() {
    if (!spec_.plan.empty() || !spec_.tactics.empty()) {
      JobSpec freed = spec_;
      freed.tactics.clear();
      add(spec_.plan.empty() ? "no 'tactics'" : "no 'plan'", fit(workload_, freed));
      return;
    }
    if (spec_.parallel == ParallelPins{}) return;
    const auto without = [&](auto pin, std::string_view name) {
      JobSpec freed = spec_;
      freed.parallel.*pin = std::nullopt;
      return freed.parallel != spec_.parallel && add(fmt::format("parallel.{} unpinned", name), fit(workload_, freed));
    };
    if (without(&ParallelPins::micro_batch_size, "micro_batch_size") || without(&ParallelPins::zero, "zero") ||
        without(&ParallelPins::recompute, "recompute") || without(&ParallelPins::schedule, "schedule") ||
        without(&ParallelPins::offload, "offload")) {
      return;
    }
    JobSpec freed = spec_;
    freed.parallel = {};
    add("no 'parallel' pins", fit(workload_, freed));
  }

  // More CPU ranks on one machine help only under a cap.
  void try_more_devices() {
    const Cluster& cluster = nearest_.cluster;
    if (!spec_.plan.empty() || !spec_.tactics.empty() || spec_.fewest_devices) return;
    int most = std::min(kMostDevices, 256 * nearest_.devices());
    if (cluster.target.backend == Backend::cpu) {
      const int64_t shares = cluster.host_memory_bytes / cluster.device_memory_bytes;
      most = static_cast<int>(std::min<int64_t>(shares, 8 * nearest_.devices()));
    }
    JobSpec spec = spec_;
    spec.devices = nearest_.devices();
    // Offload would fit on a few devices fewer, and take minutes to search.
    if (cluster.target.backend == Backend::cuda) spec.parallel.offload = spec.parallel.offload.value_or(false);
    const std::optional<Plan> plan = find_fewest(workload_, spec, cluster, nearest_.devices() + 1, most);
    add(fmt::format("devices: {}", plan ? plan->devices() : 0), plan);
  }

  // The nearest plan may be one without offload, only because the hosts could not hold that.
  void try_more_host_memory() {
    Cluster cluster = nearest_.cluster;
    if (cluster.target.backend == Backend::cpu || !spec_.plan.empty() || spec_.parallel.offload == false) return;
    cluster.host_memory_bytes *= 1024;
    const std::optional<Plan> plan =
        Planner(workload_, spec_, cluster).choose_fitting(nearest_.devices(), Effort::first_fit);
    if (!plan) return;
    add(fmt::format("offload to {} of memory in each host, where there is {}", format_bytes(plan->peak_host_bytes()),
                    format_bytes(nearest_.cluster.host_memory_bytes)),
        plan);
  }

  void try_lower_precision() {
    if (spec_.precision == DType::bf16 || !spec_.plan.empty()) return;
    JobSpec spec = spec_;
    spec.precision = DType::bf16;
    add("precision: bf16", fit(shape_, spec));
  }

  bool try_numbers(const std::string& change, const Model& model, const JobSpec& spec) {
    const std::optional<Plan> plan = fit(build_workload(model, spec, {.steps = {{shape_}}}), spec);
    if (plan) remedies_.push_back({change, plan->peak_bytes(), std::nullopt, plan->step_seconds});
    return plan.has_value();
  }

  Model quantized_model() const {
    Model model = model_;
    model.nf4.emplace();
    return model;
  }

  void try_smaller_states() {
    if (!spec_.plan.empty()) return;
    if (spec_.lora.is_on()) {
      if (!model_.nf4) try_numbers("model.quantize: nf4", quantized_model(), spec_);
      return;
    }
    JobSpec bytes = spec_;
    if (spec_.optim == OptimizerKind::adamw) bytes.optim = OptimizerKind::adamw_8bit;
    if (bytes != spec_) try_numbers("optim: adamw_8bit", model_, bytes);
    if (spec_.has_bf16_weights) return;
    for (JobSpec spec : bytes == spec_ ? std::vector{spec_} : std::vector{spec_, bytes}) {
      spec.precision = DType::bf16;
      spec.has_bf16_weights = true;
      try_numbers(spec.optim == spec_.optim ? "precision: bf16_true" : "optim: adamw_8bit and precision: bf16_true",
                  model_, spec);
    }
  }

  void try_adapters() {
    if (spec_.lora.is_on() || spec_.model.init == WeightInit::random || !spec_.plan.empty()) return;
    JobSpec spec = spec_;
    spec.lora = with_defaults({.r = 16}, shape_.classes > 0);
    spec.model.freeze.clear();
    if (!add("lora: {r: 16}", fit(shape_, spec)) && !model_.nf4 && model_.module == nullptr)
      try_numbers("lora: {r: 16} and model.quantize: nf4", quantized_model(), spec);
  }

  void try_shorter_rows() {
    BatchShape shape = shape_;
    const Footprint fullest = std::ranges::max(nearest_.footprints, {}, &Footprint::peak_bytes);
    const int64_t excess = fullest.peak_bytes() - nearest_.cluster.device_memory_bytes;
    if (!spec_.plan.empty() || model_.kind == ModelKind::vision || model_.module != nullptr ||
        excess > fullest.peak_bytes() - fullest.bytes(Use::parameters) - fullest.bytes(Use::optimizer))
      return;
    int64_t length = std::max(shape.length, shape.target_length);
    while ((length = static_cast<int64_t>(std::bit_floor<uint64_t>(length - 1))) >= kShortestRemedy) {
      shape.length = std::min(shape.length, length);
      shape.target_length = std::min(shape.target_length, length);
      const std::optional<Plan> plan = fit(shape, spec_);
      if (!plan) continue;
      const std::string of_target =
          shape.target_length == length ? fmt::format(" and max_target_length: {}", length) : "";
      return remedies_.push_back({fmt::format("max_length: {}{}", length, of_target), plan->peak_bytes(), length});
    }
  }

  const Model& model_;
  BatchShape shape_;
  const Workload& workload_;
  const JobSpec& spec_;
  const Plan& nearest_;
  std::vector<Remedy> remedies_;
};

}  // namespace

std::vector<Remedy> find_remedies(const Model& model, BatchShape shape, const Workload& workload, const JobSpec& spec,
                                  const Plan& nearest) {
  return RemedyFinder(model, shape, workload, spec, nearest).run();
}

std::vector<Remedy> find_savings(const Model& model, BatchShape shape, const Workload& workload, const JobSpec& spec,
                                 const Plan& plan) {
  return RemedyFinder(model, shape, workload, spec, plan).find_savings();
}

}  // namespace redco
