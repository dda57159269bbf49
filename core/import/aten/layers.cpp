// ATen's ops for linear layers, norms, dropout and recurrent layers.
#include <algorithm>
#include <cfloat>
#include <utility>

#include "core/import/aten.h"

namespace redco::pt2 {
namespace {

Tensor with_bias(Args args, Tensor y) { return args.has("bias") ? y + args.tensor("bias") : y; }

Tensor normalized_layer(Args args, bool centered, double usual_epsilon) {
  const Tensor x = to_real(args.self());
  const int axes = static_cast<int>(args.integers("normalized_shape").size());
  Tensors operands{join_axes(x, x.rank() - axes, axes)};
  const Sizes features{operands[0].size(-1)};
  require(features[0] > 1, "redco does not have it for a single feature");
  if (args.has("weight") || args.has("bias"))
    operands.push_back(args.has("weight") ? reshape(args.tensor("weight"), features)
                                          : filled(args.trace, features, 1, /*is_integer=*/false));
  if (args.has("bias")) operands.push_back(reshape(args.tensor("bias"), features));
  for (Tensor& operand : operands) operand = to_real(operand);
  return add_step(Norm{centered, static_cast<float>(args.real("eps", usual_epsilon))}, operands[0].sizes(), operands);
}

Tensor for_channels(Args args, const char* name, Tensor fallback) {
  return args.has(name) ? along(args.tensor(name), 1, args.self().rank()) : fallback;
}

struct Moments {
  Tensor mean, variance;
};

Moments moments_along(Tensor x, const Axes& axes) {
  const Tensor centre = mean(x, axes);
  return {centre, mean((x - centre) * (x - centre), axes)};
}

Tensor standardized(Args args, Tensor x, const Moments& moments) {
  return (x - moments.mean) * (1 / sqrt(moments.variance + args.real("eps", 1e-5)));
}

Tensor with_channel_weights(Args args, Tensor y) {
  return y * for_channels(args, "weight", 1) + for_channels(args, "bias", 0);
}

// The running statistics follow the result, with two that only PyTorch's backward pass reads between.
Tensors normalized_channels(Args args, bool spans_rows) {
  const Tensor x = args.self();
  const bool is_tracked = args.has("running_mean");
  const bool measures =
      args.flag(spans_rows ? "training" : "use_input_stats") && (args.settings.is_training || !is_tracked);
  Axes axes = all_axes(x, 2);
  if (spans_rows) axes.insert(axes.begin(), 0);
  Moments running{for_channels(args, "running_mean", 0), for_channels(args, "running_var", 1)};
  const Moments own = measures ? moments_along(x, axes) : running;
  const Tensor y = with_channel_weights(args, standardized(args, x, own));
  if (!is_tracked) return {y};
  if (measures) {
    const Tensor count = count_along(x, axes);
    const auto advanced = [&](Tensor old, Tensor next) {
      return old + args.real("momentum") * (mean(detach(next), {0}) - old);
    };
    running = {advanced(running.mean, own.mean),
               advanced(running.variance, own.variance * count / maximum(count - 1, 1))};
  }
  if (args.call.op.ends_with("_functional")) return {y, running.mean, running.variance, running.mean, running.variance};
  if (measures) {
    args.update("running_mean", along(running.mean, 0, 1));
    args.update("running_var", along(running.variance, 0, 1));
  }
  return {y};
}

Tensor normalized_groups(Args args) {
  const int64_t groups = std::max<int64_t>(args.integer("num_groups", args.integer("group")), 1);
  const Tensor grouped = split_axis(args.self(), 1, {groups, args.self().size(1) / groups});
  return with_channel_weights(
      args, join_axes(standardized(args, grouped, moments_along(grouped, all_axes(grouped, 2))), 1, 2));
}

Tensor normalized_weight(Args args) {
  const Tensor direction = args.tensor("v");
  Axes axes = all_axes(direction);
  if (args.integer("dim") != -1) std::erase(axes, direction.axis(args.integer("dim")));
  return direction * (args.tensor("g") / vector_norm(direction, 2, axes));
}

Tensor dropped_channels(Args args) {
  const Tensor x = args.self();
  Sizes sizes(x.rank(), 1);
  std::copy_n(x.sizes().begin(), std::min(x.rank(), 2), sizes.begin());
  return x * with_dropout(args, filled(args.trace, sizes, 1, /*is_integer=*/false),
                          args.flag("train") ? args.real("p") : 0);
}

// The next state, from what the input and the last output give. An LSTM's is its output and its cell.
Tensors next_state(std::string_view op, Tensor from_input, Tensor from_output, const Tensors& state) {
  const int64_t width = state.back().size(-1);
  const auto gate = [&](Tensor all, int index) { return slice(all, -1, index * width, width); };
  const auto squashed = [](Tensor x) { return map(Code::tanh, {x}); };
  if (op.starts_with("gru")) {
    const auto both = [&](int index) { return sigmoid(gate(from_input, index) + gate(from_output, index)); };
    const Tensor candidate = squashed(gate(from_input, 2) + both(0) * gate(from_output, 2));
    return {candidate + both(1) * (state[0] - candidate)};
  }
  const Tensor all = from_input + from_output;
  if (!op.starts_with("lstm"))
    return {activated(op.starts_with("rnn_relu") ? Nonlinearity::relu : Nonlinearity::tanh, all)};
  const Tensor cell = sigmoid(gate(all, 1)) * state.back() + sigmoid(gate(all, 0)) * squashed(gate(all, 2));
  return {sigmoid(gate(all, 3)) * squashed(cell), cell};
}

Tensors one_cell(Args args) {
  const Tensors state = args.tensors("hx");
  return next_state(args.call.op, linear(args.self(), args.tensor("w_ih")) + args.tensor("b_ih", 0),
                    linear(state[0], args.tensor("w_hh")) + args.tensor("b_hh", 0), state);
}

// It is unrolled over time. Returns the outputs, and then the last states.
Tensors recurrent_layers(Args args) {
  const int time = args.flag("batch_first") ? 1 : 0;
  const int directions = args.flag("bidirectional") ? 2 : 1;
  const Tensors starts = args.tensors("hx");
  const Tensors weights = args.tensors("params");
  const int each = args.flag("has_biases") ? 4 : 2;
  Tensor x = args.self();
  const int64_t length = x.size(time);
  require(!args.has("batch_sizes") && std::ssize(weights) == each * starts[0].size(0) && length <= kMostCalls / 64,
          "redco does not have it for packed or very long sequences, or with proj_size");
  std::vector<Tensors> ends(starts.size());
  Tensors outputs;
  for (int run = 0; run < starts[0].size(0); ++run) {
    const auto weight = [&](int index) { return index < each ? weights[run * each + index] : Tensor(0); };
    const Tensor from_input = linear(x, weight(0)) + weight(2);
    Tensors state;
    for (const Tensor start : starts) state.push_back(move_axis(slice(start, 0, run, 1), 0, time));
    Tensors steps(length, 0);
    for (int64_t done = 0; done < length; ++done) {
      const int64_t at = run % directions == 0 ? done : length - 1 - done;
      state = next_state(args.call.op, slice(from_input, time, at, 1), linear(state[0], weight(1)) + weight(3), state);
      steps[at] = state[0];
    }
    for (size_t index = 0; index < state.size() && index < ends.size(); ++index)
      ends[index].push_back(move_axis(state[index], time, 0));
    outputs.push_back(concatenate(steps, time));
    if (std::ssize(outputs) < directions) continue;
    x = concatenate(std::exchange(outputs, {}), -1);
    if (run + 1 < starts[0].size(0) && args.flag("train")) x = with_dropout(args, x, args.real("dropout"), run);
  }
  Tensors results{x};
  for (const Tensors& parts : ends) results.push_back(concatenate(parts, 0));
  return results;
}

Tensor bilinear(Args args) {
  const auto rows_of = [&](const char* name) { return join_axes(args.tensor(name), 0, args.tensor(name).rank() - 1); };
  return with_bias(args, product(product(rows_of("input1"), args.tensor("weight"), {"ra", "oab", "rob"}),
                                 rows_of("input2"), {"rob", "rb", "ro"}));
}

}  // namespace

AtenOps layer_ops() {
  return {

      {"linear", [](Args a) { return with_bias(a, linear(a.self(), a.tensor("weight"))); }},
      {"bilinear", bilinear},
      {"layer_norm native_layer_norm", [](Args a) { return normalized_layer(a, /*centered=*/true, 1e-5); }},
      {"rms_norm", [](Args a) { return normalized_layer(a, /*centered=*/false, FLT_EPSILON); }},
      {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional "
       "_native_batch_norm_legit_no_training",
       [](Args a) { return normalized_channels(a, /*spans_rows=*/true); }},
      {"instance_norm", [](Args a) { return normalized_channels(a, /*spans_rows=*/false); }},
      {"group_norm native_group_norm", normalized_groups},
      {"_weight_norm", normalized_weight},
      {"dropout native_dropout",
       [](Args a) { return with_dropout(a, a.self(), a.flag("train", true) ? a.real("p") : 0); }},
      {"feature_dropout", dropped_channels},
      {"lstm gru rnn_tanh rnn_relu", recurrent_layers},
      {"lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", one_cell},
  };
}

}  // namespace redco::pt2
