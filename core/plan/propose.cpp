#include "core/plan/propose.h"

#include <numeric>
#include <utility>

namespace redco {
namespace {

constexpr int kMostCorrections = 6;

// Closes in on the largest limit on a stage's estimated bytes under which its bound fits.
class LimitBracket {
 public:
  // Under `limit`, the stage was estimated at `estimated` and its bound left `spare` bytes.
  int64_t next_limit(int64_t limit, int64_t estimated, int64_t spare) {
    if (spare >= 0) {
      fitting_ = std::max(limit, estimated);
    } else {
      overflowing_ = estimated;
    }
    const int64_t corrected = estimated + spare;
    if (!fitting_ || !overflowing_ || *fitting_ >= *overflowing_) return corrected;
    return corrected > *fitting_ && corrected < *overflowing_ ? corrected : std::midpoint(*fitting_, *overflowing_);
  }

 private:
  std::optional<int64_t> fitting_;
  std::optional<int64_t> overflowing_;
};

// Like layers in one layout can swap options at no cost, so those that are alike are put together. A stage's last
// block stays, since it is charged more.
void tidy(Assignment& assignment, const AssignmentProblem& problem) {
  const auto traits = [&](size_t block) {
    const int kind = problem.blocks[block];
    return std::tuple(kind, problem.kinds[kind].options[assignment.options[block]].layout,
                      std::ranges::upper_bound(assignment.first_blocks, static_cast<int>(block)),
                      std::ranges::upper_bound(assignment.first_blocks, static_cast<int>(block) + 1));
  };
  for (size_t begin = 0, end = 0; begin < problem.blocks.size(); begin = end) {
    while (end < problem.blocks.size() && traits(end) == traits(begin)) ++end;
    std::sort(assignment.options.begin() + begin, assignment.options.begin() + end, std::greater{});
  }
}

// The assignment knows only the devices' memory. So it does not get the options that would overfill the hosts if all
// blocks took them.
void spare_hosts(OutlineCosts& costs) {
  const auto bytes_if_all_took = [&](const BlockParallel& parallel) {
    int64_t bytes = 0;
    for (const KindCosts& kind : costs.kinds) {
      const auto like = std::ranges::find_if(kind.options, [&](const BlockCost& option) {
        return option.parallel.tensor == parallel.tensor && option.parallel.zero == parallel.zero &&
               option.parallel.offload == parallel.offload;
      });
      if (like != kind.options.end()) bytes += kind.count * like->weight_bytes.host;
    }
    return bytes;
  };
  std::vector<std::vector<BlockCost>> kept;
  for (const KindCosts& kind : costs.kinds) {
    std::ranges::copy_if(kind.options, std::back_inserter(kept.emplace_back()), [&](const BlockCost& option) {
      return hosts_have_room(costs, bytes_if_all_took(option.parallel));
    });
  }
  if (std::ranges::any_of(kept, [](const auto& options) { return options.empty(); })) return;
  for (size_t kind = 0; kind < kept.size(); ++kind) costs.kinds[kind].options = std::move(kept[kind]);
}

class Proposer {
 public:
  Proposer(const OutlineCosts& costs, std::span<const int64_t> unseen_bytes)
      : costs_(costs), capacity_(costs.cluster->device_memory_bytes), problem_(estimate_problem(costs)) {
    unseen_.assign(unseen_bytes.begin(), unseen_bytes.end());
    unseen_.resize(problem_.stages.size());
  }

  // The estimate of memory is crude, so each stage's limit is corrected by the bound for the last assignment.
  Proposal run() {
    Proposal best = simplest_like(fastest());
    if (excess_of(best) <= 0) return with_work(std::move(best));
    for (size_t stage = 0; stage < unseen_.size(); ++stage) problem_.stages[stage].limit_bytes -= unseen_[stage];
    std::vector<LimitBracket> brackets(unseen_.size());
    for (int round = 0; round < kMostCorrections; ++round) {
      const Assignment assignment = fastest_or_leanest();
      Proposal proposal = proposal_of(assignment);
      const std::vector<int64_t> estimated = bytes_of_stages(problem_, assignment);
      bool is_leanest = false;
      int64_t most_gained = 0;
      for (size_t stage = 0; stage < unseen_.size(); ++stage) {
        int64_t& limit = problem_.stages[stage].limit_bytes;
        const int64_t spare = capacity_ - proposal.least.stage_bytes[stage] - unseen_[stage];
        is_leanest = is_leanest || (spare < 0 && estimated[stage] > limit);
        const int64_t next = brackets[stage].next_limit(limit, estimated[stage], spare);
        most_gained = std::max(most_gained, next - std::exchange(limit, next));
      }
      const bool fits = excess_of(proposal) <= 0;
      if (order_of(proposal) < order_of(best)) best = fits ? simplest_like(assignment) : std::move(proposal);
      if (is_leanest || (fits && most_gained < capacity_ / 200)) break;
    }
    best.is_constrained = true;
    return with_work(std::move(best));
  }

 private:
  Proposal with_work(Proposal proposal) const {
    proposal.work = work_;
    return proposal;
  }

  int64_t excess_of(const Proposal& proposal) const {
    int64_t most = 0;
    for (size_t stage = 0; stage < unseen_.size(); ++stage)
      most = std::max(most, proposal.least.stage_bytes[stage] + unseen_[stage]);
    return most - capacity_;
  }

  std::pair<int64_t, double> order_of(const Proposal& proposal) const {
    return {std::max<int64_t>(0, excess_of(proposal)), proposal.least.seconds};
  }

