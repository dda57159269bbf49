#include "core/plan/saved_strategy.h"

#include "core/base/error.h"
#include "core/base/json.h"

namespace redco {
namespace {

using Json = nlohmann::ordered_json;

// A stage that begins after the last block is empty.
Json name_at(const std::vector<Block>& blocks, int block) {
  return block < std::ssize(blocks) ? Json(blocks[block].name) : Json();
}

Json tactic_json(const Tactic& tactic, const Mesh& mesh, const std::vector<Block>& blocks) {
  Json json{{"kind", name_of(tactic.kind)},
            {"over", Json::array()},
            {"first_block", blocks[tactic.blocks.begin].name},
            {"last_block", blocks[std::min<size_t>(tactic.blocks.end, blocks.size()) - 1].name}};
  for (const Axis axis : tactic.axes) json["over"].push_back(to_string(mesh, {axis}));
  if (tactic.kind == TacticKind::zero) json["stage"] = tactic.zero;
  if (tactic.kind == TacticKind::recompute) json["mode"] = name_of(tactic.recompute);
  if (tactic.what.any()) json["what"] = tactic.what.words();
  if (!tactic.values.empty()) json["values"] = tactic.values;
  if (!tactic.dim.empty()) json["dim"] = tactic.dim;
  return json;
}

class StrategyReader {
 public:
  StrategyReader(std::string_view file, const Graph& step) : file_(file), step_(step) {}

  template <typename Result>
  Result parse(std::string_view text, Result (StrategyReader::*read_part)(const Json&) const) const {
    try {
      return (this->*read_part)(parse_ordered_json(text));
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
    const Json& saved = plan.at("strategy");
    Strategy strategy{.mesh = read_mesh(saved),
                      .micro_batch_size = number(saved, "micro_batch_size", 1, std::numeric_limits<int>::max()),
                      .schedule = word(saved, "schedule", PipelineSchedule::zero_bubble),
                      .overlap = saved.at("overlap").get<bool>(),
                      .pipeline_slack = saved.at("pipeline_slack").get<bool>()};
    const Mesh& mesh = strategy.mesh;
    require(mesh.devices() == devices, "its mesh and stages do not multiply to its devices");
    strategy.host_axes = mesh.axes_within(number(saved, "devices_in_level", 1, devices));
    if (saved.contains("devices_in_host")) strategy.host_size = number(saved, "devices_in_host", 0, devices);
    std::vector<int>& starts = strategy.first_blocks = {};
    for (const Json& name : saved.at("stage_starts")) {
      starts.push_back(name.is_null() ? static_cast<int>(step_.blocks.size()) : find_block(name));
    }
    const auto shares = std::ssize(starts) / mesh.stages;
    require(shares > 0 && std::ssize(starts) == shares * mesh.stages && starts[0] == 0 &&
                std::ranges::is_sorted(starts) && (shares == 1 || strategy.schedule != PipelineSchedule::zero_bubble),
            "its stage_starts do not suit its stages");
    for (const Json& tactic : saved.at("tactics")) strategy.tactics.push_back(read_tactic(tactic, mesh));
    // Without a tactic that says more, the switch stands for the whole training state.
    if (!saved.at("offload").get<bool>()) {
      std::erase_if(strategy.tactics, [](const Tactic& tactic) { return tactic.kind == TacticKind::offload; });
    } else if (!strategy.offloaded().any()) {
      strategy.tactics.push_back({.kind = TacticKind::offload, .what = kTrainingState});
    }
    refuse_other_keys(saved, strategy_json(strategy, step_.blocks));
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
            fmt::format("its {} is {}", key, dump_json(value)));
    return value.get<int>();
  }

  template <typename Enum>
  Enum word(const Json& object, const char* key, Enum last) const {
    for (int index = 0; index <= static_cast<int>(last); ++index) {
      if (object.at(key).get<std::string>() == name_of(static_cast<Enum>(index))) return static_cast<Enum>(index);
    }
    refuse(fmt::format("its {} is {}", key, dump_json(object.at(key))));
  }

  void check_blocks(const Json& blocks) const {
    const auto same_name = [](const Json& saved, const Block& block) { return saved.at("name") == block.name; };
    const auto [saved, ours] =
        std::mismatch(blocks.begin(), blocks.end(), step_.blocks.begin(), step_.blocks.end(), same_name);
    if (saved == blocks.end() && ours == step_.blocks.end()) return;
    const std::string cause =
        blocks.size() == step_.blocks.size()
            ? fmt::format("it has the block {} where this one has \"{}\"", dump_json(saved->at("name")), ours->name)
            : fmt::format("its {} blocks are not this one's {}", blocks.size(), step_.blocks.size());
    fail_input("{}: this plan is for another model: {}. Plan again, without `plan`.", file_, cause);
  }

