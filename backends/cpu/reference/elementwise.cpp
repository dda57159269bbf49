// The reference kernels that sum nothing.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/reference/numbers.h"
#include "core/base/error.h"
#include "core/device/geometry.h"

namespace redco::reference {
Point evaluate(Nonlinearity function, double x) {
  using std::numbers::pi;
  switch (function) {
    case Nonlinearity::gelu: {
      const double below = std::erfc(-x / std::sqrt(2.0)) / 2;
      return {x * below, below + x * std::exp(-x * x / 2) / std::sqrt(2 * pi)};
    }
    case Nonlinearity::gelu_tanh: {
      const double t = std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x));
      return {x * (1 + t) / 2, (1 + t) / 2 + x * (1 - t * t) / 2 * std::sqrt(2 / pi) * (1 + 3 * 0.044715 * x * x)};
    }
    case Nonlinearity::silu: {
      const double sigmoid = 1 / (1 + std::exp(-x));
      return {x * sigmoid, sigmoid + x * sigmoid * (1 - sigmoid)};
    }
    case Nonlinearity::relu: return {std::max(x, 0.0), x > 0 ? 1.0 : 0.0};
    case Nonlinearity::tanh: return {std::tanh(x), 1 - std::tanh(x) * std::tanh(x)};
  }
  fail_internal("an unknown nonlinearity");
}

void run(const Fill& op, const KernelCall& call) {
  write(call.outputs[0], Numbers(call.outputs[0].element_count(), op.value));
}

void run(const Copy& /*op*/, const KernelCall& call) {
  write(call.outputs[0], read(call.inputs[0], call.outputs[0].shape()));
}

void run(const Add& /*op*/, const KernelCall& call) {
  Numbers a = read(call.inputs[0]);
  const Numbers b = read(call.inputs[1]);
  for (size_t i = 0; i < a.size(); ++i) a[i] += b[i % b.size()];
  write(call.outputs[0], a);
}

void run(const Random& op, const KernelCall& call) {
  const TensorView& y = call.outputs[0];
  const Extent& columns = y.extents.back();
  const RowKeys keys = row_keys(y, call.inputs[0], op.site);
  Numbers draws;
  for (int64_t i = 0; i < y.element_count(); ++i) {
    draws.push_back(random_bits(row_key(keys, i / columns.size), columns.origin + i % columns.size) - 0x1p31);
  }
  write(y, draws);
}

void run(const Activation& op, const KernelCall& call) {
  Numbers x = read(call.inputs[0]);
  const Numbers factor = read_or(call, 1, x.size(), 1);
  for (size_t i = 0; i < x.size(); ++i) x[i] = evaluate(op.function, x[i]).value * factor[i];
  write(call.outputs[0], x);
}

void run(const ActivationGrad& op, const KernelCall& call) {
  const Numbers dy = read(call.inputs[0]);
  const Numbers x = read(call.inputs[1]);
  const Numbers factor = read_or(call, 2, x.size(), 1);
  Numbers dx(x.size());
  Numbers dfactor(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    const Point point = evaluate(op.function, x[i]);
    dx[i] = dy[i] * factor[i] * point.slope;
    dfactor[i] = dy[i] * point.value;
  }
  write(call.outputs[0], dx);
  if (call.outputs.size() == 2) write(call.outputs[1], dfactor);
}

void run(const Dropout& op, const KernelCall& call) {
  Numbers x = read(call.inputs[0]);
  const Extent& columns = call.inputs[0].extents.back();
  const Numbers residual = read_or(call, 2, x.size(), 0);
  const RowKeys keys = row_keys(call.inputs[0], call.inputs[1], op.site);
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const uint32_t bits = random_bits(row_key(keys, i / columns.size), columns.origin + i % columns.size);
    x[i] = residual[i] + (bits >= drop_threshold(op.probability) ? x[i] / (1.0 - op.probability) : 0);
  }
  write(call.outputs[0], x);
}

