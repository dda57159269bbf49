#include "core/train/train.h"

#include <chrono>
#include <cmath>
#include <utility>

#include "core/base/text.h"
#include "core/device/share.h"
#include "core/optim/learning_rate.h"
#include "core/run/checkpoint_states.h"
#include "core/run/mlflow.h"
#include "core/run/saved_model.h"
#include "core/run/saver.h"
#include "core/runtime/initial_states.h"
#include "core/runtime/state_pieces.h"
#include "core/train/evaluation.h"
#include "core/train/module_steps.h"
#include "core/train/prefetcher.h"
#include "core/train/reference.h"

namespace redco {
namespace {

using Clock = std::chrono::steady_clock;
using Stage = Watchdog::Stage;

constexpr int kMostSkippedSteps = 5;

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

double learning_rate_of(const JobSpec& spec, int64_t step, int64_t total_steps) {
  return learning_rate_at({spec.lr_scheduler_type, spec.lr_scheduler_kwargs, spec.learning_rate.value_or(0),
                           whole_steps(spec.warmup_steps.value_or(0), total_steps), total_steps},
                          step);
}

// What to do after a step or an evaluation. Rank 0 decides, since only it has the results, and clocks differ.
struct Decision {
  int stop_signal = 0;
  bool saves = false;
  bool keeps = false;  // the checkpoint is never pruned
};

class Trainer {
 public:
  Trainer(const LoadedJob& job, const Reference& reference, const RunStart& start, Runner& runner, Saver& saver,
          Watchdog& watchdog, const TrainingHooks& hooks)
      : job_(job),
        start_(start),
        runner_(runner),
        saver_(saver),
        watchdog_(watchdog),
        hooks_(hooks),
        held_out_(reference.rows(Part::held_out).count > 0 ? reference.rows(Part::held_out)
                                                           : reference.rows(Part::training)),
        recipe_(recipe_for(job, runner, reference.rows(Part::training))),
        order_(batch_order(job.spec, reference.rows(Part::training).count)),
        prefetcher_(reference.rows(Part::training), order_, start.progress.rows_seen, recipe_.collate) {
    if (is_rank_0()) log_.emplace(job.spec.output_dir, progress_.step, !job.spec.reports_to("none"));
  }

  // Returns the signal that stopped it, or 0 once the model is written.
  int train() {
    try {
      return run_steps();
    } catch (const OutsideFailure&) {
      if (progress_.step > saved_step_) save_checkpoint(/*keeps=*/false);
      saver_.wait();
      world_.barrier();
      throw;
    }
  }

  int64_t step() const { return progress_.step; }

 private:
  int run_steps() {
    // A kill may have come between a step's checkpoint and its evaluation.
    const bool lacks_evaluation = is_rank_0() && !holds_evaluation(job_.spec.output_dir, progress_.step);
    int signal = broadcast_value(world_, lacks_evaluation) && is_evaluation_due() ? evaluate() : 0;
    check_patience();
    while (signal == 0 && !is_over() && !has_stalled_) {
      const StepMetrics metrics = take_step();
      if (is_rank_0()) log_step(metrics);
      const Decision decision = agree(is_rank_0() ? decide() : Decision{});
      if (decision.saves) save_checkpoint(decision.keeps);
      signal = decision.stop_signal;
      if (signal == 0 && is_evaluation_due()) {
        signal = evaluate();
        check_patience();
      }
      if ((signal != 0 || has_stalled_) && !decision.saves) save_checkpoint(/*keeps=*/false);
      saver_.check();
    }
    saver_.wait();
    world_.barrier();
    if (signal == 0) deliver_model();
    return signal;
  }