  const BlockParallel& parallel_at(const Assignment& assignment, size_t block) const {
    return costs_.kinds[costs_.blocks[block]].options[assignment.options[block]].parallel;
  }

  Proposal proposal_of(const Assignment& assignment) const {
    Proposal proposal{{costs_.outline, {}, assignment.first_blocks}, least_cost(costs_, assignment)};
    for (size_t block = 0; block < costs_.blocks.size(); ++block)
      proposal.arrangement.blocks.push_back(parallel_at(assignment, block));
    return proposal;
  }

  // The assignment treats blocks differently for any gain. This gives them all one stage of ZeRO and one kind of
  // sequence parallelism, the commonest, if that costs next to nothing.
  Proposal simplest_like(Assignment assignment) const {
    constexpr double kNextToNothing = 1.003;
    Proposal given = proposal_of(assignment);
    const std::vector<BlockParallel>& blocks = given.arrangement.blocks;
    std::map<std::pair<int, bool>, int> counts;
    for (const BlockParallel& block : blocks) ++counts[{block.zero, block.sequence}];
    if (counts.size() == 1) return given;
    const auto [zero, sequence] =
        std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; })->first;
    for (size_t block = 0; block < blocks.size(); ++block) {
      const std::vector<BlockCost>& options = costs_.kinds[costs_.blocks[block]].options;
      BlockParallel wanted = blocks[block];
      wanted.zero = zero;
      wanted.sequence = sequence;
      const auto found = std::ranges::find(options, wanted, &BlockCost::parallel);
      if (found != options.end()) assignment.options[block] = static_cast<int>(found - options.begin());
    }
    Proposal simple = proposal_of(assignment);
    const bool is_as_good = simple.least.seconds <= kNextToNothing * given.least.seconds && excess_of(simple) <= 0;
    return is_as_good ? std::move(simple) : std::move(given);
  }

  // Whatever the memory.
  Assignment fastest() {
    AssignmentProblem problem = problem_;
    for (BlockKind& kind : problem.kinds) {
      for (Option& option : kind.options) option = {option.layout, option.seconds, 0, 0, 0, option.closing_seconds};
    }
    for (StageRoom& room : problem.stages) room = {};
    return solve(problem, /*work_per_option=*/0).value();
  }

  // If nothing fits, all the limits are raised by as little as will do. Without times, that is quick to find.
  Assignment fastest_or_leanest() {
    const auto solve_with = [&](AssignmentProblem problem, int64_t more_bytes, int work_per_option) {
      for (StageRoom& room : problem.stages) room.limit_bytes += more_bytes;
      return solve(problem, work_per_option);
    };
    AssignmentProblem timeless = problem_;
    timeless.switch_seconds = 0;
    for (BlockKind& kind : timeless.kinds) {
      for (Option& option : kind.options) option.seconds = option.closing_seconds = 0;
    }
    const auto will_do = [&](int64_t more_bytes) { return solve_with(timeless, more_bytes, 0).has_value(); };
    int64_t enough = std::max<int64_t>(0, least_excess_bytes(problem_));
    const int64_t precision = 1 + (capacity_ + enough) / 400;
    int64_t too_little = enough;
    for (int64_t step = precision; !will_do(enough); step *= 4) too_little = std::exchange(enough, enough + step);
    while (enough - too_little > precision) {
      const int64_t middle = (too_little + enough) / 2;
      (will_do(middle) ? enough : too_little) = middle;
    }
    return solve_with(problem_, enough, /*work_per_option=*/1).value();
  }

  // A block's price assumes that a tied weight lies as the block would have it, so all that share it get one degree.
  std::optional<Assignment> solve(const AssignmentProblem& problem, int work_per_option) {
    std::optional<Assignment> best = solve_freely(problem, work_per_option);
    std::set<int> tied_degrees;
    for (size_t block = 0; best && block < costs_.blocks.size(); ++block) {
      if (costs_.kinds[costs_.blocks[block]].is_tied) tied_degrees.insert(parallel_at(*best, block).tensor);
    }
    if (tied_degrees.size() <= 1) return best;
    best.reset();
    for (const int tensor : costs_.outline.tensor_degrees) {
      AssignmentProblem tied = problem;
      for (size_t kind = 0; kind < tied.kinds.size(); ++kind) {
        for (size_t option = 0; costs_.kinds[kind].is_tied && option < tied.kinds[kind].options.size(); ++option) {
          if (costs_.kinds[kind].options[option].parallel.tensor != tensor)
            tied.kinds[kind].options[option].seconds = kInfinity;
        }
      }
      std::optional<Assignment> found = solve_freely(tied, work_per_option);
      if (found && (!best || found->seconds < best->seconds)) best = std::move(found);
    }
    return best;
  }

  std::optional<Assignment> solve_freely(const AssignmentProblem& problem, int work_per_option) {
    for (const int kind : problem.blocks) work_ += 2 + work_per_option * std::ssize(problem.kinds[kind].options);
    std::optional<Assignment> assignment = assign(problem);
    if (assignment) tidy(*assignment, problem);
    return assignment;
  }

  const OutlineCosts& costs_;
  int64_t capacity_;
  AssignmentProblem problem_;
  std::vector<int64_t> unseen_;
  int64_t work_ = 0;
};

}  // namespace

Proposal propose(OutlineCosts costs, std::span<const int64_t> unseen_bytes) {
  Proposal proposal = Proposer(costs, unseen_bytes).run();
  if (hosts_have_room(costs, proposal.least.host_rank_bytes)) return proposal;
  spare_hosts(costs);
  return Proposer(costs, unseen_bytes).run();
}

}  // namespace redco
