#include "core/import/program.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace redco::pt2 {
namespace {

using Json = nlohmann::json;

std::vector<std::string_view> pieces_between(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find(separator, begin), text.size());
    pieces.push_back(text.substr(begin, end - begin));
  }
  return pieces;
}

// The innermost frame of a traceback that is not within PyTorch.
std::string place_in(std::string_view traceback) {
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  std::string place;
  for (const std::string_view whole : pieces_between(traceback, '\n')) {
    const std::string_view line = trimmed(whole);
    const size_t end = line.find(kLine);
    if (!line.starts_with(kFile) || end == kNowhere || end < kFile.size()) continue;
    const std::string_view file = line.substr(kFile.size(), end - kFile.size());
    const std::string_view rest = line.substr(end + kLine.size());
    if (place.empty() || file.find("-packages/torch/") == kNowhere)
      place = fmt::format("{}:{}", file, rest.substr(0, rest.find(',')));
  }
  return place;
}

// From "key,path,type;key,path,type".
std::vector<ModuleFrame> modules_in(std::string_view stack) {
  std::vector<ModuleFrame> modules;
  for (const std::string_view frame : pieces_between(stack, ';')) {
    const std::vector<std::string_view> parts = pieces_between(frame, ',');
    if (parts.size() == 3) modules.push_back({std::string(parts[1]), std::string(parts[2])});
  }
  return modules;
}

std::string op_name_of(std::string target) {
  constexpr std::string_view kAten = "torch.ops.aten.";
  if (target.starts_with(kAten)) return target.substr(kAten.size(), target.find('.', kAten.size()) - kAten.size());
  if (target.ends_with(".default")) target.erase(target.rfind('.'));
  return target;
}

double real_in(const Json& number) {
  if (!number.is_string()) return number.get<double>();
  return number == "Infinity" ? HUGE_VAL : (number == "-Infinity" ? -HUGE_VAL : NAN);
}

// The schema writes a union as an object of one member.
std::pair<std::string_view, const Json&> only_member(const Json& object) {
  static const Json kNothing;
  const auto& members = object.get_ref<const Json::object_t&>();
  if (members.empty()) return {"", kNothing};
  return {members.begin()->first, members.begin()->second};
}

class ProgramReader {
 public:
  ProgramReader(const Path& file, const RowSizes& row_sizes) : file_(file), row_sizes_(row_sizes) {}

  ExportedProgram run(const Json& root) {
    if (const int version = root.at("schema_version").at("major").get<int>(); version != kSchemaVersion) {
      fail_input(
          "{}: its graph has version {} of PyTorch's schema, and redco reads version {}. Export it with PyTorch 2.16.",
          file_.string(), version, kSchemaVersion);
    }
    const Json& module = root.at("graph_module");
    const Json& signature = module.at("module_call_graph").at(0).at("signature");
    ExportedProgram program;
    read_inputs(module, signature, program);
    program.body = read_graph(module.at("graph"), 0);
    read_outputs(module.at("signature").at("output_specs"), signature, program);
    return program;
  }

 private:
  static Json tree_in(const Json& text) { return parse_sorted_json(text.get_ref<const std::string&>()).at(1); }

  // The keys of a tree that is a dict, or one of transformers' outputs.
  static std::vector<std::string> keys_of(const Json& tree) {
    const Json keys =
        tree.at("context").is_string() ? try_parse_sorted_json(tree.at("context").get<std::string>()) : Json();
    return keys.is_array() ? keys.get<std::vector<std::string>>() : std::vector<std::string>();
  }

  // One for each leaf of (args, kwargs). A dict that is passed whole gives its keys.
  std::vector<std::string> argument_names(const Json& signature) const {
    const Json tree = tree_in(signature.at("in_spec"));
    std::vector<std::string> names;
    size_t position = 0;
    for (const Json& group : tree.at("children_spec")) {
      const std::vector<std::string> keywords = keys_of(group);
      for (size_t index = 0; const Json& argument : group.at("children_spec")) {
        const Json name =
            index < keywords.size() ? Json(keywords[index++]) : signature.at("forward_arg_names").at(position++);
        const std::vector<std::string> keys = keys_of(argument);
        if (argument.at("type").is_null()) {
          names.push_back(name.get<std::string>());
        } else if (keys.empty()) {
          fail_input("{}: the argument {} of forward is a list. Pass each column by its own name.", file_.string(),
                     dump_json(name));
        }
        names.insert(names.end(), keys.begin(), keys.end());
      }
    }
    return names;
  }

