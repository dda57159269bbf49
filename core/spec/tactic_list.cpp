#include "core/spec/tactic_list.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace redco::form {
namespace {

using Kind = YamlNode::Kind;

std::string read_axes(const Setting& setting) {
  if (setting.value.kind != Kind::list) return Text::read(setting);
  std::vector<std::string> names;
  for (const YamlNode& item : setting.value.children) names.push_back(Text::read({setting.key, item}));
  if (names.empty()) refuse_value(setting, "one or more axes, such as d or [d1, t]");
  return join(names, ",");
}

Offload read_offload(const Setting& setting) {
  Offload what;
  const bool are_known =
      std::ranges::all_of(Words::read(setting), [&](const std::string& word) { return what.add(word); });
  if (!are_known || !what.any()) refuse_value(setting, "a list of weights, state, gradients or activations");
  return what;
}

void read_option(const YamlNode& option, TacticSpec& tactic) {
  const Setting setting{option.key, option};
  if (option.key == "over") tactic.over = read_axes(setting);
  if (option.key == "blocks") tactic.blocks = Text::read(setting);
  if (option.key == "stage") tactic.stage = static_cast<int>(Integer{.least = 1, .most = 3}.read(setting));
  if (option.key == "mode")
    tactic.mode = Choice{Recompute::none, Recompute::selective, Recompute::full, Recompute::chunked}.read(setting);
  if (option.key == "what") tactic.what = read_offload(setting);
  if (option.key == "values") tactic.values = Text::read(setting);
  if (option.key == "dim") tactic.dim = Text::read(setting);
}

TacticSpec read_tactic(const YamlNode& item) {
  const bool has_options = item.kind == Kind::map && item.children.size() == 1;
  if (!has_options && item.kind != Kind::scalar) {
    fail_input("{}: a tactic is a name, or one name with its options, as in `- zero: {{stage: 3}}`", item.where);
  }
  const YamlNode name{
      .kind = Kind::scalar, .where = item.where, .text = has_options ? item.children[0].key : item.text};
  using enum TacticKind;
  TacticSpec tactic{
      Choice{data, tensor, sequence, context, zero, recompute, split, whole, expert, offload, automatic}.read(
          {"tactic", name})};
  const TacticOptions options = options_of(tactic.kind);
  const YamlNode given = has_options ? item.children[0] : YamlNode{};
  if (given.kind != Kind::map && given.kind != Kind::null) {
    refuse_value({name.text, given}, "a map of its options, which are " + join(options.all, ", "));
  }
  for (const YamlNode& option : given.children) {
    if (std::ranges::count(options.all, option.key) == 0) {
      fail_input("{}: the {} tactic has no option '{}'; it takes {}", option.where, name.text, option.key,
                 options.all.empty() ? "none" : join(options.all, ", "));
    }
    read_option(option, tactic);
  }
  for (const std::string& needed : options.needed) {
    if (std::ranges::count(given.children, needed, &YamlNode::key) != 0) continue;
    fail_input("{}: the {} tactic needs '{}'; see docs/sharding.md", item.where, name.text, needed);
  }
  return tactic;
}

}  // namespace

TacticOptions options_of(TacticKind kind) {
  switch (kind) {
    case TacticKind::zero: return {{"stage"}, {"stage", "over", "blocks"}};
    case TacticKind::recompute: return {{"mode"}, {"mode", "blocks"}};
    case TacticKind::offload: return {{"what"}, {"what", "blocks"}};
    case TacticKind::split: return {{"values", "dim", "over"}, {"values", "dim", "over", "blocks"}};
    case TacticKind::whole: return {{"values"}, {"values", "over", "blocks"}};
    case TacticKind::automatic: return {};
    default: return {{}, {"over", "blocks"}};
  }
}

std::vector<TacticSpec> Tactics::read(const Setting& setting) {
  if (setting.value.kind != Kind::list) refuse_value(setting, "a list, such as [data, {zero: {stage: 1}}]");
  std::vector<TacticSpec> tactics;
  for (const YamlNode& item : setting.value.children) {
    if (!tactics.empty() && tactics.back().kind == TacticKind::automatic) {
      fail_input("{}: auto takes all the axes that are left, so it must be the last tactic", item.where);
    }
    tactics.push_back(read_tactic(item));
  }
  return tactics;
}

std::string Tactics::write(const std::vector<TacticSpec>& tactics) {
  std::string lines;
  for (const TacticSpec& tactic : tactics) {
    lines += fmt::format("\n- {}:", name_of(tactic.kind));
    const auto add = [&](std::string_view option, std::string_view value) {
      if (!value.empty()) lines += fmt::format("\n    {}: {}", option, value);
    };
    const auto add_text = [&](std::string_view option, const std::string& text) {
      add(option, text.empty() ? "" : yaml_string(text));
    };
    add("stage", tactic.kind == TacticKind::zero ? std::to_string(tactic.stage) : "");
    add("mode", tactic.kind == TacticKind::recompute ? name_of(tactic.mode) : "");
    add("what", tactic.what.any() ? "[" + join(tactic.what.words(), ", ") + "]" : "");
    add_text("values", tactic.values);
    add_text("dim", tactic.dim);
    add_text("over", tactic.over);
    add_text("blocks", tactic.blocks);
  }
  return lines;
}

}  // namespace redco::form
