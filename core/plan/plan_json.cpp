#include "core/plan/plan_json.h"

#include <nlohmann/json.hpp>

#include "core/base/error.h"

namespace redco {
namespace {

using Json = nlohmann::ordered_json;

Json parallel_json(const Parallel& parallel) {
  return {{"data", parallel.block.data},
          {"tensor", parallel.block.tensor},
          {"pipeline", parallel.pipeline},
          {"context", parallel.context},
          {"zero", parallel.block.zero},
          {"sequence", parallel.block.sequence},
          {"recompute", name_of(parallel.block.recompute)},
          {"micro_batch_size", parallel.micro_batch_size},
          {"schedule", name_of(parallel.schedule)},
          {"virtual_stages", parallel.virtual_stages},
          {"offload", parallel.offload},
          {"overlap", parallel.overlap}};
}

Json blocks_json(const CompiledStep& step) {
  const Graph& graph = step.sharded.graph;
  Json blocks = Json::array();
  for (int block = 0; block < std::ssize(graph.blocks); ++block) {
    const BlockParallel parallel = parallel_of_block(graph, step.strategy, block);
    blocks.push_back({{"name", graph.blocks[block].name},
                      {"stage", step.strategy.stage_of(block)},
                      {"data", parallel.data},
                      {"tensor", parallel.tensor},
                      {"zero", parallel.zero},
                      {"sequence", parallel.sequence},
                      {"recompute", name_of(parallel.recompute)}});
  }
  return blocks;
}

Json memory_json(const Plan& plan) {
  Json ranks = Json::array();
  for (const Footprint& footprint : plan.footprints) {
    ranks.push_back({{"rank", ranks.size()},
                     {"peak_bytes", footprint.peak_bytes()},
                     {"parameters", footprint.bytes(Use::parameters)},
                     {"gradients", footprint.bytes(Use::gradients)},
                     {"optimizer", footprint.bytes(Use::optimizer)},
                     {"activations", footprint.bytes(Use::activations)},
                     {"buffers", footprint.bytes(Use::buffers)},
                     {"reserved", footprint.reserved_bytes},
                     {"host_bytes", footprint.host_bytes}});
  }
  return {{"limit_bytes", plan.cluster.device_memory_bytes},
          {"peak_bytes", plan.peak_bytes()},
          {"host_limit_bytes", plan.cluster.host_memory_bytes},
          {"host_peak_bytes", plan.peak_host_bytes()},
          {"ranks", ranks}};
}

// Axes count from the first that is of devices, and blocks by their place in "blocks".
Json strategy_json(const Strategy& strategy, int block_count) {
  Json mesh = Json::array();
  for (const Axis axis : AxisList(strategy.mesh.device_axes())) {
    mesh.push_back({{"name", strategy.mesh.axes[axis].name}, {"size", strategy.mesh.axes[axis].size}});
  }
  Json tactics = Json::array();
  for (const Tactic& tactic : strategy.tactics) {
    Json axes = Json::array();
    for (const Axis axis : tactic.axes) axes.push_back(axis - kFirstDeviceAxis);
    Json& json = tactics.emplace_back(Json{{"kind", name_of(tactic.kind)},
                                           {"axes", axes},
                                           {"first_block", tactic.blocks.begin},
                                           {"last_block", std::min(tactic.blocks.end, block_count) - 1}});
    if (tactic.kind == Tactic::Kind::zero) json["stage"] = tactic.zero;
    if (tactic.kind == Tactic::Kind::recompute) json["mode"] = name_of(tactic.recompute);
    if (!tactic.values.empty()) json["values"] = tactic.values;
    if (!tactic.dim.empty()) json["dim"] = tactic.dim;
  }
  return {{"mesh", mesh},
          {"tactics", tactics},
          {"first_blocks", strategy.first_blocks},
          {"lanes", strategy.mesh.lanes()},
          {"pipeline_slack", strategy.pipeline_slack},
          {"devices_in_level", strategy.mesh.size(strategy.host_axes)}};
}

class StrategyReader {
 public:
  StrategyReader(std::string_view file, const Graph& step) : file_(file), step_(step) {}

  template <typename Result>
  Result parse(std::string_view text, Result (StrategyReader::*read_part)(const Json&) const) const {
    try {
      return (this->*read_part)(Json::parse(text));
    } catch (const Json::exception& error) {
      const std::string_view message = error.what();
      refuse(message.substr(message.find("] ") + 2));
    }
  }

