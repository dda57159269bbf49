// The reference delta rule, which keeps every state, and the short convolution that goes before it.
#include <cmath>

#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/reference/numbers.h"
#include "core/device/geometry.h"

namespace redco::reference {
namespace {

class DeltaHeads {
 public:
  explicit DeltaHeads(const KernelCall& call)
      : length_(call.inputs[0].extents[1].size),
        group_(call.inputs[0].extents[3].size),
        heads_(call.inputs[0].extents[2].size * group_),
        rows_(call.inputs[0].extents[4].size),
        columns_(call.inputs[1].extents[3].size) {
    for (const TensorView& view : call.inputs) gradients.emplace_back(inputs_.emplace_back(read(view)).size());
    output.resize(inputs_[0].size());
    for (int64_t line = 0; line < call.inputs[0].extents[0].size * heads_ * rows_; ++line) {
      const std::vector<Numbers> states = run_forward(line);
      last_states.insert(last_states.end(), states.back().begin(), states.back().end());
      if (call.op.is<DeltaRuleGrad>()) run_backward(line, states);
    }
  }

  Numbers output, last_states;
  std::vector<Numbers> gradients;

 private:
  // Where one token of one row of a state has its operands.
  struct Token {
    int64_t gate, value, key;
  };

  Token token_of(int64_t line, int64_t step) const {
    const int64_t head = line / rows_;
    const int64_t gate = (head / heads_ * length_ + step) * heads_ + head % heads_;
    return {gate, gate * rows_ + line % rows_, gate / group_ * columns_};
  }

  double dot(const Numbers& state, const Numbers& all, int64_t first) const {
    double sum = 0;
    for (int64_t at = 0; at < columns_; ++at) sum += state[at] * all[first + at];
    return sum;
  }

  // The row before each token, and after the last.
  std::vector<Numbers> run_forward(int64_t line) {
    std::vector<Numbers> states(1, Numbers(columns_));
    for (int64_t step = 0; step < length_; ++step) {
      const auto [gate, value, key] = token_of(line, step);
      Numbers state = states.back();
      for (double& each : state) each *= std::exp(inputs_[3][gate]);
      const double error = inputs_[0][value] - dot(state, inputs_[2], key);
      for (int64_t at = 0; at < columns_; ++at) state[at] += inputs_[4][gate] * error * inputs_[2][key + at];
      output[value] = dot(state, inputs_[1], key);
      states.push_back(state);
    }
    return states;
  }

  void run_backward(int64_t line, const std::vector<Numbers>& states) {
    Numbers dstate(columns_);
    for (int64_t step = length_ - 1; step >= 0; --step) {
      const auto [gate, value, key] = token_of(line, step);
      const double decay = std::exp(inputs_[3][gate]);
      const double beta = inputs_[4][gate];
      const double error = inputs_[0][value] - decay * dot(states[step], inputs_[2], key);
      for (int64_t at = 0; at < columns_; ++at) {
        dstate[at] += inputs_[5][value] * inputs_[1][key + at];
        gradients[1][key + at] += inputs_[5][value] * states[step + 1][at];
      }
      const double dupdate = dot(dstate, inputs_[2], key);
      gradients[0][value] = beta * dupdate;
      gradients[4][gate] += error * dupdate;
      for (int64_t at = 0; at < columns_; ++at) {
        gradients[2][key + at] += beta * (error * dstate[at] - dupdate * decay * states[step][at]);
        dstate[at] = decay * (dstate[at] - beta * dupdate * inputs_[2][key + at]);
        gradients[3][gate] += dstate[at] * states[step][at];
      }
    }
  }

  int64_t length_, group_, heads_, rows_, columns_;
  std::vector<Numbers> inputs_;
};

// Calls visit(element of a token, element of the token that a tap joins with it, element of the taps).
template <typename Visit>
void for_each_tap(const KernelCall& call, Visit visit) {
  const ConvolutionGeometry g = convolution_geometry(call);
  const int64_t width = g.x.columns;
  for (int64_t at = 0; at < g.x.rows * width; ++at) {
    for (int64_t tap = 0; tap < g.taps; ++tap) {
      if (const int64_t other = tapped_token(g, at / width, tap); other >= 0)
        visit(at, other * width + at % width, tap * width + at % width);
    }
  }
}

}  // namespace

void run(const DeltaRule& /*op*/, const KernelCall& call) {
  const DeltaHeads heads(call);
  write(call.outputs[0], heads.output);
  if (call.outputs.size() == 2) write(call.outputs[1], heads.last_states);
}

void run(const DeltaRuleGrad& /*op*/, const KernelCall& call) {
  const DeltaHeads heads(call);
  for (size_t output = 0; output < call.outputs.size(); ++output) write(call.outputs[output], heads.gradients[output]);
}

void run(const ShortConvolution& /*op*/, const KernelCall& call) {
  const Numbers x = read(call.inputs[0]);
  const Numbers taps = read(call.inputs[1]);
  Numbers y(x.size());
  for_each_tap(call, [&](int64_t own, int64_t other, int64_t tap) { y[own] += x[other] * taps[tap]; });
  write(call.outputs[0], y);
}

void run(const ShortConvolutionGrad& /*op*/, const KernelCall& call) {
  const Numbers x = read(call.inputs[0]);
  const Numbers dy = read(call.inputs[1]);
  Numbers dtaps(call.outputs[0].element_count());
  for_each_tap(call, [&](int64_t own, int64_t other, int64_t tap) { dtaps[tap] += x[other] * dy[own]; });
  write(call.outputs[0], dtaps);
}

}  // namespace redco::reference