  StepMetrics take_step() {
    watchdog_.enter(Stage::between_steps, progress_.step);
    prefetcher_.wait();
    watchdog_.enter(Stage::awaiting_batches, progress_.step);
    const bool expects_another = progress_.step + 1 < progress_.total_steps && hooks_.stop_signal() == 0;
    StepData data = prefetcher_.next(world_, expects_another);
    const double learning_rate = learning_rate_of(job_.spec, progress_.step + 1, progress_.total_steps);

    watchdog_.enter(Stage::stepping, progress_.step + 1);
    StepReport report;
    hooks_.run_step([&] { report = recipe_.run(data, progress_.step + 1, learning_rate); });
    ++progress_.step;
    progress_.rows_seen += std::ssize(data.rows);
    progress_.learning_rate = learning_rate;
    watchdog_.enter(Stage::between_steps, progress_.step);

    if (job_.spec.privacy.is_on()) {
      note_spending(ledger_, order_, std::exchange(accounted_steps_, progress_.step), progress_.step);
      report.others.emplace_back("epsilon", ledger_.epsilon());
    }
    const Clock::time_point end = Clock::now();
    const double step_seconds = seconds_between(std::exchange(last_step_end_, end), end);
    progress_.seconds += step_seconds;
    return {.step = progress_.step,
            .loss = report.loss,
            .grad_norm = report.grad_norm,
            .learning_rate = progress_.learning_rate,
            .step_seconds = step_seconds,
            .epoch = epoch_after(order_, step_at(order_, progress_.rows_seen)),
            .tokens = report.tokens,
            .trained_tokens = report.trained_tokens,
            .others = std::move(report.others),
            .completions = std::move(report.completions)};
  }

  // The update skips a step whose gradient is not finite. Too many of those in a row end the run.
  void log_step(const StepMetrics& metrics) {
    if (log_ && (is_due(job_.spec.logging_steps) || is_over())) log_->append(metrics);
    hooks_.on_step(metrics);
    skipped_steps_ = std::isfinite(metrics.grad_norm) ? 0 : skipped_steps_ + 1;
    if (skipped_steps_ < kMostSkippedSteps) return;
    saver_.wait();
    fail_run(
        "the gradients of steps {} to {} were not finite, so none was applied. Try a lower learning_rate, with "
        "--restart, or with --resume-from in another output_dir.",
        metrics.step - kMostSkippedSteps + 1, metrics.step);
  }

  Decision decide() {
    const JobSpec& spec = job_.spec;
    const int signal = signal_of_any_rank();
    const bool keeps = spec.keep_steps && is_due(*spec.keep_steps);
    const bool is_time = spec.save_steps.steps > 0
                             ? is_due(spec.save_steps.steps)
                             : seconds_between(last_save_, last_step_end_) >= spec.save_steps.seconds;
    // Saving weights that give no finite gradient would push out older ones that do.
    const bool saves = is_over() || signal != 0 || keeps || (is_time && skipped_steps_ == 0);
    return {is_over() ? 0 : signal, saves, keeps};
  }

  // Gives every rank the decision of rank 0. Another rank passes on its own signal, for a later decision.
  Decision agree(const Decision& decision) {
    if (const int signal = hooks_.stop_signal(); signal != 0 && !is_rank_0()) {
      world_.post_letter(0, Topic::stop, serialize(signal));
    }
    watchdog_.enter(Stage::agreeing, progress_.step);
    return broadcast_value(world_, decision);
  }

  int signal_of_any_rank() {
    const std::optional<Letter> letter = world_.take_letter(Topic::stop);
    return letter ? deserialize<int>(letter->text) : hooks_.stop_signal();
  }

  void save_checkpoint(bool keeps) {
    watchdog_.enter(Stage::saving, progress_.step);
    saver_.save(progress_, keeps);
    last_save_ = Clock::now();
    saved_step_ = progress_.step;
  }

  // Without eval_steps, at the end of each epoch.
  bool is_evaluation_due() const {
    if (!job_.shapes.can_evaluate() || !job_.spec.dataset.holds_out()) return false;
    if (progress_.step == 0) return job_.spec.eval_on_start;
    const std::optional<double>& interval = job_.spec.eval_steps;
    return is_over() || (interval ? is_due(*interval) : progress_.rows_seen % order_.rows == 0);
  }