  int read_devices(const Json& plan) const {
    const int64_t format = number(plan, "format", 1, std::numeric_limits<int>::max());
    if (format > kPlanFormat) {
      fail_input("{}: this plan has format {}, from a later redco. Upgrade, or plan again.", file_, format);
    }
    return number(plan, "devices", 1, kMostDevices);
  }

  Strategy read(const Json& plan) const {
    const int devices = read_devices(plan);
    check_blocks(plan.at("blocks"));
    const Json& parallel = plan.at("parallel");
    const Json& saved = plan.at("strategy");
    Strategy strategy{.micro_batch_size = number(parallel, "micro_batch_size", 1, std::numeric_limits<int>::max()),
                      .first_blocks = saved.at("first_blocks").get<std::vector<int>>(),
                      .schedule = word(parallel, "schedule", PipelineSchedule::zero_bubble),
                      .offload = parallel.at("offload").get<bool>(),
                      .overlap = parallel.at("overlap").get<bool>()};
    Mesh& mesh = strategy.mesh;
    mesh.stages = number(parallel, "pipeline", 1, kMostDevices);
    for (const Json& axis : saved.at("mesh")) {
      const int size = number(axis, "size", 2, kMostDevices / mesh.devices());
      mesh.axes.push_back({axis.at("name").get<std::string>(), size});
    }
    require(mesh.devices() == devices, "its mesh and stages do not multiply to its devices");
    mesh.axes[kLaneAxis].size = saved.contains("lanes") ? number(saved, "lanes", 1, 64) : 1;
    strategy.pipeline_slack = saved.value("pipeline_slack", false);
    strategy.host_axes =
        mesh.axes_within(saved.contains("devices_in_level") ? number(saved, "devices_in_level", 1, devices) : 1);
    const std::vector<int>& firsts = strategy.first_blocks;
    const auto shares = std::ssize(firsts) / mesh.stages;
    require(shares > 0 && std::ssize(firsts) == shares * mesh.stages && firsts[0] == 0 &&
                std::ranges::is_sorted(firsts) && (shares == 1 || strategy.schedule != PipelineSchedule::zero_bubble),
            "its first_blocks do not suit its pipeline");
    for (const Json& tactic : saved.at("tactics")) strategy.tactics.push_back(read_tactic(tactic, mesh));
    return strategy;
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const {
    fail_input("{}: this is not a plan that redco wrote: {}. Make one with `redco plan --json`.", file_, cause);
  }

  void require(bool holds, std::string_view cause) const {
    if (!holds) refuse(cause);
  }

  int number(const Json& object, const char* key, int least, int most) const {
    const Json& value = object.at(key);
    require(value.is_number_integer() && value >= least && value <= most,
            fmt::format("its {} is {}", key, value.dump()));
    return value.get<int>();
  }

  template <typename Enum>
  Enum word(const Json& object, const char* key, Enum last) const {
    for (int index = 0; index <= static_cast<int>(last); ++index) {
      if (object.at(key).get<std::string>() == name_of(static_cast<Enum>(index))) return static_cast<Enum>(index);
    }
    refuse(fmt::format("its {} is {}", key, object.at(key).dump()));
  }

  void check_blocks(const Json& blocks) const {
    const auto same_name = [](const Json& saved, const Block& block) { return saved.at("name") == block.name; };
    const auto [saved, ours] =
        std::mismatch(blocks.begin(), blocks.end(), step_.blocks.begin(), step_.blocks.end(), same_name);
    if (saved == blocks.end() && ours == step_.blocks.end()) return;
    const std::string cause =
        blocks.size() == step_.blocks.size()
            ? fmt::format("it has the block {} where this one has \"{}\"", saved->at("name").dump(), ours->name)
            : fmt::format("its {} blocks are not this one's {}", blocks.size(), step_.blocks.size());
    fail_input("{}: this plan is for another model: {}. Plan again, without `plan`.", file_, cause);
  }

  Tactic read_tactic(const Json& json, const Mesh& mesh) const {
    const int last_block = static_cast<int>(step_.blocks.size()) - 1;
    Tactic tactic{.kind = word(json, "kind", Tactic::Kind::whole),
                  .blocks = {number(json, "first_block", 0, last_block), number(json, "last_block", 0, last_block) + 1},
                  .values = json.value("values", ""),
                  .dim = json.value("dim", ""),
                  .where = fmt::format("{}: ", file_)};
    if (tactic.blocks == BlockRange{0, last_block + 1}) tactic.blocks = {};
    if (tactic.kind == Tactic::Kind::zero) tactic.zero = number(json, "stage", 1, 3);
    if (tactic.kind == Tactic::Kind::recompute) tactic.recompute = word(json, "mode", Recompute::full);
    for (const int index : json.at("axes").get<std::vector<int>>()) {
      require(index >= 0 && index < std::ssize(mesh.axes) - kFirstDeviceAxis &&
                  !tactic.axes.set().has(static_cast<Axis>(index + kFirstDeviceAxis)),
              "a tactic's axes are not distinct axes of its mesh");
      tactic.axes.push_back(static_cast<Axis>(index + kFirstDeviceAxis));
    }
    return tactic;
  }

  std::string_view file_;
  const Graph& step_;
};

}  // namespace

double model_flops_utilization(const Plan& plan, DType precision) {
  return plan.model_flops / (plan.step_seconds * plan.devices() * peak_flops_per_second(plan.cluster, precision));
}

std::string to_json(const Plan& plan, DType precision, const RunSize& size) {
  const Graph& graph = plan.step.sharded.graph;
  Json json{{"format", kPlanFormat},
            {"fits", plan.fits()},
            {"devices", plan.devices()},
            {"backend", name_of(plan.cluster.target.backend)},
            {"parameters", parameter_count(graph)},
            {"parallel", parallel_json(plan.parallel)},
            {"blocks", blocks_json(plan.step)},
            {"tensors", Json::array()},
            {"collectives", Json::array()},
            {"step_seconds", plan.step_seconds},
            {"communication_seconds", plan.traffic_seconds},
            {"exposed_communication_seconds", plan.exposed_seconds},
            {"mfu", model_flops_utilization(plan, precision)},
            {"tokens_per_second", size.tokens_per_step / plan.step_seconds},
            {"steps", nullptr},
            {"total_seconds", nullptr},
            {"device_hours", nullptr},
            {"totals_are_estimates", size.is_estimated},
            {"memory", memory_json(plan)},
            {"alternatives", Json::array()},
            {"strategy", strategy_json(plan.step.strategy, static_cast<int>(graph.blocks.size()))}};
  for (const auto& [name, layout, shards, reason] : tensor_plans(plan.step)) {
    json["tensors"].push_back({{"name", name}, {"layout", layout}, {"shards", shards}, {"reason", reason}});
  }
  for (const auto& [kind, count, bytes] : plan.traffic) {
    json["collectives"].push_back({{"kind", kind}, {"count", count}, {"bytes", bytes}});
  }
  if (size.steps) {
    const double seconds = static_cast<double>(*size.steps) * plan.step_seconds;
    json["steps"] = *size.steps;
    json["total_seconds"] = seconds;
    json["device_hours"] = seconds * plan.devices() / 3600;
  }
  for (const auto& [parallel, step_seconds, peak_bytes, fits] : plan.alternatives) {
    json["alternatives"].push_back({{"parallel", parallel_json(parallel)},
                                    {"step_seconds", step_seconds},
                                    {"peak_bytes", peak_bytes},
                                    {"fits", fits}});
  }
  for (const auto& [devices, step_seconds] : plan.offers) {
    const double seconds = static_cast<double>(size.steps.value_or(0)) * step_seconds;
    json["device_counts"].push_back({{"devices", devices},
                                     {"step_seconds", step_seconds},
                                     {"total_seconds", size.steps ? Json(seconds) : Json()},
                                     {"device_hours", size.steps ? Json(seconds * devices / 3600) : Json()}});
  }
  return json.dump(2) + "\n";
}

Strategy read_strategy(std::string_view json, std::string_view file, const Graph& step, Backend backend) {
  const StrategyReader reader(file, step);
  Strategy strategy = reader.parse(json, &StrategyReader::read);
  set_time_axes(strategy, step, backend);
  return strategy;
}

Predictions read_predictions(std::string_view json) {
  const Json plan = Json::parse(json);
  return {plan.at("step_seconds").get<double>(), plan.at("memory").at("peak_bytes").get<int64_t>()};
}

int read_plan_devices(std::string_view json, std::string_view file) {
  return StrategyReader(file, {}).parse(json, &StrategyReader::read_devices);
}

}  // namespace redco
