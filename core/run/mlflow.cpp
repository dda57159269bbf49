#include "core/run/mlflow.h"

#include <chrono>
#include <fstream>
#include <sstream>
#include <utility>

#include "core/base/environment.h"
#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/hub/http.h"
#include "core/spec/keys.h"
#include "core/store/run_layout.h"

namespace redco {
namespace {

using Json = nlohmann::json;

std::string tracking_address() {
  const std::string address = first_variable({"MLFLOW_TRACKING_URI"});
  return address.substr(0, address.find_last_not_of('/') + 1);
}

int64_t milliseconds_now() {
  return std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::system_clock::now().time_since_epoch())
      .count();
}

// One run on the server. The run's folder remembers which, and how many lines it has had. Every failure is thrown.
class MlflowRun {
 public:
  MlflowRun(const JobSpec& spec, std::stop_token stop) : spec_(spec), stop_(std::move(stop)) {
    std::string server;
    std::ifstream(spec.output_dir / kMlflowName) >> server >> id_ >> sent_lines_;
    if (server != server_) id_.clear();
    if (id_.empty()) sent_lines_ = 0;
  }

  void catch_up() {
    if (id_.empty()) create();
    if (lacks_parameters_) send_parameters();
    if (!is_running_) set_status("RUNNING");
    is_running_ = true;
    while (send_some_lines()) {
    }
  }

  void set_status(const std::string& status) {
    Json update{{"run_id", id_}, {"status", status}};
    if (status != "RUNNING") update["end_time"] = milliseconds_now();
    call("runs/update", update);
  }

 private:
  // It posts the body, if there is one. A look-up that finds nothing gives null.
  Json call(const std::string& method, const Json& body = {}) {
    constexpr size_t kMostAnswerBytes = 1 << 24;
    std::string answer;
    const HttpResponse response = http_.send({.url = tracking_address() + "/api/2.0/mlflow/" + method,
                                              .bearer_token = first_variable({"MLFLOW_TRACKING_TOKEN"}),
                                              .user = first_variable({"MLFLOW_TRACKING_USERNAME"}),
                                              .password = first_variable({"MLFLOW_TRACKING_PASSWORD"}),
                                              .json = body.is_null() ? "" : dump_json(body),
                                              .total_seconds = 60,
                                              .stall_seconds = 20,
                                              .is_given_up = [this] { return stop_.stop_requested(); },
                                              .receive =
                                                  [&](const HttpResponse&, std::string_view bytes) {
                                                    if ((answer += bytes).size() > kMostAnswerBytes)
                                                      fail_run("its answer has no end");
                                                  }});
    if (body.is_null() && response.status == 404) return {};
    if (!response.succeeded())
      fail_run("{}", response.failure.empty() ? fmt::format("it answers {} with HTTP {}",
                                                            method.substr(0, method.find('?')), response.status)
                                              : response.failure);
    return parse_sorted_json(answer);
  }

  std::string experiment_id() {
    const std::string name = first_variable({"MLFLOW_EXPERIMENT_NAME"});
    const std::string id = first_variable({"MLFLOW_EXPERIMENT_ID"});
    if (name.empty()) return id.empty() ? "0" : id;
    const Json found = call("experiments/get-by-name?experiment_name=" + escape_segment(name));
    return (found.is_null() ? call("experiments/create", {{"name", name}}) : found.at("experiment"))
        .at("experiment_id");
  }

  void create() {
    const Json run{{"experiment_id", experiment_id()},
                   {"run_name", spec_.output_dir.filename().string()},
                   {"start_time", milliseconds_now()}};
    id_ = call("runs/create", run).at("run").at("info").at("run_id");
    lacks_parameters_ = true;
  }

