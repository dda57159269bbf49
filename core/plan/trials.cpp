#include "core/plan/trials.h"

#include "core/base/error.h"

namespace redco {

Verdict Trials::run(const Strategy& strategy, int techniques, double least_unseen_seconds) {
  constexpr int64_t kWorkPerInstruction = 3;
  constexpr int64_t kWorkPerNode = 3;
  const auto known = std::ranges::find(trials_, strategy, &Trial::strategy);
  if (known != trials_.end()) return known->verdict;

  Leader rival{price(workload_.main(), strategy, cluster_), 0, techniques};
  const Plan& plan = rival.plan;
  if (!trains(workload_)) complete(rival);
  rival.seconds = plan.step_seconds;
  if (plan.fits() && beats_best(rival, least_unseen_seconds)) complete(rival);
  work_ += kWorkPerInstruction * plan.instructions + kWorkPerNode * std::ssize(plan.step.sharded.graph.nodes);

  Verdict verdict{rival.seconds, plan.fits(), std::vector<int64_t>(strategy.mesh.stages)};
  for (int rank = 0; rank < plan.devices(); ++rank) {
    int64_t& bytes = verdict.stage_bytes[rank / (plan.devices() / strategy.mesh.stages)];
    bytes = std::max(bytes, plan.footprints[rank].peak_bytes());
  }
  trials_.push_back({strategy, {plan.parallel, rival.seconds, plan.peak_bytes(), verdict.fits}, verdict});
  if (beats_best(rival, least_unseen_seconds)) best_ = std::move(rival);
  if (verdict.fits) fastest_seconds_ = std::min(fastest_seconds_, verdict.seconds);
  return verdict;
}

bool Trials::beats_best(const Leader& rival, double least_unseen_seconds) const {
  if (!best_) return true;
  if (rival.plan.fits() != best_->plan.fits()) return rival.plan.fits();
  if (!rival.plan.fits()) return rival.plan.fullness() < best_->plan.fullness();
  if (rival.seconds * tolerance_ < best_->seconds) return true;
  const bool is_fast_enough =
      rival.seconds <= std::max(best_->seconds, tolerance_ * std::min(fastest_seconds_, least_unseen_seconds));
  const auto cost = [](const Leader& each) { return each.seconds * (1 + kTechniqueShare * each.techniques); };
  return is_fast_enough && cost(rival) < cost(*best_);
}

void Trials::complete(Leader& leader) const {
  if (!std::exchange(leader.has_later_graphs, true)) add_later_graphs(leader.plan, workload_);
}

size_t Trials::distinct_count() const {
  std::vector<Parallel> distinct;
  for (const Trial& trial : trials_) {
    if (trial.summary.fits && std::ranges::count(distinct, trial.summary.parallel) == 0)
      distinct.push_back(trial.summary.parallel);
  }
  return distinct.size();
}

Plan Trials::take_best(std::optional<double> least_unseen_seconds) && {
  constexpr size_t kMostAlternatives = 5;
  if (!best_) fail_internal("no plan was tried");
  complete(*best_);
  Plan plan = std::move(best_->plan);
  if (least_unseen_seconds) plan.least_step_seconds = std::min(*least_unseen_seconds, fastest_seconds_);
  std::ranges::stable_sort(trials_, {},
                           [](const Trial& each) { return std::pair(!each.summary.fits, each.summary.step_seconds); });
  for (const Trial& trial : trials_) {
    const Parallel& parallel = trial.summary.parallel;
    if (parallel == plan.parallel || std::ranges::count(plan.alternatives, parallel, &Alternative::parallel) > 0)
      continue;
    plan.alternatives.push_back(trial.summary);
    if (plan.alternatives.size() == kMostAlternatives) break;
  }
  return plan;
}

}  // namespace redco
