#include "core/import/tracer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/base/hash.h"
#include "core/base/overloaded.h"

namespace redco::pt2 {
namespace {

struct Storage {
  std::optional<Tensor> value;
  const GraphInput* input = nullptr;  // that it starts as
  int writes = 0;
};

// A tensor of PyTorch's, which may share its storage with others.
struct Alias {
  std::shared_ptr<Storage> storage;
  View view;
};

Tensor through(Tensor x, const Step& view) {
  if (const auto* op = view.as<Permuted>()) return permute(x, op->order);
  if (const auto* op = view.as<Sliced>()) return slice(x, op->axis, op->start, view.sizes[op->axis], op->stride);
  if (view.as<Detached>() != nullptr) return detach(x);
  return view.as<Expanded>() != nullptr ? expand(x, view.sizes) : reshape(x, view.sizes);
}

// x, with `value` in the place of what the view shows of it.
Tensor written_through(Tensor x, std::span<const Step> view, Tensor value) {
  Tensors shown{x};
  for (const Step& step : view) shown.push_back(through(shown.back(), step));
  for (size_t index = view.size(); index-- > 0;) {
    const Tensor whole = shown[index];
    if (const auto* sliced = view[index].as<Sliced>()) {
      value = with_slice(whole, *sliced, value);
    } else if (const auto* permuted = view[index].as<Permuted>()) {
      Axes back(permuted->order.size());
      for (int axis = 0; axis < std::ssize(back); ++axis) back[permuted->order[axis]] = axis;
      value = permute(value, back);
    } else {
      value = reshape(value, whole.sizes());
    }
  }
  return value;
}

Tensor conformed(Tensor x, const TensorInfo& info) {
  require(info.problem.empty(), info.problem.c_str());
  x = product_of(x.sizes()) == product_of(info.sizes) ? reshape(x, info.sizes) : expand(x, info.sizes);
  if (info.type == nullptr) return x;
  return info.is_integer() ? to_integer(x) : to_real(x);
}

// "add" for add_, and "__and__" for __iand__. Empty for an op that changes nothing in place.
std::string pure_form_of(const std::string& op) {
  if (op.starts_with("__i")) return "__" + op.substr(3);
  return op.ends_with('_') && !op.ends_with("__") ? op.substr(0, op.size() - 1) : "";
}

bool is_only_a_check(const Call& call) {
  return call.op.starts_with("_assert") || call.op.starts_with("sym_constrain") ||
         call.op.find("profiler") != std::string::npos;
}

// These leave whole branches out at random, and only while the module trains.
bool is_stochastic_depth(const Call& call) {
  return !call.modules.empty() &&
         (call.modules.back().type.ends_with("DropPath") || call.modules.back().type.ends_with("StochasticDepth"));
}

class Tracer {
 public:
  using Names = std::map<std::string, Alias, std::less<>>;

  Tracer(const TraceSettings& settings, const InputSource& source, Trace& trace)
      : settings_(settings), source_(source), trace_(trace) {}

  // `blocks` is empty for a graph within a call.
  void run(const CallList& graph, Names& names, std::span<const int> blocks) {
    for (size_t index = 0; index < graph.calls.size(); ++index) {
      if (!blocks.empty()) trace_.block = blocks[index];
      if (!settings_.is_training && is_stochastic_depth(graph.calls[index]) && pass_over_module(graph, index, names))
        continue;
      const Call& call = graph.calls[index];
      try {
        make(call, graph, names);
      } catch (const Unsupported& reason) {
        fail(call, graph, names, reason.what());
      }
    }
  }

  Tensor read(const Names& names, const std::string& name) const {
    const auto found = names.find(name);
    require(found != names.end(), "it reads a size that depends on the data");
    Storage& storage = *found->second.storage;
    Tensor x = storage.value ? *storage.value : storage.value.emplace(source_(*storage.input));
    for (const Step& step : found->second.view) x = through(x, step);
    return x;
  }

  const std::vector<int>& failed_effects() const { return failed_effects_; }

 private:
  static Alias fresh(Tensor x) { return {std::make_shared<Storage>(Storage{x})}; }

  void write(const Names& names, const std::string& name, Tensor value) const {
    const Tensor old = read(names, name);
    const Alias& alias = names.find(name)->second;
    value = to_kind_of(old, product_of(value.sizes()) == product_of(old.sizes()) ? reshape(value, old.sizes())
                                                                                 : expand(value, old.sizes()));
    alias.storage->value = written_through(alias.storage->value.value_or(old), alias.view, value);
    ++alias.storage->writes;
  }

