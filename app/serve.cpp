#include "app/serve.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "app/launch/posix.h"
#include "app/payload.h"
#include "app/replan.h"
#include "core/base/json.h"
#include "core/base/random.h"
#include "core/base/serialize.h"
#include "core/base/text.h"
#include "core/import/module.h"
#include "core/job/job_plan.h"
#include "core/job/module_job.h"
#include "core/job/resolve.h"
#include "core/run/metrics_log.h"
#include "core/run/saved_model.h"
#include "core/runtime/initial_states.h"
#include "core/runtime/state_pieces.h"
#include "core/train/module_steps.h"
#include "core/train/recipe.h"

namespace redco {
namespace serving {
namespace {

using Json = nlohmann::json;

// The caller's end is in a folder that only its user can enter, and nothing here listens.
class Caller {
 public:
  explicit Caller(const Path& path)
      : socket_(check_call(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket")) {
    sockaddr_un address{.sun_family = AF_UNIX};
    if (path.string().copy(address.sun_path, sizeof address.sun_path - 1) != path.string().size())
      fail_input("{}: this is too long for a socket's path; set TMPDIR to a shorter one", path.string());
    check_call(::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
               "connect to " + path.string());
  }

  // Empty once the caller has gone. It sends a request only after the reply to the one before.
  std::string request() const {
    std::string line;
    std::array<char, 4096> block{};
    while (!line.ends_with('\n')) {
      const ssize_t count = ::recv(socket_.get(), block.data(), block.size(), 0);
      if (count == 0 || (count < 0 && errno != EINTR)) return "";
      line.append(block.data(), std::max<ssize_t>(count, 0));
    }
    return line;
  }

  void reply(const std::string& json) const {
    const std::string line = json + "\n";
    for (std::string_view rest = line; !rest.empty();) {
      const ssize_t count = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return;
      rest.remove_prefix(std::max<ssize_t>(count, 0));
    }
  }

 private:
  Descriptor socket_;
};

// Returns whether any was new. The oldest make way, but never the first.
bool add_sizes(std::vector<int64_t>& known, const std::vector<int64_t>& wanted) {
  constexpr size_t kMostPrograms = 8;
  if (std::ranges::all_of(wanted, [&](int64_t size) { return std::ranges::count(known, size) > 0; })) return false;
  const auto is_wanted = [&](int64_t size) { return std::ranges::count(wanted, size) > 0; };
  if (!known.empty()) known.erase(std::remove_if(known.begin() + 1, known.end(), is_wanted), known.end());
  std::ranges::copy_if(wanted, std::back_inserter(known),
                       [&](int64_t size) { return known.empty() || size != known[0]; });
  while (known.size() > kMostPrograms) known.erase(known.begin() + 1);
  return true;
}

// Sizes are static, so a batch of a new size means new programs. The states wait on the host meanwhile.
class Server {
 public:
  Server(LoadedJob job, RankPlan plan, const RankSetting& setting, const Path& socket)
      : job_(std::move(job)), plan_(std::move(plan)), setting_(setting), steps_(job_.shapes.short_steps) {
    steps_.insert(steps_.begin(), job_.data.shape.rows);
    if (world_.rank() == 0) caller_.emplace(socket);
  }

  void run() {
    const auto plan_again = [](const LoadedJob& job, const Cluster& cluster) -> NewPlan {
      const Plan plan = plan_job(job, cluster);
      if (!plan.fits())
        throw Error(ErrorKind::does_not_fit, "the module does not fit in what is free of the GPUs' memory");
      return {rank_plan_of(job, plan)};
    };
    for (;; set_shapes()) {
      run_with_replanning(job_, plan_, setting_, plan_again, std::bind_front(&Server::work, this));
      if (request_.empty()) return;
    }
  }

 private:
  using ShardKey = std::pair<std::string, std::string>;

  ShardKey key_of(const StateShard& shard) const {
    return {job_.workload.states()[shard.state].name, serialize(shard.box)};
  }

