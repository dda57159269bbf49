#include "core/plan/planner.h"

#include <utility>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/plan/provision.h"
#include "core/plan/saved_strategy.h"
#include "core/plan/trials.h"
#include "core/plan/user_tactics.h"
#include "core/workload/step.h"

namespace redco {
namespace {

// The chosen plan and its runners-up, if they are cheap to compile.
constexpr size_t kWantedPlans = 3;

// So many smaller steps tell two plans apart.
constexpr size_t kStepsToCompare = 3;

// With no backward pass and no state to spread, only the degrees are worth choosing. The devices that a training
// job pins for its context go to those.
ParallelPins forward_pins(const ParallelPins& given, int devices) {
  const bool is_all_pinned = given.data && given.tensor && given.pipeline;
  const bool keeps_data = given.context.value_or(1) == 1 && (!is_all_pinned || given.degree_product() == devices);
  return {.data = keeps_data ? given.data : std::nullopt,
          .tensor = given.tensor,
          .pipeline = given.pipeline,
          .context = 1,
          .zero = 0,
          .sequence = false,
          .recompute = Recompute::none,
          .schedule = PipelineSchedule::one_f_one_b,
          .offload = false,
          .overlap = false,
          .expert = given.expert};
}

// Smaller steps save FLOPs, and some recomputation.
double least_share_of_largest(const Workload& workload) {
  constexpr double kMostFurtherSaving = 0.75;
  const double share = usual_share_of_largest(workload);
  return share == 1 ? 1 : kMostFurtherSaving * share;
}

ParallelPins with_degrees_of(ParallelPins pins, const Parallel& parallel) {
  pins.data = parallel.block.data;
  pins.tensor = parallel.block.tensor;
  pins.pipeline = parallel.pipeline;
  pins.context = parallel.context;
  pins.expert = parallel.block.expert;
  return pins;
}

// All but the micro-batch and the recomputation, which each shape has for itself.
ParallelPins with_layout_of(const ParallelPins& given, const Parallel& parallel) {
  ParallelPins pins = with_degrees_of(given, parallel);
  pins.zero = parallel.block.zero;
  pins.sequence = parallel.block.sequence;
  pins.schedule = parallel.schedule;
  pins.virtual_stages = parallel.virtual_stages;
  if (!parallel.offload) pins.offload = false;
  pins.overlap = parallel.overlap;
  return pins;
}

// Plans for the largest step, compared by the time of a mean one.
class Contest {
 public:
  Contest(Plan first, const Workload& workload) : best_(std::move(first)), workload_(workload) {}

  const Plan& best() const { return best_; }

  void enter(Plan rival) {
    if (best_share_ == 0) best_share_ = share_of(best_);
    double share = share_of(rival);
    if (share * rival.step_seconds * kTolerance < best_share_ * best_.step_seconds) {
      rival.alternatives = std::move(best_.alternatives);
      for (Alternative& each : rival.alternatives) each.step_seconds *= best_share_ / share;
      std::swap(best_, rival);
      std::swap(best_share_, share);
    }
    // An alternative's time will be scaled as the best plan's is.
    std::vector<Alternative>& all = best_.alternatives;
    std::erase_if(all, [&](const Alternative& each) {
      return each.parallel == rival.parallel || each.parallel == best_.parallel;
    });
    if (rival.parallel != best_.parallel)
      all.push_back({rival.parallel, rival.step_seconds * share / best_share_, rival.peak_bytes(), /*fits=*/true});
    std::ranges::stable_sort(all, {}, [](const Alternative& each) { return std::pair(!each.fits, each.step_seconds); });
  }

  Plan take_best() && { return std::move(best_); }

 private:
  double share_of(const Plan& plan) const {
    return with_smaller_steps(plan, workload_, kStepsToCompare).step_seconds / plan.step_seconds;
  }

