#include "core/plan/shape_choice.h"

#include <bit>
#include <map>
#include <numeric>

#include "core/base/units.h"
#include "core/ir/ops/fused/attention.h"
#include "core/schedule/recompute.h"
#include "core/workload/step_flops.h"

namespace redco {
namespace {

constexpr double kLeastSaving = 0.003;  // the share of the work that one more shape must save

// Up by at most a 32nd, and from 256 on to a multiple of 8, which tensor cores need.
int64_t rounded_tokens(int64_t count) {
  return round_up(count, std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(count)) / 32, 1, 128));
}

// A shape for what a batch needs, with room for others of about its size.
BatchShape shape_for_need(BatchShape needed, BatchShape largest, double picked_share) {
  BatchShape shape = largest;
  shape.rows = needed.rows;
  shape.packed = needed.packed || largest.packed;
  if (shape.longest_example == 0) shape.longest_example = largest.length;
  const auto rounded = [](int64_t size, int64_t in_largest) {
    return size <= in_largest ? std::min(rounded_tokens(size), in_largest) : rounded_tokens(size);
  };
  shape.length = rounded(needed.length, largest.length);
  shape.target_length = rounded(needed.target_length, largest.target_length);
  if (shape.packed) shape.usual_example = needed.usual_example;
  if (needed.packed && (!largest.packed || largest.examples > 0))
    shape.examples = std::min(2 * needed.examples, largest.rows * largest.examples_in_row());
  const auto usual_picks = static_cast<int64_t>(picked_share * static_cast<double>(shape.head_length()));
  const int64_t picks = rounded_tokens(std::max(needed.picks, usual_picks));
  // Picking out the trained tokens costs time too, so it is not done if nearly all are trained.
  if (8 * picks <= 7 * shape.head_length()) shape.picks = picks;
  return shape;
}

// The share of a row that the head must see, in all but a few batches.
double find_picked_share(const BatchSample& sample, int64_t rows) {
  if (!sample.has_wide_head) return 1;
  std::vector<double> shares;
  for (const std::vector<RowSize>& batch : sample.batches) {
    const BatchShape needed = pack_evenly(batch, rows).needed;
    shares.push_back(static_cast<double>(needed.picks) /
                     static_cast<double>(needed.target_length > 0 ? needed.target_length : needed.length));
  }
  std::ranges::sort(shares);
  return shares[shares.size() * 9 / 10];
}

bool has_bias(const Graph& step) {
  return std::ranges::any_of(
      step.nodes, [](const Node& node) { return node.op.is<Attention>() && node.op.get<Attention>().biased; });
}

// What forward work the layers repeat, as a share of a step's.
double recomputed_share(const Graph& step, const Strategy& strategy) {
  const std::vector<Recompute> modes = recompute_of_blocks(step, strategy);
  const auto layers = std::ranges::count(step.blocks, Block::Kind::layer, &Block::kind);
  return 0.4 * static_cast<double>(std::ranges::count(modes, Recompute::full)) /
         static_cast<double>(std::max<int64_t>(layers, 1));
}

// The memory and the time of a shape, under the strategy of the largest.
class ShapeCosts {
 public:
  ShapeCosts(const Plan& plan, const Workload& workload, double memory_ratio)
      : plan_(plan),
        largest_(workload.steps[0].shape),
        flops_(workload.main(), largest_),
        memory_ratio_(memory_ratio),
        recomputed_share_(recomputed_share(workload.main(), plan.step.strategy)),
        scores_whole_rows_(has_bias(workload.main()) || !plan.attention.reason_to_tile.empty()) {}

  int64_t lanes() const { return plan_.step.strategy.mesh.lanes(); }
  int64_t rows_at_once() const { return plan_.parallel.block.data * lanes(); }
  bool may_want_short_rows() const { return plan_.parallel.pipeline > 1 || memory_ratio_ > 1 || scores_whole_rows_; }

  StepShape largest() const { return {largest_, plan_.parallel.micro_batch_size}; }

  // With the micro-batch that takes the least time. Nothing if none fits.
  std::optional<StepShape> best_way_to_run(BatchShape shape) const {
    if (scores_whole_rows_ && row_size(shape) > 1) return std::nullopt;
    std::optional<StepShape> best;
    const int64_t all = split_of(shape).most_rows(1);
    const auto most = static_cast<int64_t>(static_cast<double>(rows_at_a_time(largest())) / row_size(shape));
    for (int64_t size = std::min(most, all); size >= std::min(lanes(), all); size = size * 2 / 3) {
      StepShape step{shape, size};
      step.recomputation = -spared_share(step);
      if (!best || work(step, shape.usual_example) < work(*best, shape.usual_example)) best = step;
    }
    return best;
  }