  void set_shapes() {
    WorkloadShapes& shapes = job_.shapes;
    shapes.short_steps.assign(steps_.begin() + 1, steps_.end());
    if (!evaluations_.empty()) {
      shapes.evaluation = {evaluations_[0], 1};
      shapes.short_evaluations.assign(evaluations_.begin() + 1, evaluations_.end());
    }
    shapes.prediction.clear();
    for (const int64_t rows : predictions_) shapes.prediction.push_back({{rows, 1}});
    job_.workload = workload_of(job_);
  }

  // It returns when the caller has gone, or with a request that needs other programs.
  void work(const LoadedJob& /*job*/, const RankPlan& plan, const Strategy& strategy, Hardware& /*hardware*/,
            const Rank& rank) {
    if (!waiting_.empty() && plan.json != plan_.json)
      throw Error(ErrorKind::does_not_fit,
                  "the GPUs have no room for a batch of this size; set a lower memory_per_device");
    plan_ = plan;
    Runner runner(job_.workload, compile_and_connect(job_.workload, strategy, rank), rank);
    Executor& executor = runner.executor();
    const auto following = setting_.watchdog.follow(executor);
    threads_ = loading_threads(rank.device.target());
    initialize_states(job_, job_.workload.states(), executor, threads_,
                      [&](const StateInfo& state) { return waiting_.empty() || !state.is_checkpointed(); });
    for (const StateShard& shard : executor.program().states) {
      const auto held = waiting_.find(key_of(shard));
      if (held == waiting_.end()) continue;
      load_shard_bytes(executor, shard, [&](const Box& piece, std::span<std::byte> bytes) {
        std::copy_n(&held->second[offset_within(piece, shard.box) * element_bytes(shard.dtype)], bytes.size(),
                    bytes.begin());
      });
    }
    waiting_.clear();

    for (;; request_.clear()) {
      setting_.watchdog.enter(Watchdog::Stage::between_steps, step_);
      if (request_.empty()) request_ = world_.broadcast(caller_ ? caller_->request() : "");
      if (request_.empty()) return;
      const std::optional<std::string> reply = answer(runner);
      if (!reply) return put_states_aside(executor);
      if (caller_) caller_->reply(*reply);
    }
  }

  void put_states_aside(Executor& executor) {
    for (const StateShard& shard : executor.program().states) {
      if (!job_.workload.states()[shard.state].is_checkpointed() || element_count(shard.box) == 0) continue;
      std::vector<std::byte>& bytes = waiting_[key_of(shard)];
      for_each_run(shard.box, kStateStagingBytes / sizeof(float), [&](const Box& piece) {
        std::ranges::copy(download_piece_bytes(executor, shard, piece), std::back_inserter(bytes));
      });
    }
  }

  // Every rank reads the same file, so all refuse it alike.
  std::optional<std::string> answer(Runner& runner) {
    try {
      const Json request = parse_sorted_json(request_);
      const std::string action = request.at("do").get<std::string>();
      const auto path = [&](const char* key) { return Path(request.at(key).get<std::string>()); };
      if (action == "save") return save(runner, path("into"));
      if (action == "load") return load(runner, path("file"));
      const RowSource rows = open_rows(path("file"), action == "predict");
      setting_.watchdog.enter(Watchdog::Stage::stepping, step_);
      if (action == "train") {
        if (add_sizes(steps_, step_sizes_of(job_.spec, rows.count))) return std::nullopt;
        return train(runner, rows, request.at("epochs").get<double>(), request.at("learning_rate").get<double>());
      }
      if (add_sizes(action == "predict" ? predictions_ : evaluations_,
                    batch_sizes_of(rows.count, job_.spec.global_batch_size)))
        return std::nullopt;
      const Path target = action == "predict" ? path("into") : Path();
      Measures measures;
      runner.lead([&](const RunForward& run) {
        if (target.empty()) measures = evaluate_module(job_, rows, run, [](int64_t, int64_t) { return true; });
        if (!target.empty()) write_safetensors(target, predict_all_rows(job_, rows, run, ++predictions_made_));
      });
      return to_json(measures);
    } catch (const Json::exception& error) {
      return dump_json(Json{{"error", error.what()}});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::bad_input) throw;
      return dump_json(Json{{"error", error.what()}});
    }
  }