  // A misspelt key would otherwise change nothing, and say nothing.
  void refuse_other_keys(const Json& saved, const Json& understood) const {
    for (const auto& member : saved.items()) {
      require(understood.contains(member.key()),
              fmt::format("it has a key '{}' that means nothing there", member.key()));
    }
  }

  int find_block(const Json& name) const {
    const auto found = std::ranges::find(step_.blocks, name.get<std::string>(), &Block::name);
    require(found != step_.blocks.end(), fmt::format("{} is none of its blocks", dump_json(name)));
    return static_cast<int>(found - step_.blocks.begin());
  }

  Mesh read_mesh(const Json& saved) const {
    Mesh mesh{.stages = number(saved, "stages", 1, kMostDevices)};
    for (const Json& axis : saved.at("mesh")) {
      const int size = number(axis, "size", 2, kMostDevices / mesh.devices());
      mesh.axes.push_back({axis.at("name").get<std::string>(), size});
    }
    mesh.axes[kLaneAxis].size = number(saved, "lanes", 1, 64);
    return mesh;
  }

  Tactic read_tactic(const Json& json, const Mesh& mesh) const {
    Tactic tactic{.kind = word(json, "kind", TacticKind::offload),
                  .blocks = {find_block(json.at("first_block")), find_block(json.at("last_block")) + 1},
                  .values = json.value("values", ""),
                  .dim = json.value("dim", ""),
                  .where = fmt::format("{}: ", file_)};
    require(tactic.blocks.begin < tactic.blocks.end, "a tactic's last_block comes before its first_block");
    if (tactic.blocks == BlockRange{0, static_cast<int>(step_.blocks.size())}) tactic.blocks = {};
    if (tactic.kind == TacticKind::zero) tactic.zero = number(json, "stage", 1, 3);
    if (tactic.kind == TacticKind::recompute) tactic.recompute = word(json, "mode", Recompute::chunked);
    for (const std::string& what : tactic.kind == TacticKind::offload ? json.at("what").get<std::vector<std::string>>()
                                                                      : std::vector<std::string>())
      require(tactic.what.add(what), fmt::format("'{}' is nothing that can be offloaded", what));
    for (const std::string& name : json.at("over").get<std::vector<std::string>>()) {
      const AxisList unused(mesh.device_axes() - tactic.axes.set());
      const Axis* axis = std::ranges::find(unused, name, [&](Axis each) { return to_string(mesh, {each}); });
      require(axis != unused.end(), "a tactic's axes are not distinct axes of its mesh");
      tactic.axes.push_back(*axis);
    }
    refuse_other_keys(json, tactic_json(tactic, mesh, step_.blocks));
    return tactic;
  }

  std::string_view file_;
  const Graph& step_;
};

}  // namespace

Json strategy_json(const Strategy& strategy, const std::vector<Block>& blocks) {
  const Mesh& mesh = strategy.mesh;
  Json json{{"mesh", Json::array()},
            {"tactics", Json::array()},
            {"stages", mesh.stages},
            {"stage_starts", Json::array()},
            {"schedule", name_of(strategy.schedule)},
            {"micro_batch_size", strategy.micro_batch_size},
            {"offload", strategy.offloaded().any()},
            {"overlap", strategy.overlap},
            {"lanes", mesh.lanes()},
            {"pipeline_slack", strategy.pipeline_slack},
            {"devices_in_level", mesh.size(strategy.host_axes)},
            {"devices_in_host", strategy.host_size}};
  for (const Axis axis : AxisList(mesh.device_axes())) {
    json["mesh"].push_back({{"name", mesh.axes[axis].name}, {"size", mesh.axes[axis].size}});
  }
  for (const Tactic& tactic : strategy.tactics) json["tactics"].push_back(tactic_json(tactic, mesh, blocks));
  for (const int block : strategy.first_blocks) json["stage_starts"].push_back(name_at(blocks, block));
  return json;
}

Strategy read_strategy(std::string_view json, std::string_view file, const Graph& step, Backend backend) {
  const StrategyReader reader(file, step);
  Strategy strategy = reader.parse(json, &StrategyReader::read);
  if (strategy.offloaded().any() && backend == Backend::cpu) {
    fail_input("{}: this plan moves state from a GPU to its host, and the job runs on the CPU. Plan again.", file);
  }
  set_time_axes(strategy, step, backend);
  return strategy;
}

int read_plan_devices(std::string_view json, std::string_view file) {
  return StrategyReader(file, {}).parse(json, &StrategyReader::read_devices);
}

}  // namespace redco