  Plan best_;
  const Workload& workload_;
  double best_share_ = 0;  // a mean step's time over the largest one's, once it is needed
};

// A whole list of tactics leaves only the sizes of the mesh and of the micro-batch open.
std::vector<Strategy> list_meshes_for_tactics(const Graph& step, const JobSpec& spec, const Cluster& cluster,
                                              int devices, std::optional<int> pipeline) {
  ParallelPins pins = spec.parallel;
  pins.pipeline = pipeline;
  pins.expert = 1;
  pins.offload = pins.offload.value_or(false);
  pins.overlap = pins.overlap.value_or(cluster.target.backend == Backend::cuda);
  const SearchSpace space(step, cluster, devices, pins, /*mixes_degrees=*/false);
  const std::vector<double> flops = flops_of_blocks(step);

  std::vector<Strategy> candidates;
  for (const Outline& mesh : space.meshes()) {
    int most_so_far = 0;
    const std::vector<Outline> sketches = space.sketches_of(mesh);
    for (const Outline& sketch : sketches) {
      // Each is compiled, so the number of micro-batches about doubles from one to the next.
      if (sketch.micro_batches < 2 * most_so_far && &sketch != &sketches.back()) continue;
      most_so_far = sketch.micro_batches;
      const Outline outline = space.outlines_of(sketch).front();
      const int tensor = mesh.tensor_degrees[0];
      Strategy strategy =
          space
              .strategy_of({outline, std::vector<BlockParallel>(flops.size(), {mesh.pool / tensor, tensor}),
                            balance(flops, outline.pipeline * outline.virtual_stages)})
              .value();
      strategy.tactics.clear();
      add_user_tactics(strategy, step, spec);
      set_time_axes(strategy, step, cluster.target.backend);
      candidates.push_back(std::move(strategy));
    }
  }
  // Where the pins allow it, every axis has a tactic, and every tactic an axis.
  const auto waste = [](const Strategy& strategy) {
    return std::pair(strategy.mesh.size(idle_axes(strategy)),
                     std::ranges::count(strategy.tactics, AxisList{}, &Tactic::axes));
  };
  if (candidates.empty()) return candidates;
  const auto least = waste(std::ranges::min(candidates, {}, waste));
  std::erase_if(candidates, [&](const Strategy& candidate) { return waste(candidate) != least; });
  return candidates;
}

// It takes a pipeline only if that is pinned, or nothing else fits.
Plan choose_mesh_for_tactics(const Workload& workload, const JobSpec& spec, const Cluster& cluster, int devices) {
  Trials trials(workload, cluster, kTolerance);
  for (const std::optional<int> pipeline :
       {std::optional(spec.parallel.pipeline.value_or(1)), spec.parallel.pipeline}) {
    for (const Strategy& strategy : list_meshes_for_tactics(workload.main(), spec, cluster, devices, pipeline))
      trials.run(strategy);
    if (trials.has_fitting()) break;
  }
  return std::move(trials).take_best();
}

}  // namespace

Plan choose_plan(const Workload& workload, const JobSpec& spec, const Cluster& cluster, int devices,
                 std::optional<int64_t> steps) {
  if (!spec.plan.empty() && trains(workload)) {
    const std::string json = read_text_file(spec.plan);
    return price(workload, read_strategy(json, spec.plan.string(), workload.main(), cluster.target.backend), cluster);
  }
  return spec.fewest_devices ? provision(workload, spec, cluster, devices, steps)
                             : Planner(workload, spec, cluster).choose(devices);
}

Planner::Planner(const Workload& workload, const JobSpec& spec, const Cluster& cluster)
    : workload_(workload),
      spec_(spec),
      cluster_(cluster),
      has_own_tactics_(trains(workload) && !spec.tactics.empty() && spec.tactics.back().kind != TacticKind::automatic),
      least_share_(least_share_of_largest(workload)),
      model_(workload.main(), cluster,
             trains(workload) ? pins_of_tactics(workload.main(), spec) : std::vector<BlockPins>()) {
  if (spec.parallel.expert > 1 && count_experts(workload.main()) == 0)
    fail_input("{}this model has no experts to split; remove parallel.expert", spec.at("parallel.expert"));
}

Plan Planner::choose(int devices) {
  ensure(allows(devices), "the pinned degrees do not suit {} devices", devices);
  if (has_own_tactics_)
    return with_smaller_steps(with_room(choose_mesh_for_tactics(workload_, spec_, cluster_, devices)), workload_);
  if (std::optional<Plan> plan = choose_fitting(devices, Effort::best)) return *std::move(plan);
  const SearchSpace space = space_of(devices, spec_.parallel);
  Trials trials(workload_, cluster_, kTolerance);
  for (const Strategy& strategy : Search(model_, space).leanest()) trials.run(with_user_tactics(strategy));
  return with_smaller_steps(std::move(trials).take_best(), workload_);
}

std::optional<Plan> Planner::choose_fitting(int devices, Effort effort, double most_step_seconds) {
  // A plan's time is that of its steps, and generation would fetch offloaded weights again for each token.
  const bool generates = std::ranges::any_of(workload_.graphs, has_kv_cache, &NamedGraph::graph);
  ParallelPins resident = spec_.parallel;
  if (generates && trains(workload_) && cluster_.target.backend == Backend::cuda)
    resident.offload = resident.offload.value_or(false);
  std::optional<Plan> largest = search_largest(devices, resident, effort, most_step_seconds / least_share_);
  if (!largest && resident != spec_.parallel)
    largest = search_largest(devices, spec_.parallel, effort, most_step_seconds / least_share_);
  if (!largest) return std::nullopt;
  Plan plan = with_room(*std::move(largest));
  if (effort == Effort::first_fit || most_step_seconds < kInfinity) {
    constexpr double kMostFurtherGain = 1.5;
    Plan rough = with_smaller_steps(plan, workload_, kStepsToCompare);
    if (rough.step_seconds > (effort == Effort::best ? kMostFurtherGain : 1) * most_step_seconds) return std::nullopt;
    if (effort == Effort::first_fit) return rough;
  }
  plan = with_smaller_steps(best_for_usual_batch(std::move(plan)), workload_);
  return plan.step_seconds <= most_step_seconds ? std::optional(std::move(plan)) : std::nullopt;
}

Plan Planner::with_room(Plan plan) const {
  return spec_.parallel.micro_batch_size ? plan : with_room_for_smaller_steps(std::move(plan), workload_);
}

// The usual batch may want another layout than the largest. So it is searched for alone, and then the largest is fitted
// into that layout.
Plan Planner::best_for_usual_batch(Plan plan) {
  constexpr double kMuchSmaller = 0.6;
  const int devices = plan.devices();
  if (least_share_ > kMuchSmaller || !spec_.tactics.empty() || (devices == 1 && !plan.parallel.offload)) return plan;
  JobSpec spec = spec_;
  spec.parallel.micro_batch_size.reset();
  Contest contest(std::move(plan), workload_);
  std::vector<ParallelPins> tried{with_layout_of(spec_.parallel, contest.best().parallel)};
  for (const BatchShape& shape : usual_shapes(workload_, devices)) {
    const Workload usual = join_graphs({{{ProgramKind::step}, workload_.build_step(shape)}});
    const std::optional<Plan> found = Planner(usual, spec, cluster_).choose_fitting(devices, Effort::best);
    if (!found) continue;
    for (const ParallelPins& pins :
         {with_layout_of(spec_.parallel, found->parallel), with_degrees_of(spec_.parallel, found->parallel)}) {
      if (std::ranges::count(tried, pins) > 0) break;
      if (std::optional<Plan> largest =
              search_largest(devices, tried.emplace_back(pins), Effort::first_fit, kInfinity)) {
        contest.enter(with_room(*std::move(largest)));
        break;
      }
    }
  }
  // Lanes cut a batch into more and shorter rows, which have more padding.
  if (Strategy strategy = contest.best().step.strategy; strategy.mesh.lanes() > 1) {
    strategy.mesh.axes[kLaneAxis].size = 1;
    set_time_axes(strategy, workload_.main(), cluster_.target.backend);
    Plan one_lane = price(workload_.main(), std::move(strategy), cluster_);
    add_later_graphs(one_lane, workload_);
    if (one_lane.fits()) contest.enter(std::move(one_lane));
  }
  return std::move(contest).take_best();
}

std::optional<Plan> Planner::search_largest(int devices, const ParallelPins& pins, Effort effort,
                                            double most_step_seconds) {
  const auto will_do = [&](const Plan* plan) {
    return plan != nullptr && plan->fits() && plan->step_seconds <= most_step_seconds;
  };
  if (has_own_tactics_) {
    Plan plan = choose_mesh_for_tactics(workload_, spec_, cluster_, devices);
    return will_do(&plan) ? std::optional(std::move(plan)) : std::nullopt;
  }

  const SearchSpace space = space_of(devices, pins);
  Search search(model_, space, /*is_hasty=*/effort == Effort::first_fit);
  Trials trials(workload_, cluster_, kTolerance);
  Standing standing{most_step_seconds};
  while (const std::optional<Candidate> candidate = search.next(standing)) {
    search.learn(trials.run(with_user_tactics(candidate->strategy), count_techniques(candidate->arrangement),
                            search.least_unseen_seconds()));
    search.add_work(trials.take_work());
    standing.has_plan = will_do(trials.best());
    if (effort == Effort::first_fit && standing.has_plan) return std::move(trials).take_best();
    standing.seconds_to_beat =
        std::min(standing.seconds_to_beat, trials.best_seconds() / (standing.has_plan ? kTolerance : 1));
    standing.wants_runner_up = standing.has_plan && trains(workload_) && trials.distinct_count() < kWantedPlans;
  }
  // A search that has run out of work must not pass for a proof that nothing fits.
  if (!trials.has_fitting() && most_step_seconds == kInfinity && search.least_unseen_seconds() < kInfinity) {
    for (const Strategy& strategy : search.leanest()) trials.run(with_user_tactics(strategy));
  }
  if (!will_do(trials.best())) return std::nullopt;
  return std::move(trials).take_best(search.least_unseen_seconds());
}

std::optional<double> Planner::estimate_step_seconds(int devices, double most_step_seconds) {
  const SearchSpace space = space_of(devices, spec_.parallel, /*mixes_degrees=*/false);
  const std::optional<Candidate> first =
      Search(model_, space, /*is_hasty=*/true)
          .next({most_step_seconds / least_share_, /*has_plan=*/most_step_seconds < kInfinity});
  return first ? std::optional(least_share_ * first->expected_seconds) : std::nullopt;
}

double Planner::least_device_seconds() {
  const std::array one_device{Outline{.tensor_degrees = {1}}};
  return model_.work_of(one_device, {})[0].least_seconds * least_share_;
}

// A user's tactics name the axes of one mesh, which blocks of different degrees would share out differently.
SearchSpace Planner::space_of(int devices, const ParallelPins& pins, bool mixes_degrees) const {
  if (!trains(workload_))
    return {workload_.main(), cluster_, devices, forward_pins(pins, devices), /*mixes_degrees=*/false};
  return {workload_.main(), cluster_, devices, pins, mixes_degrees && spec_.tactics.size() <= 1};
}

// The user's own tactics go first, so the search's get only the axes that those leave. The experts' must come
// first all the same, since they share those axes. ZeRO must come last,
// or its split of the weights would spread into the activations.
Strategy Planner::with_user_tactics(Strategy strategy) const {
  if (spec_.tactics.empty() || !trains(workload_)) return strategy;
  const std::vector<Tactic> searched = std::exchange(strategy.tactics, {});
  add_user_tactics(strategy, workload_.main(), spec_);
  const std::vector<Tactic> given = strategy.tactics;
  std::ranges::copy_if(searched, std::back_inserter(strategy.tactics), [&](const Tactic& tactic) {
    return std::ranges::none_of(given, [&](const Tactic& own) {
      return own.kind == tactic.kind && own.axes == tactic.axes && own.blocks.begin <= tactic.blocks.begin &&
             std::min(tactic.blocks.end, model_.block_count()) <= own.blocks.end;
    });
  });
  std::stable_partition(strategy.tactics.begin(), strategy.tactics.end(),
                        [](const Tactic& tactic) { return tactic.kind == TacticKind::expert; });
  std::stable_partition(strategy.tactics.begin(), strategy.tactics.end(),
                        [](const Tactic& tactic) { return tactic.kind != TacticKind::zero; });
  set_time_axes(strategy, workload_.main(), cluster_.target.backend);
  return strategy;
}

}  // namespace redco