  // In one device's FLOPs.
  double work(const StepShape& step, int64_t usual_example) const {
    const BatchShape& shape = step.shape;
    const bool is_skipped = shape.packed && !scores_whole_rows_ && usual_example > 0;
    const double attention = flops_.of_attention(static_cast<double>(is_skipped ? usual_example : shape.length)) *
                             (shape.packed ? plan_.attention.packing_slowdown : 1);
    const double row = static_cast<double>(shape.length + shape.target_length) * (flops_.of_products() + attention) *
                           (1 + recomputed_share_ * (1 + step.recomputation)) +
                       static_cast<double>(shape.head_length()) * flops_.of_head();
    const double bubble = static_cast<double>(plan_.parallel.pipeline - 1) / plan_.parallel.virtual_stages;
    const auto micro_batches = static_cast<double>(split_of(shape).micro_batches_for(step.micro_batch_size));
    const double rows = std::max(static_cast<double>(split_of(shape).most_rows(1)) / micro_batches, 1.0);
    return (micro_batches + bubble) * (rows * row + overhead_tokens() * flops_.of_products());
  }

 private:
  RowSplit split_of(BatchShape shape) const {
    return {shape.rows, plan_.parallel.block.data, static_cast<int>(lanes())};
  }

  int64_t rows_at_a_time(const StepShape& step) const {
    const RowSplit split = split_of(step.shape);
    return split.most_rows(split.micro_batches_for(step.micro_batch_size));
  }

  // As a share of the largest's.
  double row_size(BatchShape shape) const {
    return std::max(
        static_cast<double>(shape.length) / static_cast<double>(largest_.length),
        static_cast<double>(shape.target_length) / static_cast<double>(std::max<int64_t>(largest_.target_length, 1)));
  }

  // Of the recomputation, what a smaller micro-batch can do without in the same memory.
  double spared_share(const StepShape& step) const {
    constexpr double kMargin = 0.95;
    if (memory_ratio_ <= 1) return 0;
    const double size = row_size(step.shape) * static_cast<double>(rows_at_a_time(step)) /
                        static_cast<double>(rows_at_a_time(largest()));
    return std::clamp((kMargin / size - 1) / (memory_ratio_ - 1), 0.0, 1.0);
  }

  // What a micro-batch costs beside its tokens: launches, partly filled tiles, and any traffic of weights.
  double overhead_tokens() const {
    const Parallel& parallel = plan_.parallel;
    const double tokens = plan_.cluster.target.backend == Backend::cuda ? 200 : 16;
    return tokens * parallel.block.tensor * parallel.context * (parallel.block.zero >= 2 || parallel.offload ? 8 : 1);
  }

  const Plan& plan_;
  BatchShape largest_;
  StepFlops flops_;
  double memory_ratio_;
  double recomputed_share_;
  bool scores_whole_rows_;  // so that a row costs the square of its own length, in time and in memory
};

class ShapeChooser {
 public:
  ShapeChooser(const Plan& plan, const Workload& workload, double memory_ratio)
      : batches_(workload.sample.batches), costs_(plan, workload, memory_ratio), needs_(batches_.size()) {
    add_candidate(costs_.largest());
    const double picked_share = find_picked_share(workload.sample, costs_.rows_at_once());
    for (size_t batch = 0; batch < batches_.size(); ++batch) add_candidates_for(batch, picked_share);
  }

  // Adds the candidate that saves the most, again and again. Then each gives way to any that does better in its place.
  ShapeChoice run(size_t most_smaller_steps) && {
    std::vector<size_t> chosen{0};
    while (chosen.size() <= most_smaller_steps) {
      const auto [candidate, work] = best_beside(chosen);
      if (work > (1 - kLeastSaving) * total_work(chosen)) break;
      chosen.push_back(candidate);
    }
    for (size_t turn = 0; turn < 2 * (chosen.size() - 1); ++turn) {
      chosen.erase(chosen.begin() + 1);
      chosen.push_back(best_beside(chosen).first);
    }
    ShapeChoice choice{.mean_work = total_work(chosen) / static_cast<double>(batches_.size())};
    for (const size_t candidate : chosen) choice.steps.push_back(with_usual_example(candidate, chosen));
    const auto work_of = [&](const StepShape& step) { return costs_.work(step, step.shape.usual_example); };
    std::ranges::stable_sort(choice.steps.begin() + 1, choice.steps.end(), std::greater{}, work_of);
    return choice;
  }

 private:
  struct Candidate {
    StepShape step;
    std::vector<double> work;  // for each batch; infinite if it does not fit
  };

  // With no rows given, each of the batch's own has one to itself.
  const BatchShape& need_of(size_t batch, int64_t rows) {
    const auto [entry, is_new] = needs_[batch].try_emplace(rows);
    if (is_new)
      entry->second = (rows == 0 ? one_in_each_row(batches_[batch]) : pack_evenly(batches_[batch], rows)).needed;
    return entry->second;
  }

  const BatchShape& need_in(size_t batch, BatchShape shape) { return need_of(batch, shape.packed ? shape.rows : 0); }