void run(const Rotary& op, const KernelCall& call) {
  Numbers x = read(call.inputs[0]);
  const Numbers positions = read(call.inputs[1]);
  const Numbers table = read(call.inputs[2]);
  const int64_t head_dim = call.inputs[0].extents.back().size;
  const int64_t pairs = call.inputs[2].extents.back().size;
  const int64_t token_size = std::ssize(x) / std::ssize(positions);
  for (int64_t head = 0; head < std::ssize(x); head += head_dim) {
    const double* angles = &table.at(static_cast<int64_t>(positions[head / token_size]) * 2 * pairs);
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const double cos = angles[pair];
      const double sin = op.inverse ? -angles[pairs + pair] : angles[pairs + pair];
      double& a = x[head + (op.interleaved ? 2 * pair : pair)];
      double& b = x[head + (op.interleaved ? 2 * pair + 1 : pair + pairs)];
      std::tie(a, b) = std::pair(a * cos - b * sin, b * cos + a * sin);
    }
  }
  write(call.outputs[0], x);
}

void run(const Gather& /*op*/, const KernelCall& call) {
  const GatherGeometry g = gather_geometry(call.inputs[0], call.inputs[1], call.outputs[0]);
  const Numbers table = read(call.inputs[0]);
  Numbers y(call.outputs[0].element_count());
  for (int64_t token = 0; token < g.tables * g.tokens_per_table; ++token) {
    const int64_t row = gathered_row(g, token);
    if (row >= 0) std::copy_n(&table[row * g.width], g.width, &y[token * g.width]);
  }
  write(call.outputs[0], y);
}

void run(const CacheWrite& /*op*/, const KernelCall& call) {
  TensorView written = call.outputs[0];
  Extent& slots = written.extents[1];
  const auto first_slot = static_cast<int64_t>(read(call.inputs[2])[0]);
  const int64_t tokens = call.inputs[1].extents[1].size;
  ensure(first_slot >= 0 && first_slot + tokens <= slots.size, "{} tokens from slot {} of {}", tokens, first_slot,
         slots.size);
  written.data += first_slot * slots.stride * element_bytes(written.dtype);
  slots.size = tokens;
  write(written, read(call.inputs[1]));
}

void run(const Update& op, const KernelCall& call) {
  const double rate = read(call.inputs[0])[0];
  const double step = read(call.inputs[1])[0];
  const double factor = read(call.inputs[2])[0];
  if (std::isnan(factor)) return;
  const double first_correction = 1 - std::pow(op.beta1, step);
  const double second_correction = 1 - std::pow(op.beta2, step);
  for (size_t at = Update::kScalarCount; at < call.inputs.size(); at += op.inputs_per_tensor()) {
    const Numbers gradient = read(call.inputs[at]);
    Numbers parameter = read(call.inputs[at + 1]);
    Numbers direction(gradient.size());
    for (size_t i = 0; i < gradient.size(); ++i) direction[i] = gradient[i] * factor;
    if (op.rule == Update::Rule::adamw) {
      Numbers first = read(call.inputs[at + 2]);
      Numbers second = read(call.inputs[at + 3]);
      for (size_t i = 0; i < gradient.size(); ++i) {
        first[i] = op.beta1 * first[i] + (1 - op.beta1) * direction[i];
        second[i] = op.beta2 * second[i] + (1 - op.beta2) * direction[i] * direction[i];
        direction[i] = first[i] / first_correction / (std::sqrt(second[i] / second_correction) + op.epsilon);
      }
      write(call.inputs[at + 2], first);
      write(call.inputs[at + 3], second);
    }
    for (size_t i = 0; i < gradient.size(); ++i) parameter[i] -= rate * (direction[i] + op.weight_decay * parameter[i]);
    write(call.inputs[at + 1], parameter);
  }
}

}  // namespace redco::reference