  // Returns the signal that cut it short, or 0.
  int evaluate() {
    watchdog_.enter(Stage::stepping, progress_.step);
    Measures measures;
    int signal = 0;
    runner_.lead([&](const RunForward& run) {
      measures = evaluate_rows(job_, held_out_, run, [&](int64_t done, int64_t total) {
        hooks_.on_evaluating(done, total);
        signal = signal_of_any_rank();
        return signal == 0;
      });
    });
    const std::optional<BestStep> best = as_new_best(job_, progress_.step, measures);
    const Decision decision = agree({.stop_signal = signal, .saves = best.has_value()});
    if (decision.saves) write_model(best);
    if (log_ && !measures.empty()) {
      log_->append(progress_.step, measures);
      hooks_.on_evaluated(progress_.step, measures);
    }
    return decision.stop_signal;
  }

  // The log is all that this goes by, so a resumed run decides as an unbroken one would.
  void check_patience() {
    if (!job_.spec.early_stopping_patience || is_over()) return;
    has_stalled_ = broadcast_value(world_, is_rank_0() && has_stalled(job_.spec));
    if (!has_stalled_ || !is_rank_0()) return;
    hooks_.notify(fmt::format(
        "the run ends early, at step {}, since {} has not improved in {}. To go on, raise early_stopping_patience",
        progress_.step, job_.spec.watched_measure(),
        counted(job_.spec.early_stopping_patience.value_or(0), "evaluation")));
  }

  // With load_best_model_at_end, an evaluation has written the model already.
  void deliver_model() {
    const std::optional<BestStep> best = is_rank_0() ? best_so_far(job_) : std::nullopt;
    if (best) {
      hooks_.notify(fmt::format("the model is that of step {}, the best of those evaluated with load_best_model_at_end",
                                best->step));
    }
    if (!broadcast_value(world_, best.has_value())) write_model(std::nullopt);
  }

  void write_model(const std::optional<BestStep>& best) {
    watchdog_.enter(Stage::saving, progress_.step);
    saver_.wait();
    world_.barrier();
    save_model(job_, runner_.executor(), world_, best, start_.manifest.files, hooks_.notify);
  }

  bool is_rank_0() const { return world_.rank() == 0; }
  bool is_over() const { return progress_.step == progress_.total_steps; }
  bool is_due(double interval) const { return progress_.step % whole_steps(interval, progress_.total_steps) == 0; }

  const LoadedJob& job_;
  const RunStart& start_;
  Runner& runner_;
  World& world_ = runner_.world();
  Saver& saver_;
  Watchdog& watchdog_;
  const TrainingHooks& hooks_;

  const RowSource held_out_;
  const Recipe recipe_;
  const BatchOrder order_;
  Prefetcher prefetcher_;

