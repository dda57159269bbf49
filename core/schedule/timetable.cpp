#include "core/schedule/timetable.h"

#include <map>

#include "core/base/error.h"
#include "core/base/units.h"

namespace redco {
namespace {

// When each task ends, in ticks: a forward pass takes one, and a backward pass with its weights two.
class Clock {
 public:
  Clock(const Agenda& agenda, PipelineSchedule schedule, int stages, int micro_batches, bool has_slack)
      : agenda_(agenda), splits_backward_(schedule == PipelineSchedule::zero_bubble) {
    std::vector<std::vector<UnitRun>> orders;
    for (int stage = 0; stage < stages; ++stage) {
      orders.push_back(pipeline_order(agenda, schedule, stages, micro_batches, stage, has_slack));
    }
    ends_.assign(agenda.unit_of(Pass::update, 0), std::vector<int>(micro_batches));
    std::vector<size_t> next(stages);
    std::vector<int> idle_from(stages);
    for (bool moved = true; moved;) {
      moved = false;
      for (int stage = 0; stage < stages; ++stage) {
        for (; next[stage] < orders[stage].size(); ++next[stage], moved = true) {
          const UnitRun task = orders[stage][next[stage]];
          // Units are numbered in the order of their dependence, but for the weights', which their stage orders.
          const bool is_free = task.unit == 0 || agenda.units[task.unit].pass == Pass::weights;
          const int ready = is_free ? 0 : ends_[task.unit - 1][task.micro_batch];
          if (!is_free && ready == 0) break;
          const bool crosses = !is_free && task.unit != agenda.virtual_stages;
          int start = std::max(idle_from[stage], ready + (crosses && has_slack ? 1 : 0));
          if (schedule == PipelineSchedule::interleaved) start = in_lockstep(task, start);
          idle_from[stage] = ends_[task.unit][task.micro_batch] = start + ticks(task);
        }
      }
    }
    for (int stage = 0; stage < stages; ++stage) ensure(next[stage] == orders[stage].size(), "a schedule is stuck");
    update_start_ = std::ranges::max(idle_from);
  }

  int start(UnitRun task) const { return end(task) - ticks(task); }
  int end(UnitRun task) const {
    const Unit& unit = agenda_.units[task.unit];
    return unit.pass == Pass::update ? update_start_ + unit.index + 1 : ends_[task.unit][task.micro_batch];
  }

 private:
  int ticks(UnitRun task) const { return agenda_.units[task.unit].pass == Pass::backward && !splits_backward_ ? 2 : 1; }

  // Interleaved stages run forward together and then backward, or a transfer would find its peer in mid-task.
  int in_lockstep(UnitRun task, int earliest) const {
    constexpr int kRound = 3;
    const int phase = agenda_.units[task.unit].pass == Pass::forward ? 0 : 1;
    return earliest + (phase + kRound - earliest % kRound) % kRound;
  }

