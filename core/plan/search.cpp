#include "core/plan/search.h"

#include <algorithm>
#include <utility>

namespace redco {
namespace {

// Until so much work is done, only a bound rules a node out. After that, so does its expected time. On a few devices
// that is mostly enough to rule out all the rest. On more, no affordable amount would be.
constexpr int64_t kProofWork = 400'000;
constexpr int64_t kFullProofWork = 4'000'000;
constexpr int kMostDevicesForFullProof = 8;
// From then on a node gets this much work for each percent that it is expected to gain, up to the most.
constexpr int64_t kWorkPerPercent = 400'000;
constexpr int64_t kMostWork = 20'000'000;
constexpr int64_t kMostHastyWork = 1'500'000;

constexpr int64_t kForecastWork = 40;
constexpr int64_t kProbingWork = 4'000;

// Those two are for the few kinds of block that a transformer has. They grow with the kinds.
int64_t scaled_work(const CostModel& model, int64_t work) { return work * std::max(1, model.kind_count() - 7); }

// How often a node may learn from an overflow, and propose again.
constexpr int kMostVerdicts = 5;

// A forecast is the more hopeful the less it knows. A long search allows for that, by this share for each level that a
// node has yet to pass and each time that the work has doubled. So it finishes what it has begun.
constexpr double kHasteShare = 0.006;
constexpr int kHastyStart = 5;
// Offload and mixed degrees seldom win narrowly, and take long to price. They count as so many more levels.
constexpr int kDearLevels = 3;
// Among many devices, each has so little state that offload frees next to nothing, unless the states have no room.
constexpr int kNeedlessOffloadLevels = 30;

// A long search also weighs what a plan takes to compile, counting so much work as one percent of its time.
constexpr double kCompileWorkPerPercent = 400'000;
// A program that takes more than so much is first tried with this share of the memory to spare, so that it is seldom
// compiled in vain.
constexpr double kDearCompileWork = 50'000;
constexpr double kSpareShare = 0.05;
// A plan that is expected to overflow by one percent of the memory counts as so many percent slower.
constexpr double kDoubtOfExcess = 20;
// However long it takes, a search does not give up before it has compiled so many plans or found one.
constexpr size_t kFewestAttempts = 6;

// A program spells out its micro-batches until the pipeline is steady, and again while it drains.
double expected_compile_work(const Outline& outline, int blocks) {
  constexpr double kWorkPerBlockAndMicroBatch = 250;
  const int in_flight = outline.pipeline * (outline.virtual_stages > 1 || outline.pipeline_slack ? 2 : 1);
  const bool holds_all = outline.schedule == PipelineSchedule::gpipe;
  const int spelled_out = holds_all ? outline.micro_batches : std::min(outline.micro_batches, 4 * in_flight);
  // Interleaved stages hold many more buffers at once, which are slower to place.
  return kWorkPerBlockAndMicroBatch * blocks * outline.lanes * spelled_out * (outline.virtual_stages > 1 ? 2 : 1);
}

// Whether `slower` is `plan` with nothing changed but more recomputation, or offload.
bool only_adds_work(const Arrangement& plan, const Arrangement& slower) {
  Outline outline = plan.outline;
  if (!outline.offload)
    std::tie(outline.offload, outline.offloads) = std::tie(slower.outline.offload, slower.outline.offloads);
  return outline == slower.outline && plan.first_blocks == slower.first_blocks &&
         std::ranges::equal(plan.blocks, slower.blocks, [](BlockParallel block, const BlockParallel& other) {
           block.recompute = std::max(block.recompute, other.recompute);
           if (!block.offload.any()) block.offload = other.offload;
           return block == other;
         });
}

bool is_like_mesh(const Outline& a, const Outline& b) {
  return a.pipeline == b.pipeline && a.context == b.context && a.expert == b.expert && a.offload == b.offload;
}

// The values that one key has among the options.
template <typename T>
std::set<T> values_of(const OutlineCosts& costs, T BlockParallel::*key, std::optional<T> BlockPins::*pin) {
  std::set<T> values;
  for (const KindCosts& kind : costs.kinds) {
    if (kind.pins.*pin) continue;
    for (const BlockCost& option : kind.options) values.insert(option.parallel.*key);
  }
  return values;
}

}  // namespace

Search::Search(CostModel& model, const SearchSpace& space, bool is_hasty)
    : model_(model),
      space_(space),
      proof_work_(!is_hasty && space.devices() <= kMostDevicesForFullProof ? kFullProofWork : kProofWork),
      is_hasty_(is_hasty),
      haste_(is_hasty ? kHastyStart : 0) {
  std::vector<Outline> meshes = space.meshes();
  const std::vector<MeshWork> works = model.work_of(meshes, space.pins());
  for (size_t index = 0; index < meshes.size(); ++index) {
    const MeshWork& work = works[index];
    const int stages = std::min(meshes[index].pipeline, model.block_count());
    push({Level::mesh, std::move(meshes[index]), {work.least_seconds / stages, work.expected_seconds / stages}, work});
  }
}

// How much slower than expected the compiled plans of a like outline have been, at least. A long search counts on that,
// or it would try every plan of a mesh whose forecasts miss some large cost.
double Search::least_surprise(const Node& node) const {
  double least = kInfinity;
  for (const Compiled& compiled : compiled_) {
    const Outline& outline = compiled.arrangement.outline;
    if (is_like_mesh(outline, node.outline) &&
        (node.level < Level::outline || outline.schedule == node.outline.schedule))
      least = std::min(least, compiled.seconds / compiled.expected_seconds);
  }
  return least == kInfinity ? 1 : std::max(1.0, least);
}

double Search::priority_of(const Node& node) const {
  const int techniques = node.proposal ? count_techniques(node.proposal->arrangement) : count_techniques(node.outline);
  const bool is_dear = !node.proposal && (node.outline.offload || node.outline.tensor_degrees.size() > 1);
  const bool is_needless = space_.devices() > kMostDevicesForFullProof && !space_.pins().offload &&
                           offload_toll_seconds(model_, node.outline) > 0;
  const int levels_left = std::abs(static_cast<int>(Level::proposal) - static_cast<int>(node.level)) +
                          (is_needless ? kNeedlessOffloadLevels : 0);
  const double compiling = haste_ > 0 ? expected_compile_work(node.outline, model_.block_count()) : 0;
  const double expected = node.forecast.expected_seconds * (haste_ > 0 ? least_surprise(node) : 1);
  const double excess = haste_ > 0 && node.proposal ? excess_share(*node.proposal, node.unseen_bytes) : 0;
  return std::max(expected, node.overflowed_seconds) * (1 + kDoubtOfExcess * excess) *
         (1 + kTechniqueShare * techniques + compiling / kCompileWorkPerPercent / 100) *
         (1 + kHasteShare * haste_ * (levels_left + (is_dear ? kDearLevels : 0)));
}

void Search::push(Node node) {
  if (node.forecast.least_seconds == kInfinity) return;
  const double priority = priority_of(node);
  queue_.push_back({priority, pushed_++, std::make_unique<Node>(std::move(node))});
  std::push_heap(queue_.begin(), queue_.end());
}

void Search::reorder() {
  for (Entry& entry : queue_) entry.priority = priority_of(*entry.node);
  std::make_heap(queue_.begin(), queue_.end());
}

bool Search::is_worth_work(const Entry& entry, const Standing& standing) const {
  if (work_ < proof_work_) return true;
  const double expected = standing.has_plan
                              ? entry.priority
                              : std::max(entry.node->forecast.expected_seconds, entry.node->overflowed_seconds);
  const double percent = 100 * (standing.seconds_to_beat / expected - 1);
  const int64_t most_work = is_hasty_ && standing.seconds_to_beat < kInfinity ? kMostHastyWork : kMostWork;
  if (standing.seconds_to_beat == kInfinity) return work_ < most_work || compiled_.size() < kFewestAttempts;
  const double ahead = standing.has_plan ? expected_compile_work(entry.node->outline, model_.block_count()) : 0;
  return work_ < most_work && percent > 0 &&
         static_cast<double>(work_ - proof_work_) + ahead < (1 + percent) * kWorkPerPercent;
}

std::optional<Candidate> Search::next(const Standing& standing) {
  while (!queue_.empty()) {
    while (work_ - proof_work_ >= (kProofWork << haste_) - kProofWork && work_ < kMostWork) {
      ++haste_;
      reorder();
    }
    std::pop_heap(queue_.begin(), queue_.end());
    const Entry entry = std::move(queue_.back());
    queue_.pop_back();
    Node& node = *entry.node;
    const double known = node.proposal ? known_least_seconds(node.proposal->arrangement) : 0;
    const double least = std::max(known, node.proposal ? node.proposal->least.seconds : node.forecast.least_seconds);
    const bool is_wanted =
        least < standing.seconds_to_beat || (standing.wants_runner_up && known == 0 && work_ < kProofWork);
    if (!is_wanted || !is_worth_work(entry, standing)) {
      least_unseen_seconds_ = std::min(least_unseen_seconds_, least);
    } else if (!node.proposal) {
      expand(std::move(node));
    } else if (haste_ > 0 && foresees_overflow(node)) {
      add_proposal(std::move(node));
    } else if (std::optional<Strategy> strategy = space_.strategy_of(node.proposal->arrangement)) {
      Candidate candidate{node.proposal->arrangement, *std::move(strategy), node.proposal->least,
                          node.forecast.expected_seconds};
      work_ += 4 * std::ssize(candidate.arrangement.blocks);
      pending_ = std::move(node);
      return candidate;
    }
  }
  return std::nullopt;
}

void Search::learn(const Verdict& verdict) {
  Node node = std::exchange(pending_, std::nullopt).value();
  const Proposal proposal = std::exchange(node.proposal, std::nullopt).value();

  // Each further overflow leaves a little more room, so that the node does not creep down a byte at a time.
  const int64_t margin = verdict.fits ? 0 : node.verdicts * model_.cluster().device_memory_bytes / 400;
  std::vector<int64_t> unseen;
  for (size_t stage = 0; stage < verdict.stage_bytes.size(); ++stage)
    unseen.push_back(verdict.stage_bytes[stage] - proposal.least.stage_bytes[stage] + margin);
  if (std::ranges::count(compiled_, proposal.arrangement, &Compiled::arrangement) == 0) {
    compiled_.push_back({proposal.arrangement, verdict.seconds, node.forecast.expected_seconds, unseen});
    if (haste_ > 0) reorder();
  }
  node.assumed_bytes.resize(unseen.size());
  const bool has_more_room =
      proposal.is_constrained && !std::ranges::equal(unseen, node.assumed_bytes, std::greater_equal{});
  const bool overflows = std::ranges::max(verdict.stage_bytes) > model_.cluster().device_memory_bytes;
  if (!(overflows || (verdict.fits && has_more_room)) || ++node.verdicts == kMostVerdicts) return;
  node.unseen_bytes = std::move(unseen);
  node.level = Level::branch;
  node.overflowed_seconds = verdict.fits ? 0 : verdict.seconds;
  push(std::move(node));
}

void Search::expand(Node node) {
  switch (node.level) {
    case Level::mesh:
      for (Outline& sketch : space_.sketches_of(node.outline)) {
        const Forecast forecast = forecast_from_work(model_, sketch, node.work);
        const double toll = offload_toll_seconds(model_, sketch);
        push({Level::listed_sketch,
              std::move(sketch),
              {forecast.least_seconds + toll, forecast.expected_seconds + 1.5 * toll * node.outline.pipeline}});
      }
      break;
    case Level::listed_sketch: refine(std::move(node), Detail::rough_sketch, Level::rough_sketch); break;
    case Level::rough_sketch: refine(std::move(node), Detail::sketch, Level::sketch); break;
    case Level::sketch:
      for (Outline& outline : space_.outlines_of(node.outline)) {
        Forecast forecast = node.forecast;
        forecast.expected_seconds *= bubble_against_sketch(outline);
        push({Level::outline, std::move(outline), forecast});
      }
      break;
    case Level::outline: refine(std::move(node), Detail::outline, Level::branch); break;
    case Level::branch: add_proposal(std::move(node)); break;
    case Level::sub_branches: add_branches(node); break;
    case Level::proposal: break;
  }
}

void Search::refine(Node node, Detail detail, Level level) {
  const Outline& outline = node.outline;
  for (const int tensor : outline.tensor_degrees) {
    const int what =
        detail == Detail::rough_sketch ? -static_cast<int>(outline.offload) : outline.micro_batches * outline.lanes;
    work_ += scaled_work(model_, kForecastWork + outline.pipeline);
    if (probed_.insert({outline.pool / tensor, outline.context, tensor, outline.expert, what}).second)
      work_ += scaled_work(model_, kProbingWork);
  }
  OutlineCosts costs = model_.costs_of(outline, space_.pins(), detail);
  const double least_so_far = node.forecast.least_seconds;
  node.forecast = forecast_plans(costs);
  node.forecast.least_seconds = std::max(node.forecast.least_seconds, least_so_far);
  node.level = level;
  if (level == Level::branch) node.costs = std::make_shared<const OutlineCosts>(std::move(costs));
  push(std::move(node));
}

// The keys are pinned in one order, so that each set of pins is reached once.
void Search::add_branches(const Node& parent) {
  const auto pin_each = [&](auto key, auto pin) {
    const auto values = values_of(*parent.costs, key, pin);
    if (values.size() < 2) return;
    for (const auto value : values) {
      Node child{.level = Level::branch, .outline = parent.outline, .costs = parent.costs, .pins = parent.pins};
      child.pins.*pin = value;
      child.forecast = forecast_plans(narrowed(*child.costs, child.pins));
      child.forecast.least_seconds = std::max(child.forecast.least_seconds, parent.forecast.least_seconds);
      work_ += scaled_work(model_, kForecastWork + parent.outline.pipeline);
      push(std::move(child));
    }
  };
  pin_each(&BlockParallel::recompute, &BlockPins::recompute);
  if (parent.pins.zero) return;
  pin_each(&BlockParallel::zero, &BlockPins::zero);
  if (parent.pins.sequence) return;
  pin_each(&BlockParallel::sequence, &BlockPins::sequence);
}

// What the compiled plans of a like mesh have needed on average. It is empty if there are none.
std::vector<int64_t> Search::usual_unseen_bytes(const Outline& outline) const {
  std::vector<int64_t> bytes;
  int count = 0;
  for (const Compiled& compiled : compiled_) {
    if (!is_like_mesh(compiled.arrangement.outline, outline)) continue;
    bytes.resize(outline.pipeline);
    std::ranges::transform(bytes, compiled.unseen_bytes, bytes.begin(), std::plus{});
    ++count;
  }
  for (int64_t& each : bytes) each /= count;
  return bytes;
}

double Search::excess_share(const Proposal& proposal, std::span<const int64_t> unseen_bytes) const {
  const int64_t capacity = model_.cluster().device_memory_bytes;
  int64_t most = capacity;
  for (size_t stage = 0; stage < unseen_bytes.size(); ++stage)
    most = std::max(most, proposal.least.stage_bytes[stage] + unseen_bytes[stage]);
  return static_cast<double>(most - capacity) / static_cast<double>(capacity);
}

// Further pins are expected to do no better than the proposal, so they wait behind it.
void Search::add_proposal(Node node) {
  node.assumed_bytes = node.unseen_bytes.empty() && haste_ > 0 ? usual_unseen_bytes(node.outline) : node.unseen_bytes;
  if (haste_ > 0 && expected_compile_work(node.outline, model_.block_count()) > kDearCompileWork)
    node.assumed_bytes.resize(node.outline.pipeline, share_of(model_.cluster().device_memory_bytes, kSpareShare));
  Proposal proposal = propose(narrowed(*node.costs, node.pins), node.assumed_bytes);
  work_ += proposal.work;
  const bool may_fit = std::ranges::max(proposal.least.stage_bytes) <= model_.cluster().device_memory_bytes &&
                       hosts_have_room(*node.costs, proposal.least.host_rank_bytes);
  node.forecast.expected_seconds = proposal.least.seconds + expected_stall_seconds(*node.costs);
  if (node.unseen_bytes.empty() && !node.pins.recompute) {
    const Forecast later{node.forecast.least_seconds, node.forecast.expected_seconds * (1 + 4 * kTechniqueShare)};
    push({.level = Level::sub_branches,
          .outline = node.outline,
          .forecast = later,
          .costs = node.costs,
          .pins = node.pins});
  }
  node.level = Level::proposal;
  node.overflowed_seconds = 0;
  node.proposal = std::move(proposal);
  if (may_fit) push(std::move(node));
}

// A long search does not compile a plan that would overflow by what like ones have needed beyond their bounds. The node
// takes that over, to propose again.
bool Search::foresees_overflow(Node& node) const {
  if (!node.unseen_bytes.empty()) return false;
  std::vector<int64_t> usual = usual_unseen_bytes(node.outline);
  if (excess_share(*node.proposal, usual) == 0) return false;
  node.unseen_bytes = std::move(usual);
  return true;
}

double Search::known_least_seconds(const Arrangement& arrangement) const {
  double least = 0;
  for (const auto& [compiled, seconds, expected_seconds, unseen_bytes] : compiled_) {
    if (seconds > least && only_adds_work(compiled, arrangement)) least = seconds;
  }
  return least;
}

// Overlap and the cleverer schedules only take memory. So do larger micro-batches, unless one does without the sums of
// the gradients.
std::vector<Strategy> Search::leanest() {
  constexpr size_t kMostProposed = 12;
  constexpr size_t kMostCompiled = 3;
  std::vector<std::pair<double, Outline>> outlines;
  for (const Outline& mesh : space_.meshes()) {
    if (mesh.tensor_degrees.size() > 1) continue;
    const std::vector<Outline> sketches = space_.sketches_of(mesh);
    for (const Outline& sketch : sketches) {
      if (sketch.micro_batches != 1 && sketch.micro_batches != sketches.back().micro_batches) continue;
      outlines.emplace_back(least_fullness(model_.costs_of(sketch, space_.pins(), Detail::rough_sketch)),
                            space_.outlines_of(sketch).front());
    }
  }
  std::ranges::stable_sort(outlines, {}, &std::pair<double, Outline>::first);
  outlines.resize(std::min(outlines.size(), kMostProposed));

  std::vector<std::pair<double, Strategy>> plans;
  for (const auto& [fullness, outline] : outlines) {
    const Proposal proposal = propose(model_.costs_of(outline, space_.pins(), Detail::outline), {});
    const auto bytes = static_cast<double>(std::ranges::max(proposal.least.stage_bytes));
    plans.emplace_back(std::max(fullness, bytes / static_cast<double>(model_.cluster().device_memory_bytes)),
                       space_.strategy_of(proposal.arrangement).value());
  }
  std::ranges::stable_sort(plans, {}, &std::pair<double, Strategy>::first);
  std::vector<Strategy> strategies;
  for (size_t index = 0; index < std::min(plans.size(), kMostCompiled); ++index)
    strategies.push_back(plans[index].second);
  return strategies;
}

}  // namespace redco