  RunProgress progress_ = start_.progress;
  std::optional<MetricsLog> log_;  // on rank 0
  PrivacyLedger ledger_{job_.spec.privacy};
  int64_t saved_step_ = progress_.step;
  int64_t accounted_steps_ = 0;
  bool has_stalled_ = false;
  int skipped_steps_ = 0;  // in a row
  Clock::time_point last_step_end_ = Clock::now();
  Clock::time_point last_save_ = last_step_end_;
};

// A checkpoint lacks the states that never change, such as the weights under an adapter.
void load_states(const LoadedJob& job, const RunStart& start, Executor& executor, int threads) {
  const bool resumes = !start.checkpoint.empty();
  if (resumes) read_states(start.checkpoint, start.manifest, job.workload.states(), executor, threads);
  initialize_states(job, job.workload.states(), executor, threads,
                    [&](const StateInfo& state) { return !resumes || !state.is_checkpointed(); });
}

// Those that the rest of the run will train on, in rising order.
std::vector<int64_t> rows_to_come(const LoadedJob& job, const RunProgress& progress) {
  const BatchOrder order = batch_order(job.spec, job.data.summary.totals.rows);
  std::vector<int64_t> rows;
  for (int64_t step = progress.step; step < progress.total_steps && std::ssize(rows) < 2 * order.rows; ++step)
    std::ranges::copy(next_rows(order, progress.rows_seen + std::ssize(rows)), std::back_inserter(rows));
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  return rows;
}

// The reference is the job's own model, so this comes before a checkpoint is read.
void complete_reference(const LoadedJob& job, const RunStart& start, Reference& reference, Runner& runner, int threads,
                        const TrainingHooks& hooks) {
  World& world = runner.world();
  const auto lacking = reference.lacking(rows_to_come(job, start.progress));
  const int64_t count = broadcast_value(world, std::ssize(lacking[0]) + std::ssize(lacking[1]));
  if (count > 0) {
    if (world.rank() == 0)
      hooks.notify(fmt::format("scoring {} with the model as it is before training", counted(count, "row")));
    initialize_states(job, job.workload.states(), runner.executor(), threads, [](const StateInfo&) { return true; });
    runner.lead([&](const RunForward& run) {
      reference.take(lacking, run, [&](int64_t done, int64_t total) {
        hooks.on_evaluating(done, total);
        return true;
      });
    });
  }
  reference.share(world);
}

void announce_resumption(const LoadedJob& job, const RunStart& start, const Notify& notify) {
  const RunProgress& then = start.manifest.progress;
  const int64_t steps = start.progress.total_steps;
  notify(fmt::format("resuming after step {} of {}, from {}", then.step, steps, start.checkpoint.string()));
  if (start.manifest.data_digest != job.data.digest)
    notify("the data is not the checkpoint's, so it starts at its beginning");
  if (then.total_steps == steps || then.step == steps) return;
  notify(fmt::format("the run had {} steps, and now has {}; the learning rate goes from {:.4g} at step {} to {:.4g}",
                     then.total_steps, steps, then.learning_rate, then.step,
                     learning_rate_of(job.spec, then.step + 1, steps)));
}

}  // namespace

RunEnd train(const LoadedJob& job, const Strategy& strategy, const RunStart& start, const Rank& rank,
             Watchdog& watchdog, const TrainingHooks& hooks) {
  if (!job.dataset) fail_internal("the job was not opened for training");
  const Clock::time_point start_time = Clock::now();
  World& world = rank.world;

  Runner runner(job.workload, compile_and_connect(job.workload, strategy, rank), rank);
  const auto following = watchdog.follow(runner.executor());
  const int threads = loading_threads(rank.device.target());
  Reference reference(job);
  if (task_of(job.task()).has_reference) complete_reference(job, start, reference, runner, threads, hooks);
  load_states(job, start, runner.executor(), threads);
  Saver saver(job, rank.snapshot_bytes, runner.executor(), world);
  hooks.on_ready();
  world.barrier();

  Trainer trainer(job, reference, start, runner, saver, watchdog, hooks);
  if (world.rank() == 0 && !start.checkpoint.empty()) announce_resumption(job, start, hooks.notify);
  std::optional<MlflowReporter> mlflow;
  if (world.rank() == 0 && job.spec.reports_to("mlflow")) mlflow.emplace(job.spec, hooks.notify);
  const int stop_signal = trainer.train();
  if (mlflow) mlflow->set_outcome(stop_signal == 0 ? "FINISHED" : "KILLED");

  const RunSummary summary{trainer.step(), start.progress.seconds + seconds_between(start_time, Clock::now()),
                           gather_values(world, rank.device.peak_bytes())};
  if (world.rank() == 0 && stop_signal == 0) write_summary(job.spec.output_dir, summary);
  return {summary, stop_signal};
}

}  // namespace redco
