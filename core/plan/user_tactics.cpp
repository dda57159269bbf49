#include "core/plan/user_tactics.h"

#include "core/base/error.h"
#include "core/base/text.h"

namespace redco {
namespace {

using Kind = TacticKind;

std::string own_axes(Kind kind) {
  if (kind == Kind::data) return "d";
  if (kind == Kind::expert) return "d,t";
  if (kind == Kind::context) return "x";
  if (kind == Kind::zero) return "d,x";
  if (kind == Kind::whole) return "d,x,t";
  return kind == Kind::recompute || kind == Kind::offload ? "" : "t";
}

// An axis of size 1 has no factors, and splits nothing.
AxisList find_axes(const Mesh& mesh, std::string_view names, const std::string& where) {
  std::vector<std::pair<std::string, AxisList>> known;
  for (const std::string_view name : {kDataAxis, kContextAxis, kTensorAxis}) {
    const AxisList factors = mesh.named(name);
    known.emplace_back(name, factors);
    for (size_t index = 0; index < factors.size(); ++index) {
      known.emplace_back(fmt::format("{}{}", name, index), AxisList{factors[index]});
    }
  }
  AxisList axes;
  for (size_t begin = 0; (begin = names.find_first_not_of(", ", begin)) != std::string_view::npos;) {
    const std::string_view name = names.substr(begin, names.find_first_of(", ", begin) - begin);
    begin += name.size();
    const auto found =
        std::ranges::find(known, name, [](const auto& entry) -> std::string_view { return entry.first; });
    if (found == known.end()) {
      std::vector<std::string> sizes;
      for (const auto& [other, list] : known) sizes.push_back(fmt::format("{}={}", other, mesh.size(list.set())));
      fail_input(
          "{}the mesh has no axis '{}'. It has {}; set their sizes with parallel.data, parallel.context and "
          "parallel.tensor.",
          where, name, join(sizes, ", "));
    }
    for (const Axis axis : found->second.without(axes.set())) axes.push_back(axis);
  }
  return axes;
}

// Layers go by their number, what comes before them is `input`, and what comes after is `output`. Between an encoder
// and a decoder, a block goes with the nearest layer of its own stack.
std::vector<std::string> block_labels(const Graph& step) {
  const auto all_layers = std::ranges::count(step.blocks, Block::Kind::layer, &Block::kind);
  std::vector<std::string> labels;
  int layers = 0;
  for (const Block& block : step.blocks) {
    if (block.kind == Block::Kind::layer) {
      labels.push_back(std::to_string(layers++));
    } else if (layers == 0 || layers == all_layers) {
      labels.emplace_back(layers == 0 ? "input" : "output");
    } else {
      labels.push_back(std::to_string(block.kind == Block::Kind::input ? layers : layers - 1));
    }
  }
  return labels;
}

BlockRange find_blocks(const Graph& step, const std::string& text, const std::string& where) {
  if (text.empty()) return {};
  const std::vector<std::string> labels = block_labels(step);
  const size_t dash = text.find('-');
  const auto first = std::ranges::find(labels, text.substr(0, dash));
  const auto end = std::find(labels.rbegin(), labels.rend(), text.substr(dash + 1)).base();
  if (first >= end) {
    const auto layers = std::ranges::count(step.blocks, Block::Kind::layer, &Block::kind);
    fail_input(
        "{}'{}' is no range of this model's blocks, which are input, 0 to {}, and output. Write one of them, or "
        "two as in input-0.",
        where, text, layers - 1);
  }
  return {static_cast<int>(first - labels.begin()), static_cast<int>(end - labels.begin())};
}

// The search would choose a mesh with no regard to them.
void require_pinned_axes(const TacticSpec& given, const ParallelPins& pins, const std::string& where) {
  for (const auto& [axis, key, pin] : {std::tuple{kDataAxis, "data", pins.data},
                                       {kContextAxis, "context", pins.context},
                                       {kTensorAxis, "tensor", pins.tensor}}) {
    if (pin || given.over.find(axis) == std::string::npos) continue;
    fail_input("{}with 'auto', the planner chooses the size of the axis {}; pin it with parallel.{}", where, axis, key);
  }
}

void refuse_idle_recompute(const Tactic& tactic, const Graph& step) {
  if (tactic.kind != Kind::recompute || tactic.blocks == BlockRange{}) return;
  const std::span blocks(step.blocks.begin() + tactic.blocks.begin, step.blocks.begin() + tactic.blocks.end);
  if (std::ranges::count(blocks, Block::Kind::layer, &Block::kind) > 0) return;
  fail_input("{}only layers are recomputed, and these blocks hold none; name a layer's number", tactic.where);
}

}  // namespace

void add_user_tactics(Strategy& strategy, const Graph& step, const JobSpec& spec) {
  const auto add = [&](const TacticSpec& given, const std::string& where) {
    strategy.tactics.push_back(
        {given.kind, find_axes(strategy.mesh, given.over.empty() ? own_axes(given.kind) : given.over, where),
         find_blocks(step, given.blocks, where), given.stage, given.mode, given.values, given.dim, where, given.what});
  };
  const ParallelPins& pins = spec.parallel;
  if (pins.expert > 1 && spec.tactics.back().kind != Kind::automatic) {
    fail_input(
        "{}with tactics of your own, split the experts by one of them, before data and tensor: {{expert: {{over: d}}}}",
        spec.at("parallel.expert"));
  }
  for (size_t index = 0; index < spec.tactics.size(); ++index) {
    const TacticSpec& given = spec.tactics[index];
    if (given.kind == Kind::automatic) return;  // the search adds the rest, pins included
    const std::string where = spec.at(fmt::format("tactics.{}", index));
    if ((given.kind == Kind::zero && pins.zero) || (given.kind == Kind::sequence && pins.sequence) ||
        (given.kind == Kind::recompute && pins.recompute) || (given.kind == Kind::offload && pins.offload)) {
      fail_input("{0}parallel.{1} holds for every block, so it cannot go with a {1} tactic; remove one of them", where,
                 name_of(given.kind));
    }
    if (spec.tactics.back().kind == Kind::automatic) require_pinned_axes(given, pins, where);
    add(given, where);
    refuse_idle_recompute(strategy.tactics.back(), step);
  }
  if (pins.sequence.value_or(false)) add({Kind::sequence}, "");
  if (pins.zero > 0) add({.kind = Kind::zero, .stage = pins.zero.value_or(0)}, "");
  if (pins.recompute) add({.kind = Kind::recompute, .mode = *pins.recompute}, "");
  if (pins.offload.value_or(false)) add({.kind = Kind::offload, .what = kTrainingState}, "");
}

std::vector<BlockPins> pins_of_tactics(const Graph& step, const JobSpec& spec) {
  std::vector<BlockPins> pins(spec.tactics.empty() ? 0 : step.blocks.size());
  // The first tactic that covers a block decides for it.
  for (size_t index = spec.tactics.size(); index-- > 0;) {
    const TacticSpec& given = spec.tactics[index];
    if (!given.over.empty()) continue;
    const BlockRange blocks = find_blocks(step, given.blocks, spec.at(fmt::format("tactics.{}", index)));
    for (int block = blocks.begin; block < std::min<int64_t>(blocks.end, std::ssize(pins)); ++block) {
      if (given.kind == Kind::zero) pins[block].zero = given.stage;
      if (given.kind == Kind::sequence) pins[block].sequence = true;
      if (given.kind == Kind::recompute) pins[block].recompute = given.mode;
    }
  }
  return pins;
}

std::string describe(const Tactic& tactic, const Mesh& mesh, const Graph& step) {
  std::string text(name_of(tactic.kind));
  if (tactic.kind == Kind::zero) text += fmt::format(" {}", tactic.zero);
  if (tactic.kind == Kind::recompute) text += fmt::format(" {}", name_of(tactic.recompute));
  if (tactic.what.any()) text += " " + join(tactic.what.words(), ", ");
  if (!tactic.dim.empty()) text += fmt::format(" {} of", tactic.dim);
  if (!tactic.values.empty()) text += " " + tactic.values;
  if (!tactic.axes.empty()) text += " over " + to_string(mesh, tactic.axes);
  if (tactic.blocks == BlockRange{}) return text;
  const std::vector<std::string> labels = block_labels(step);
  const std::string& first = labels[tactic.blocks.begin];
  const std::string& last = labels[std::min<size_t>(tactic.blocks.end, labels.size()) - 1];
  return text + (first == last ? ", in block " + first : fmt::format(", in blocks {}-{}", first, last));
}

}  // namespace redco