  // Makes the module's result its input, and moves on to its last call.
  bool pass_over_module(const CallList& graph, size_t& index, Names& names) const {
    size_t last = index;
    while (last + 1 < graph.calls.size() && is_stochastic_depth(graph.calls[last + 1])) ++last;
    const std::vector<std::string>& results = graph.calls[last].results;
    for (size_t each = index; each <= last && !results.empty() && graph.tensors.contains(results[0]); ++each) {
      for (const std::string& name : tensors_read_by(graph.calls[each])) {
        if (!names.contains(name) || !graph.tensors.contains(name) ||
            graph.tensors.at(name).sizes != graph.tensors.at(results[0]).sizes)
          continue;
        names[results[0]] = names.at(name);
        index = last;
        return true;
      }
    }
    return false;
  }

  // torch.no_grad() and autocast each wrap a graph. The job's own precision holds within the second.
  void run_inner_graph(const Call& call, Names& names) {
    const auto is_graph = [](const auto& argument) {
      return std::holds_alternative<std::shared_ptr<const CallList>>(argument.second.value);
    };
    const auto found = std::ranges::find_if(call.arguments, is_graph);
    require(found != call.arguments.end());
    const CallList& inner = **found->second.as<std::shared_ptr<const CallList>>();
    require(std::ssize(inner.inputs) == call.arguments.end() - found - 1 &&
            call.results.size() <= inner.outputs.size());
    Names own;
    for (size_t index = 0; index < inner.inputs.size(); ++index) {
      const auto* name = found[1 + index].second.as<Argument::Name>();
      if (name != nullptr && names.contains(name->text)) own[inner.inputs[index]] = names.at(name->text);
    }
    const int64_t* enabled = call.op.ends_with("set_grad_enabled") ? call.arguments[0].second.as<int64_t>() : nullptr;
    const bool before = std::exchange(has_gradients_, enabled == nullptr ? has_gradients_ : *enabled != 0);
    run(inner, own, {});
    has_gradients_ = before;
    for (size_t index = 0; index < call.results.size(); ++index) {
      if (own.contains(inner.outputs[index])) names[call.results[index]] = own.at(inner.outputs[index]);
    }
  }

  void make(const Call& call, const CallList& graph, Names& names) {
    if (call.op.starts_with("torch.ops.higher_order.wrap_with_")) return run_inner_graph(call, names);
    const bool gives_only_sizes = !call.results.empty() && std::ranges::all_of(call.results, &std::string::empty);
    const std::string pure = pure_form_of(call.op);
    if (is_only_a_check(call) || (gives_only_sizes && pure.empty() && !call.op.starts_with("torch.ops."))) return;
    const AtenOp* op = find_aten_op(pure.empty() ? call.op : pure);
    require(op != nullptr, "redco does not have this op");

    const auto read_here = [&](const std::string& name) {
      return has_gradients_ ? read(names, name) : detach(read(names, name));
    };
    const Arguments args{
        call, graph, trace_, settings_, ++sites_, read_here, std::bind_front(&Tracer::write, this, std::cref(names))};
    require(args.result().problem.empty(), args.result().problem.c_str());
    const std::vector<std::string> read_names = tensors_read_by(call);
    const auto first = [&]() -> const Alias& {
      require(!read_names.empty() && names.contains(read_names[0]));
      return names.at(read_names[0]);
    };
    const Argument::Name* out = args.has("out") ? args.find("out")->as<Argument::Name>() : nullptr;
    const auto keep = [&](const Tensors& results) {
      for (size_t index = 0; index < call.results.size(); ++index) {
        if (index >= results.size()) {
          names[call.results[index]] = fresh(failed(call, args.result(index), {}, "redco has only its first result"));
        } else if (index == 0 && out != nullptr && names.contains(out->text)) {
          names[call.results[0]] = Alias(names.at(out->text));
          write(names, out->text, conformed(results[0], args.result()));
        } else if (index == 0 && !pure.empty()) {
          names[call.results[0]] = first();
          write(names, read_names[0], conformed(results[0], args.result()));
        } else {
          names[call.results[index]] = fresh(conformed(results[index], args.result(index)));
        }
      }
      // These give their very operand, or one that shares its storage.
      const bool converts = (call.op == "to" || call.op == "type_as") && args.info("self").type == args.result().type &&
                            !args.flag("copy");
      if (!call.results.empty() && (converts || call.op == "detach")) {
        Alias& alias = names[call.results[0]] = Alias(first());
        if (!converts || !has_gradients_) alias.view.push_back({Detached{}});
      }
    };
    const auto keep_views = [&](const Views& views) {
      const bool may_copy =
          call.op == "contiguous" || call.op == "flatten" || call.op == "ravel" || call.op.starts_with("reshape");
      for (size_t index = 0; index < views.size() && index < call.results.size(); ++index) {
        Alias& alias = names[call.results[index]] = Alias(first());
        alias.view.insert(alias.view.end(), views[index].begin(), views[index].end());
        if (!has_gradients_) alias.view.push_back({Detached{}});
        const Tensor shown = conformed(read(names, call.results[index]), args.result(index));
        const bool copies = may_copy && !args.info("self").is_contiguous && args.result().is_contiguous;
        if (copies || alias.view.size() > kLongestView) alias = fresh(shown);
      }
    };
    std::visit(Overloaded{[&](Tensor (*one)(Args)) { keep({in_trace(trace_, one(args))}); },
                          [&](Tensors (*many)(Args)) { keep(many(args)); },
                          [&](Views (*views)(Args)) { keep_views(views(args)); }},
               op->make);
  }