  // Its rows apart, and its best way to share them.
  void add_candidates_for(size_t batch, double picked_share) {
    const auto way_for = [&](int64_t rows) {
      return costs_.best_way_to_run(shape_for_need(need_of(batch, rows), costs_.largest().shape, picked_share));
    };
    const auto work = [&](const StepShape& step) { return costs_.work(step, step.shape.usual_example); };
    if (const std::optional<StepShape> apart = way_for(0)) add_candidate(*apart);
    std::optional<StepShape> best;
    for (int64_t turns = 1; turns * costs_.rows_at_once() < std::ssize(batches_[batch]); turns += 1 + turns / 16) {
      const int64_t rows = turns * costs_.rows_at_once();
      const std::optional<StepShape> shared = way_for(rows);
      if (!shared) continue;
      if (!best || work(*shared) < work(*best)) best = shared;
      if (!costs_.may_want_short_rows() || need_of(batch, rows).length == need_of(batch, 0).length) break;
    }
    if (best) add_candidate(*best);
  }

  void add_candidate(const StepShape& step) {
    Candidate& candidate = candidates_.emplace_back(Candidate{step});
    for (size_t batch = 0; batch < batches_.size(); ++batch) {
      const BatchShape& needed = need_in(batch, step.shape);
      const bool fits = candidates_.size() == 1 || has_room(step.shape, needed);
      candidate.work.push_back(fits ? costs_.work(step, needed.usual_example) : INFINITY);
    }
  }

  size_t cheapest_for(size_t batch, std::span<const size_t> chosen) const {
    return std::ranges::min(chosen, {}, [&](size_t candidate) { return candidates_[candidate].work[batch]; });
  }

  std::vector<double> work_of_batches(std::span<const size_t> chosen) const {
    std::vector<double> work;
    for (size_t batch = 0; batch < batches_.size(); ++batch)
      work.push_back(candidates_[cheapest_for(batch, chosen)].work[batch]);
    return work;
  }

  double total_work(std::span<const size_t> chosen) const {
    const std::vector<double> work = work_of_batches(chosen);
    return std::reduce(work.begin(), work.end());
  }

  // With the total work that it leaves.
  std::pair<size_t, double> best_beside(std::span<const size_t> chosen) const {
    const std::vector<double> so_far = work_of_batches(chosen);
    std::pair<size_t, double> best{0, INFINITY};
    for (size_t index = 0; index < candidates_.size(); ++index) {
      const double total = std::transform_reduce(so_far.begin(), so_far.end(), candidates_[index].work.begin(), 0.0,
                                                 std::plus{}, [](double a, double b) { return std::min(a, b); });
      if (total < best.second) best = {index, total};
    }
    return best;
  }

  // Its attention is priced for the mean of the batches that it takes.
  StepShape with_usual_example(size_t candidate, std::span<const size_t> chosen) {
    StepShape step = candidates_[candidate].step;
    int64_t squares = 0;
    int64_t count = 0;
    for (size_t batch = 0; candidate > 0 && step.shape.packed && batch < batches_.size(); ++batch) {
      if (cheapest_for(batch, chosen) != candidate) continue;
      squares += need_in(batch, step.shape).usual_example * need_in(batch, step.shape).length;
      ++count;
    }
    if (count > 0) step.shape.usual_example = ceil_div(squares, count * step.shape.length);
    return step;
  }

  const std::vector<std::vector<RowSize>>& batches_;
  ShapeCosts costs_;
  std::vector<std::map<int64_t, BatchShape>> needs_;  // for each batch, by the number of rows
  std::vector<Candidate> candidates_;
};

int64_t tokens_in(std::span<const RowSize> batch) {
  return std::transform_reduce(batch.begin(), batch.end(), int64_t{0}, std::plus{}, std::mem_fn(&RowSize::tokens));
}

}  // namespace

ShapeChoice choose_step_shapes(const Plan& plan, const Workload& workload, double memory_ratio,
                               size_t most_smaller_steps) {
  return ShapeChooser(plan, workload, memory_ratio).run(most_smaller_steps);
}

// Rows as long as the longest example waste nothing, and more rows would be partly empty. The numbers on both sides of
// that are taken, of those that divide the devices or that the devices divide.
std::vector<BatchShape> usual_shapes(const Workload& workload, int devices) {
  const std::vector<std::vector<RowSize>>& batches = workload.sample.batches;
  int64_t tokens = 0;
  int64_t longest = 0;
  for (const std::vector<RowSize>& batch : batches) {
    tokens += tokens_in(batch);
    longest += std::ranges::max(batch, {}, &RowSize::tokens).tokens;
  }
  const auto suits = [&](int64_t rows) { return devices % rows == 0 || rows % devices == 0; };
  int64_t fewer = tokens / longest;
  while (!suits(fewer)) --fewer;
  int64_t more = fewer + 1;
  while (!suits(more)) ++more;

  const BatchShape largest = workload.steps[0].shape;
  std::vector<BatchShape> shapes;
  for (const int64_t rows : {fewer, more}) {
    if (rows == more && (rows > largest.rows || fewer >= 4 * devices)) continue;
    std::vector<BatchShape> needs;
    for (const std::vector<RowSize>& batch : batches) needs.push_back(pack_evenly(batch, rows).needed);
    std::ranges::sort(needs, {}, &BatchShape::length);
    shapes.push_back(shape_for_need(needs[needs.size() / 2], largest, find_picked_share(workload.sample, rows)));
  }
  return shapes;
}

}  // namespace redco