  void read_inputs(const Json& module, const Json& signature, ExportedProgram& program) {
    using enum GraphInput::Kind;
    const std::vector<std::string> names = argument_names(signature);
    size_t arguments = 0;
    for (const Json& spec : module.at("signature").at("input_specs")) {
      const auto [kind, input] = only_member(spec);
      const auto add = [&, &input = input](GraphInput::Kind own, const char* key) {
        program.inputs.push_back(
            {own, input.at("arg").at("name").get<std::string>(), input.at(key).get<std::string>()});
      };
      if (kind == "parameter") add(parameter, "parameter_name");
      if (kind == "buffer") add(input.at("persistent").get<bool>() ? buffer : constant, "buffer_name");
      if (kind == "tensor_constant") add(constant, "tensor_constant_name");
      if (kind != "user_input" && kind != "constant_input") continue;
      if (arguments == names.size())
        fail_input("{}: the arguments of forward are nested. Pass each column by name.", file_.string());
      const std::string& name = names[arguments++];
      if (kind == "constant_input" || !input.at("arg").contains("as_tensor")) continue;
      program.inputs.push_back({column, input.at("arg").at("as_tensor").at("name").get<std::string>(), name});
      bind_symbols(module.at("graph").at("tensor_values").at(program.inputs.back().tensor).at("sizes"),
                   program.inputs.back());
    }
  }

  void bind_symbols(const Json& sizes, GraphInput& input) {
    const auto symbol_at = [&](size_t axis) {
      const bool is_dynamic = axis < sizes.size() && sizes.at(axis).contains("as_expr");
      return std::string(
          is_dynamic ? symbol_in(sizes.at(axis).at("as_expr").at("expr_str").get_ref<const std::string&>()) : "");
    };
    if (symbol_at(0).empty()) {
      fail_input(
          "{}: the first dimension of '{}' is not dynamic, and it must count a batch's rows. Export an example of two "
          "rows "
          "or more, with dynamic_shapes={{name: {{0: torch.export.Dim.DYNAMIC}} for name in example}}.",
          file_.string(), input.name);
    }
    symbols_[symbol_at(0)] = kRows;
    const auto given = row_sizes_.find(input.name);
    for (size_t axis = 1; axis < sizes.size(); ++axis) {
      input.is_dynamic.push_back(!symbol_at(axis).empty());
      if (!input.is_dynamic.back()) continue;
      const bool is_given = given != row_sizes_.end() && given->second.size() + 1 == sizes.size();
      symbols_.emplace(symbol_at(axis), is_given ? given->second[axis - 1]
                                                 : sizes.at(axis).at("as_expr").at("hint").at("as_int").get<int64_t>());
    }
  }

  void read_outputs(const Json& specs, const Json& signature, ExportedProgram& program) const {
    const Json tree = tree_in(signature.at("out_spec"));
    const std::vector<std::string> keys = tree.at("type").is_null() ? std::vector<std::string>{"loss"} : keys_of(tree);
    const auto is_leaf = [](const Json& child) { return child.at("type").is_null(); };
    if (std::ranges::count(keys, "loss") == 0 || !std::ranges::all_of(tree.at("children_spec"), is_leaf))
      fail_input("{}: forward must return the loss, or a dict of tensors that has 'loss'.", file_.string());
    size_t returned = 0;
    for (const Json& spec : specs) {
      const auto [kind, output] = only_member(spec);
      if (kind == "buffer_mutation" || kind == "parameter_mutation") {
        program.mutations.emplace_back(
            output.at(kind == "buffer_mutation" ? "buffer_name" : "parameter_name").get<std::string>(),
            output.at("arg").at("name").get<std::string>());
      } else if (kind == "user_output" && returned < keys.size()) {
        const std::string& key = keys[returned++];
        if (output.at("arg").contains("as_tensor"))
          program.outputs.emplace_back(key, output.at("arg").at("as_tensor").at("name").get<std::string>());
      }
    }
  }

  std::optional<int64_t> size_in(const Json& size) const {
    if (size.contains("as_int")) return size.at("as_int").get<int64_t>();
    return evaluate_size(size.at("as_expr").at("expr_str").get_ref<const std::string&>(), symbols_);
  }

  TensorInfo read_tensor(const Json& meta) const {
    TensorInfo tensor{.type = find_number_type(&NumberType::torch, meta.at("dtype").get<int>())};
    if (tensor.type == nullptr) tensor.problem = "its result is complex, quantized or of eight bits";
    if (meta.at("sizes").size() > kMostRank)
      return {.problem = fmt::format("its result has over {} dimensions", kMostRank)};
    for (const Json& each : meta.at("sizes")) {
      const int64_t size = size_in(each).value_or(-1);
      if (size < 0) tensor.problem = "the size of its result depends on the data, or is a fraction of the batch's";
      if (counts_rows(size) && each.contains("as_int")) tensor.problem = "its result has a dimension of over 2^30";
      tensor.sizes.push_back(tensor.problem.empty() ? size : 1);
    }
    Wide expected = 1;
    for (size_t axis = tensor.sizes.size(); axis-- > 0 && expected < INT64_MAX; expected *= tensor.sizes[axis]) {
      const int64_t stride = size_in(meta.at("strides").at(axis)).value_or(-1);
      tensor.is_contiguous &= tensor.sizes[axis] == 1 || stride == expected;
    }
    return tensor;
  }