  RowSource open_rows(const Path& file, bool is_for_prediction) const {
    const Module& module = *job_.model.module;
    const DenseData data = open_dense_data(
        {{file}, is_for_prediction ? require_columns_for_prediction(module) : module.columns}, ignore_note);
    if (data.facts.masks_have_gaps && !job_.config.module.masks_have_gaps)
      fail_input(
          "a padding mask has a 0 between two tokens, and the example batch had none. Start with an example that has.");
    return {data.rows->count(), [rows = data.rows](int64_t index) { return Row{.dense = rows.get(), .index = index}; }};
  }

  std::string train(Runner& runner, const RowSource& source, double epochs, double learning_rate) {
    BatchOrder order = batch_order(job_.spec, source.count);
    order.seed = fold(order.seed, step_);
    const Recipe recipe = module_recipe(job_, runner, source);
    std::vector<std::string> lines;
    for (int64_t done = 0, seen = 0, count = total_steps(order, {epochs}, source.count, {}); done < count; ++done) {
      StepData data{.rows_before = seen};
      for (const int64_t index : next_rows(order, seen)) data.rows.push_back(source.at(index));
      data.batches = recipe.collate(data.rows, std::exchange(seen, seen + std::ssize(data.rows)));
      setting_.watchdog.enter(Watchdog::Stage::stepping, ++step_);
      StepReport report = recipe.run(data, step_, learning_rate);
      Measures& measures = report.others;
      measures.insert(measures.begin(), {{"step", step_}, {"loss", report.loss}, {"grad_norm", report.grad_norm}});
      if (job_.spec.privacy.is_on()) {
        note_spending(ledger_, order, done, done + 1);
        measures.emplace_back("epsilon", ledger_.epsilon());
      }
      lines.push_back(to_json(measures));
    }
    return fmt::format("{{\"steps\": [{}]}}", join(lines, ", "));
  }

  std::string save(Runner& runner, const Path& folder) {
    gather_weights(folder, job_.workload.states(), DType::f32, job_.spec.seed, {}, runner.executor(), world_);
    return "{}";
  }

  // The optimizer's state stays, as it does in PyTorch.
  std::string load(Runner& runner, const Path& file) {
    const auto before = std::exchange(job_.sources.base,
                                      std::make_shared<ModelSource>(file, "", HubSettings{}, /*is_state_dict=*/true));
    try {
      initialize_states(job_, job_.workload.states(), runner.executor(), threads_,
                        [](const StateInfo& state) { return state.stored.has_value(); });
    } catch (const Error&) {
      job_.sources.base = before;
      throw;
    }
    world_.barrier();
    return "{}";
  }

  LoadedJob job_;
  RankPlan plan_;
  const RankSetting& setting_;
  World& world_ = setting_.world;
  std::optional<Caller> caller_;  // on rank 0
  std::string request_;
  std::vector<int64_t> steps_, evaluations_, predictions_;  // the sizes of the batches that there are programs for
  std::map<ShardKey, std::vector<std::byte>> waiting_;
  PrivacyLedger ledger_{job_.spec.privacy};
  int64_t step_ = 0;
  uint64_t predictions_made_ = 0;
  int threads_ = 1;
};

}  // namespace
}  // namespace serving

RankLaunch prepare_serving(JobSpec spec, const std::optional<GivenRanks>& given, const Reporter& reporter) {
  if (!reads_dense_rows(spec) || spec.lora.is_on() || spec.hosts != HostsSpec{})
    fail_input("redco serve takes a job whose model is a .pt2, on this machine, with no tokenizer and no lora");
  const Cluster cluster = settle_machine(spec, given, reporter.note);
  const LoadedJob job = with_weights(
      resolve_training(gather_for_training(spec, DataDepth::whole, nullptr, reporter.io())), reporter.note);
  const Plan plan = plan_job(job, cluster);
  if (!plan.fits()) reporter.refuse_plan(job, plan);
  return {plan.devices(), to_bytes({job, rank_plan_of(job, plan)})};
}

void serve(std::string_view payload, const RankSetting& setting, const Path& socket) {
  const JobPayload sent = payload_from(payload);
  serving::Server(load_sent_job(sent, setting.world), sent.plan, setting, socket).run();
}

}  // namespace redco