  Tensor failed(const Call& call, const TensorInfo& info, std::vector<int> inputs, std::string_view reason) const {
    const std::string text = fmt::format("{}{}{}: {}", call.place, call.place.empty() ? "" : ": ", call.op, reason);
    try {
      return {trace_, trace_.add({Failed{text}, info.sizes, inputs, info.is_integer()})};
    } catch (const Unsupported&) {
      return {trace_, trace_.add({Failed{text}, {}, std::move(inputs)})};
    }
  }

  // Later calls go on with placeholders of the right sizes.
  void fail(const Call& call, const CallList& graph, Names& names, std::string_view reason) {
    std::vector<int> inputs;
    for (const std::string& name : tensors_read_by(call)) {
      const auto found = names.find(name);
      const std::optional<Tensor> value = found == names.end() ? std::nullopt : found->second.storage->value;
      if (value) inputs.push_back(value->id);
    }
    for (const std::string& name : call.results) {
      const auto info = graph.tensors.find(name);
      if (!name.empty())
        names[name] = fresh(failed(call, info == graph.tensors.end() ? TensorInfo{} : info->second, inputs, reason));
    }
    if (std::ranges::all_of(call.results, &std::string::empty) || !pure_form_of(call.op).empty())
      failed_effects_.push_back(failed(call, {}, inputs, reason).id);
  }

  static constexpr size_t kLongestView = 256;

  const TraceSettings& settings_;
  const InputSource& source_;
  Trace& trace_;
  bool has_gradients_ = true;
  uint64_t sites_ = 0;
  std::vector<int> failed_effects_;  // of calls that change a tensor in place, and so are needed whatever reads them
};

void refuse_failed_steps(const Trace& trace, const std::vector<int>& roots) {
  constexpr size_t kMostShown = 40;
  const std::vector<bool> is_needed = find_needed(trace, roots);
  std::vector<bool> is_unsized(trace.steps.size());  // what follows from such a size has the same cause
  std::vector<std::string> reasons;
  for (size_t id = 0; id < trace.steps.size(); ++id) {
    const auto* failure = trace.steps[id].as<Failed>();
    const bool follows = std::ranges::any_of(trace.steps[id].inputs, [&](int input) { return is_unsized[input]; });
    is_unsized[id] = failure != nullptr && failure->reason.find("depends on the data") != std::string::npos;
    if (failure == nullptr || !is_needed[id] || (follows && is_unsized[id]) || reasons.size() == kMostShown) continue;
    if (std::ranges::count(reasons, failure->reason) == 0) reasons.push_back(failure->reason);
  }
  if (!reasons.empty()) throw Unsupported(fmt::format("{}", fmt::join(reasons, "\n       ")));
}

}  // namespace

std::map<std::string, Tensor> trace_program(const ExportedProgram& program, const TraceSettings& settings,
                                            const InputSource& source, std::span<const int> blocks, Trace& trace) {
  Tracer::Names names;
  std::map<int, std::shared_ptr<Storage>> tied;
  for (const GraphInput& input : program.inputs) {
    auto storage = std::make_shared<Storage>(Storage{.input = &input});
    names[input.tensor] = {storage};
    if (input.kind == GraphInput::Kind::constant) continue;
    try {
      names[input.tensor] = {tied.try_emplace(storage->value.emplace(source(input)).id, storage).first->second};
    } catch (const Unsupported&) {
      continue;  // a call that reads it will say so, with its place
    }
  }
  const Tracer::Names inputs = names;
  Tracer tracer(settings, source, trace);
  tracer.run(program.body, names, blocks);

  std::map<std::string, Tensor> changed;
  for (const auto& [tensor, alias] : inputs) {
    const GraphInput& input = *alias.storage->input;
    if (alias.storage->writes > 0 && input.kind != GraphInput::Kind::column)
      changed.emplace(input.name, tracer.read(inputs, tensor));
  }
  for (const auto& [name, tensor] : program.mutations) changed.insert_or_assign(name, tracer.read(names, tensor));
  for (const auto& [name, tensor] : program.outputs) trace.outputs.emplace_back(name, tracer.read(names, tensor).id);
  std::stable_partition(trace.outputs.begin(), trace.outputs.end(),
                        [](const auto& output) { return output.first == "loss"; });

  std::vector<int> roots = tracer.failed_effects();
  for (const auto& [name, id] : trace.outputs) roots.push_back(id);
  for (const auto& [name, value] : changed) roots.push_back(value.id);
  refuse_failed_steps(trace, roots);
  return changed;
}

}  // namespace redco::pt2