  Argument read_argument(std::string_view kind, const Json& value, const Json& graph, int depth) {
    constexpr int kMostDepth = 32;
    if (depth > kMostDepth) fail_input("{}: its graphs are nested more than {} deep.", file_.string(), kMostDepth);
    if (kind == "as_none") return {};
    if (value.is_array()) {
      Argument::List list;
      for (const Json& item : value)
        list.push_back(read_argument(kind.substr(0, kind.size() - 1), item, graph, depth + 1));
      return {std::move(list)};
    }
    if (value.is_boolean()) return {int64_t{value.get<bool>() ? 1 : 0}};
    if (kind == "as_float") return {real_in(value)};
    if (value.is_number()) return {value.get<int64_t>()};
    if (kind == "as_string") return {value.get<std::string>()};
    if (kind == "as_tensor") return {Argument::Name{value.at("name").get<std::string>()}};
    if (kind == "as_graph") return {std::make_shared<const CallList>(read_graph(value.at("graph"), depth + 1))};
    if (kind == "as_name") {
      const std::string name = value.get<std::string>();
      const Json& sizes = graph.at("sym_int_values");
      const std::optional<int64_t> size = sizes.contains(name) ? size_in(sizes.at(name)) : std::nullopt;
      return size ? Argument{Argument::Size{*size}} : Argument{Argument::Name{name}};
    }
    const bool is_union = kind.empty() || kind.starts_with("as_sym_") || kind == "as_optional_tensor";
    if (!is_union) return {};  // a device, say
    const auto [inner_kind, inner] = only_member(value);
    return read_argument(inner_kind, inner, graph, depth + 1);
  }

  std::vector<std::string> names_in(const Json& arguments, const Json& graph) {
    std::vector<std::string> names;
    for (const Json& each : arguments) {
      const Argument argument = read_argument("", each, graph, 0);
      const auto* list = argument.as<Argument::List>();
      for (const Argument& item : list != nullptr ? *list : Argument::List{argument})
        names.push_back(item.as<Argument::Name>() == nullptr ? "" : item.as<Argument::Name>()->text);
    }
    return names;
  }

  CallList read_graph(const Json& graph, int depth) {
    CallList list{.inputs = names_in(graph.at("inputs"), graph), .outputs = names_in(graph.at("outputs"), graph)};
    for (const auto& [name, meta] : graph.at("tensor_values").items()) list.tensors[name] = read_tensor(meta);
    for (const Json& node : graph.at("nodes")) {
      if (++calls_ > kMostCalls)
        fail_input("{}: its graph has more than {} ops. Export it with fewer turns of its loops.", file_.string(),
                   format_count(kMostCalls));
      Call& call = list.calls.emplace_back(Call{op_name_of(node.at("target").get<std::string>())});
      for (const Json& input : node.at("inputs"))
        call.arguments.emplace_back(input.at("name").get<std::string>(),
                                    read_argument("", input.at("arg"), graph, depth));
      call.results = names_in(node.at("outputs"), graph);
      call.place = place_in(node.at("metadata").value("stack_trace", ""));
      call.modules = modules_in(node.at("metadata").value("nn_module_stack", ""));
    }
    return list;
  }

  const Path& file_;
  const RowSizes& row_sizes_;
  SymbolValues symbols_;
  int64_t calls_ = 0;
};

void collect_names(const Argument& argument, std::vector<std::string>& names) {
  if (const auto* name = argument.as<Argument::Name>()) names.push_back(name->text);
  if (const auto* list = argument.as<Argument::List>()) {
    for (const Argument& item : *list) collect_names(item, names);
  }
}

}  // namespace

std::vector<std::string> tensors_read_by(const Call& call) {
  std::vector<std::string> names;
  for (const auto& [name, argument] : call.arguments) collect_names(argument, names);
  return names;
}

ExportedProgram read_program(std::string_view json, const Path& file, const RowSizes& row_sizes) {
  if (std::ssize(json) > kMostGraphBytes)
    fail_input("{}: its graph takes more than {}. Export it with fewer turns of its loops.", file.string(),
               format_bytes(kMostGraphBytes));
  try {
    return ProgramReader(file, row_sizes).run(parse_sorted_json(json));
  } catch (const Json::exception& error) {
    fail_input("{}: its graph does not follow PyTorch's schema ({}). Export the module again.", file.string(),
               error.what());
  }
}

}  // namespace redco::pt2