  // A command may hold a secret, and so stays here.
  void send_parameters() {
    constexpr size_t kMostValueBytes = 6000;
    JobSpec shown = spec_;
    for (RewardSpec& reward : shown.rollouts.rewards) reward.command.clear();
    Json parameters = Json::array();
    for (const SpecKey& key : spec_keys()) {
      const std::string value = key.write(shown);
      if (!value.empty() && key.alias_of.empty() && value.size() <= kMostValueBytes)
        parameters.push_back({{"key", key.name}, {"value", value}});
    }
    call("runs/log-batch", {{"run_id", id_}, {"params", parameters}});
    lacks_parameters_ = false;
    remember();
  }

  // A resumed run writes its last lines again, so it is their count that is kept.
  bool send_some_lines() {
    constexpr size_t kMostMetrics = 900;  // the server takes 1,000 at a time
    std::ifstream log(spec_.output_dir / kMetricsName);
    log.seekg(read_bytes_);
    Json metrics = Json::array();
    int64_t lines = read_lines_;
    int64_t bytes = read_bytes_;
    for (std::string line; metrics.size() < kMostMetrics && std::getline(log, line).good();
         bytes += std::ssize(line) + 1) {
      if (lines++ < sent_lines_) continue;
      const Json entry = parse_sorted_json(line);
      for (const auto& item : entry.items()) {
        if (item.key() == "step" || !item.value().is_number()) continue;
        metrics.push_back({{"key", item.key()},
                           {"value", item.value()},
                           {"step", entry.at("step")},
                           {"timestamp", milliseconds_now()}});
      }
    }
    if (!metrics.empty()) call("runs/log-batch", {{"run_id", id_}, {"metrics", metrics}});
    read_lines_ = lines;
    read_bytes_ = bytes;
    if (metrics.empty()) return false;
    sent_lines_ = lines;
    remember();
    return true;
  }

  void remember() const {
    write_file(spec_.output_dir / kMlflowName, fmt::format("{} {} {}\n", server_, id_, sent_lines_));
  }

  const JobSpec& spec_;
  std::stop_token stop_;
  HttpClient http_;
  std::string server_ = digest_text(hash_bytes(tracking_address()));  // the address may hold a password
  std::string id_;
  bool lacks_parameters_ = false;
  bool is_running_ = false;
  int64_t sent_lines_ = 0;
  int64_t read_lines_ = 0;
  int64_t read_bytes_ = 0;
};

}  // namespace

void check_mlflow_server(const JobSpec& spec) {
  if (!spec.reports_to("mlflow") || same_origin(tracking_address(), tracking_address())) return;
  fail_input("{}to report to MLflow, set MLFLOW_TRACKING_URI to its server's http:// or https:// address",
             spec.at("report_to"));
}

MlflowReporter::MlflowReporter(JobSpec spec, Notify notify)
    : spec_(std::move(spec)),
      notify_(std::move(notify)),
      thread_([this](const std::stop_token& stop) { report(stop); }) {}

MlflowReporter::~MlflowReporter() {
  std::unique_lock lock(mutex_);
  is_ending_ = true;
  changed_.notify_all();
  changed_.wait_for(lock, std::chrono::seconds(is_failing_ ? 1 : 3), [&] { return has_ended_; });
  if (!has_ended_ || is_failing_) notify_("MLflow lacks the last of the metrics, which are all in metrics.jsonl");
}

void MlflowReporter::report(const std::stop_token& stop) {
  constexpr std::chrono::seconds kPause(2);
  MlflowRun run(spec_, stop);
  for (bool is_last = false, has_complained = false;;) {
    try {
      run.catch_up();
      if (is_last) run.set_status(outcome_);
      is_failing_ = false;
    } catch (const std::exception& error) {
      is_failing_ = true;
      if (!stop.stop_requested() && !std::exchange(has_complained, true))
        notify_(fmt::format("MLflow did not take the metrics ({}). Training goes on, and they are sent when it does",
                            error.what()));
    }
    std::unique_lock lock(mutex_);
    if (is_last || stop.stop_requested()) {
      has_ended_ = true;
      return changed_.notify_all();
    }
    is_last = changed_.wait_for(lock, kPause, [&] { return is_ending_; });
  }
}

}  // namespace redco
