#include "core/import/aten.h"

#include <algorithm>
#include <numbers>

#include "core/base/random.h"

namespace redco::pt2 {
namespace {

Argument::List as_list(const Argument* argument) {
  if (argument == nullptr) return {};
  return argument->as<Argument::List>() != nullptr ? *argument->as<Argument::List>() : Argument::List{*argument};
}

Tensor as_tensor(Args args, const Argument& argument) {
  if (const auto* name = argument.as<Argument::Name>()) return args.read(name->text);
  if (const auto* size = argument.as<Argument::Size>()) return count_of(args.trace, size->value);
  if (const auto* number = argument.as<int64_t>()) {
    const bool is_exact = *number >= -INT32_MAX && *number <= INT32_MAX;
    return in_trace(args.trace,
                    is_exact || args.result().is_integer() ? Tensor(*number) : Tensor(static_cast<double>(*number)));
  }
  require(argument.as<double>() != nullptr, "an argument is of a kind that redco does not know");
  return in_trace(args.trace, *argument.as<double>());
}

int64_t as_integer(const Argument& argument) {
  if (const auto* size = argument.as<Argument::Size>()) return size->value;
  require(argument.as<int64_t>() != nullptr, "one of its sizes or indices depends on the data");
  return std::max(*argument.as<int64_t>(), -INT64_MAX);
}

double as_real(const Argument& argument) {
  if (argument.as<double>() != nullptr) return *argument.as<double>();
  require(argument.as<int64_t>() != nullptr || !counts_rows(as_integer(argument)),
          "one of its settings depends on the number of rows");
  return static_cast<double>(as_integer(argument));
}

const std::string& name_in(const Argument* argument) {
  require(argument != nullptr && argument->as<Argument::Name>() != nullptr);
  return argument->as<Argument::Name>()->text;
}

}  // namespace

const Argument* Arguments::find(std::string_view name) const {
  auto found = std::ranges::find(call.arguments, name, &std::pair<std::string, Argument>::first);
  if (found == call.arguments.end() && name == "self") found = call.arguments.begin();
  return found == call.arguments.end() || found->second.as<std::monostate>() != nullptr ? nullptr : &found->second;
}

Tensor Arguments::tensor(std::string_view name) const {
  if (!has(name)) throw Unsupported(fmt::format("redco has it only with the argument '{}'", name));
  return as_tensor(*this, *find(name));
}

Tensors Arguments::tensors(std::string_view name) const {
  Tensors all;
  for (const Argument& item : as_list(find(name))) all.push_back(as_tensor(*this, item));
  require(!all.empty());
  return all;
}

std::vector<std::optional<Tensor>> Arguments::optional_tensors(std::string_view name) const {
  std::vector<std::optional<Tensor>> all;
  for (const Argument& item : as_list(find(name)))
    all.push_back(item.as<std::monostate>() != nullptr ? std::nullopt : std::optional(as_tensor(*this, item)));
  return all;
}

int64_t Arguments::integer(std::string_view name, int64_t fallback) const {
  return has(name) ? as_integer(*find(name)) : fallback;
}

Sizes Arguments::integers(std::string_view name, const Sizes& fallback) const {
  Sizes all;
  for (const Argument& item : as_list(find(name))) all.push_back(as_integer(item));
  if (all.size() == 1 && fallback.size() > 1) all.resize(fallback.size(), all[0]);
  require(all.empty() || fallback.empty() || all.size() == fallback.size());
  return all.empty() ? fallback : all;
}

double Arguments::real(std::string_view name, double fallback) const {
  return has(name) ? as_real(*find(name)) : fallback;
}

std::vector<double> Arguments::reals(std::string_view name) const {
  std::vector<double> all;
  for (const Argument& item : as_list(find(name))) all.push_back(as_real(item));
  return all;
}

std::string Arguments::text(std::string_view name, std::string_view fallback) const {
  return has(name) && find(name)->as<std::string>() != nullptr ? *find(name)->as<std::string>() : std::string(fallback);
}

Axes Arguments::axes(std::string_view name) const {
  Axes all;
  for (const int64_t each : integers(name)) all.push_back(self().axis(each));
  return all.empty() ? all_axes(self()) : all;
}

const TensorInfo& Arguments::info(std::string_view name) const {
  const auto found = graph.tensors.find(name_in(find(name)));
  require(found != graph.tensors.end());
  return found->second;
}

const TensorInfo& Arguments::result(size_t position) const {
  static const TensorInfo kNumber;
  const auto found = position < call.results.size() ? graph.tensors.find(call.results[position]) : graph.tensors.end();
  return found == graph.tensors.end() ? kNumber : found->second;
}

void Arguments::update(std::string_view name, Tensor value) const { write(name_in(find(name)), value); }

Tensor Arguments::uniform(const Sizes& sizes, uint64_t draw) const {
  return {trace, trace.add({Uniform{redco::fold(site, draw)}, sizes})};
}

// By Box and Muller.
Tensor Arguments::normal(const Sizes& sizes) const {
  return sqrt(-2 * log(1 - uniform(sizes))) * map(Code::cos, {2 * std::numbers::pi * uniform(sizes, 1)});
}

const AtenOp* find_aten_op(std::string_view name) {
  static const std::map<std::string_view, AtenOp> kOps = [] {
    std::map<std::string_view, AtenOp> ops;
    for (const auto list : {attention_ops, elementwise_ops, image_ops, indexing_ops, layer_ops, loss_ops, reduction_ops,
                            source_ops, view_ops}) {
      for (const AtenOp& op : list()) {
        for (size_t begin = 0, end = 0; begin < op.names.size(); begin = end + 1) {
          end = std::min(op.names.find(' ', begin), op.names.size());
          ensure(ops.emplace(op.names.substr(begin, end - begin), op).second, "one of '{}' is listed twice", op.names);
        }
      }
    }
    return ops;
  }();
  const auto found = kOps.find(name);
  return found == kOps.end() ? nullptr : &found->second;
}

Tensor with_dropout(Args args, Tensor x, double probability, uint64_t draw) {
  if (!(probability > 0) || !args.settings.is_training) return x;
  if (static_cast<float>(probability) >= 1) return x * 0;
  if (product_of(x.sizes()) == 1) return where(less(args.uniform({}, draw), probability), 0, x / (1 - probability));
  return add_step(Dropout{static_cast<float>(probability), redco::fold(args.site, draw)}, x.sizes(), {to_real(x)});
}

}  // namespace redco::pt2