  const Agenda& agenda_;
  bool splits_backward_;
  std::vector<std::vector<int>> ends_;  // by unit and micro-batch; 0 until it is known
  int update_start_ = 0;
};

// For each step, the micro-batches from the oldest that has a task left to the newest that has begun.
std::vector<int> micro_batches_in_flight(const std::vector<Slot>& steps) {
  std::vector<int> spans;
  int newest = 0;
  for (const Slot& step : steps) {
    for (const UnitRun& task : step.tasks) newest = std::max(newest, task.micro_batch);
    spans.push_back(newest + 1);
  }
  int oldest = newest;
  for (size_t index = steps.size(); index-- > 0;) {
    if (!steps[index].transfers) oldest = std::min(oldest, steps[index].tasks[0].micro_batch);
    spans[index] = std::max(1, spans[index] - oldest);
  }
  return spans;
}

}  // namespace

std::vector<UnitRun> pipeline_order(const Agenda& agenda, PipelineSchedule schedule, int stages, int micro_batches,
                                    int stage, bool has_slack) {
  // A stage takes its virtual stages in rotation, `stages` micro-batches at a time. Micro-batches that only fill the
  // last such round are dropped at the end, which cannot break the order of the rest.
  const int shares = agenda.virtual_stages / stages;
  const int count = shares * static_cast<int>(round_up(micro_batches, stages));
  const auto nth = [&](Pass pass, int n) {
    const int share = n / stages % shares;
    const int virtual_stage = (pass == Pass::forward ? share : shares - 1 - share) * stages + stage;
    return UnitRun{agenda.unit_of(pass, virtual_stage), n / (stages * shares) * stages + n % stages};
  };
  const int later_stages = stages - 1 - stage;
  int lead = shares == 1 && !has_slack ? later_stages : 2 * later_stages + (shares - 1) * stages;
  if (schedule == PipelineSchedule::gpipe) lead = count;

  std::vector<UnitRun> order;
  const auto append = [&](Pass pass, int n) {
    if (n >= 0 && n < count && nth(pass, n).micro_batch < micro_batches) order.push_back(nth(pass, n));
  };
  for (int n = 0; n < count + lead + stage; ++n) {
    append(Pass::forward, n);
    append(Pass::backward, n - lead);
    // Later stages hold fewer activations, so they can put off as many weight gradients, to fill the final bubble.
    if (schedule == PipelineSchedule::zero_bubble) append(Pass::weights, n - lead - stage);
  }
  return order;
}

std::vector<Slot> slots_of_stage(const ShardedGraph& sharded, const Agenda& agenda, PipelineSchedule schedule,
                                 int stage, bool has_slack, int sweep) {
  const std::span<const Unit> units = agenda.units_of(sweep);
  const int stages = sharded.mesh.stages;
  const int micro_batches = sharded.mesh.micro_batches();
  const Clock clock(agenda, schedule, stages, micro_batches, has_slack);
  std::map<std::pair<int, bool>, Slot> steps;  // by tick, and transfers first

  std::vector<UnitRun> own = pipeline_order(agenda, schedule, stages, micro_batches, stage, has_slack);
  for (int unit = 0; unit < std::ssize(units); ++unit) {
    const bool is_update = units[unit].pass == Pass::update;
    if (is_update) own.push_back({unit, micro_batches - 1});
    Place place;
    for (int micro_batch = is_update ? micro_batches - 1 : 0; micro_batch < micro_batches; ++micro_batch) {
      place.index[kMicroBatchAxis] = micro_batch;
      const auto crosses_here = [&](NodeId id) {
        return (sharded.placements[id].stage == stage ||
                sharded.stage_of(sharded.graph.nodes[id].inputs[0]) == stage) &&
               (is_update || runs_in_iteration(sharded, agenda, id, kMicroBatchAxis, place));
      };
      if (std::ranges::none_of(units[unit].sends, crosses_here)) continue;
      Slot& step = steps[{clock.end({unit, micro_batch}), false}];
      step.transfers = true;
      step.tasks.push_back({unit, micro_batch});
    }
  }
  // With slack, what arrives during a task is asked for before it.
  for (const UnitRun task : own) steps[{has_slack ? clock.end(task) - 1 : clock.start(task), true}].tasks = {task};

  std::vector<Slot> ordered;
  for (auto& [tick, step] : steps) ordered.push_back(std::move(step));
  return ordered;
}

std::vector<Stretch> roll_up(const std::vector<Slot>& steps, std::span<const int64_t> micro_batch_rows, int granule) {
  const auto micro_batches = static_cast<int>(micro_batch_rows.size());
  // Each micro-batch of a period has buffers of its own, so it is no longer than the steady state needs.
  const std::vector<int> spans = micro_batches_in_flight(steps);
  const size_t third = spans.size() / 3;
  const auto period =
      static_cast<int>(round_up(*std::max_element(spans.begin() + third, spans.end() - third), granule));
  // The first and last micro-batches also run what lies outside the loop, so they are like no other.
  const auto is_repeat = [&](size_t first, size_t second) {
    return second < steps.size() && std::max(spans[first], spans[second]) <= period &&
           steps[first].transfers == steps[second].transfers &&
           std::ranges::equal(steps[first].tasks, steps[second].tasks, [&](UnitRun a, UnitRun b) {
             return a.unit == b.unit && b.micro_batch == a.micro_batch + period && a.micro_batch > 0 &&
                    b.micro_batch < micro_batches - 1 &&
                    micro_batch_rows[a.micro_batch] == micro_batch_rows[b.micro_batch];
           });
  };

  std::vector<Stretch> stretches(1);
  for (size_t at = 0; at < steps.size();) {
    size_t length = 1;
    const auto is_near = [&](size_t other) {
      return steps[other].tasks[0].micro_batch <= steps[at].tasks[0].micro_batch + 2 * period;
    };
    while (at + length < steps.size() && is_near(at + length) && !is_repeat(at, at + length)) ++length;
    size_t matched = 0;
    while (is_repeat(at + matched, at + length + matched)) ++matched;
    // The streams meet at a stretch's end, so it must not part a transfer from the task that hides it.
    if (matched < length || steps[at + length - 1].transfers || steps[at + length - 1].leaves_traffic) {
      stretches.back().steps.push_back(steps[at++]);
      continue;
    }
    const size_t repeats = matched / length + 1;
    stretches.push_back({{steps.begin() + at, steps.begin() + at + length}, static_cast<int>(repeats), period});
    stretches.emplace_back();
    at += repeats * length;
  }
  std::erase_if(stretches, [](const Stretch& stretch) { return stretch.steps.empty(); });
  return stretches;
}

}  // namespace redco
