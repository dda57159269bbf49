// The reference experts, one choice of one token at a time.
#include <algorithm>
#include <cmath>

#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/reference/numbers.h"

namespace redco::reference {
namespace {

// One input that has a matrix for each expert, and its gradient.
struct ExpertMatrices {
  Numbers values, gradient;
  int64_t size;  // of one
  bool inputs_first;

  int64_t index(int64_t expert, int64_t out, int64_t in, int64_t ins) const {
    return expert * size + (inputs_first ? in * (size / ins) + out : out * ins + in);
  }

  Numbers times(int64_t expert, const Numbers& x) const {
    const int64_t ins = std::ssize(x);
    Numbers y(size / ins);
    for (int64_t at = 0; at < size; ++at) y[at / ins] += values[index(expert, at / ins, at % ins, ins)] * x[at % ins];
    return y;
  }

  // Returns the gradient of x.
  Numbers pull_back(int64_t expert, const Numbers& x, const Numbers& dy) {
    const int64_t ins = std::ssize(x);
    Numbers dx(ins);
    for (int64_t at = 0; at < size; ++at) {
      const int64_t place = index(expert, at / ins, at % ins, ins);
      dx[at % ins] += values[place] * dy[at / ins];
      gradient[place] += dy[at / ins] * x[at % ins];
    }
    return dx;
  }
};

void add_to(Numbers& sum, const Numbers& terms, int64_t first = 0) {
  for (size_t at = 0; at < terms.size(); ++at) sum[first + at] += terms[at];
}

struct GatedValue {
  double value, gate_slope, up_slope;
};

GatedValue gated_value(const Experts& op, double gate, double up) {
  if (op.limit == 0) {
    const Point point = evaluate(op.function, gate);
    return {point.value * up, point.slope * up, point.value};
  }
  const Point point = evaluate(Nonlinearity::silu, op.alpha * std::min<double>(gate, op.limit));
  const double factor = std::clamp<double>(up, -op.limit, op.limit) + 1;
  return {point.value / op.alpha * factor, gate <= op.limit ? point.slope * factor : 0,
          std::abs(up) <= op.limit ? point.value / op.alpha : 0};
}

// Both passes. The forward one has no dy.
class ExpertLayer {
 public:
  ExpertLayer(const Experts& op, const KernelCall& call, const Numbers& dy) : op_(op) {
    const Extent& shard = call.inputs[Experts::kInPosition].extents[0];
    for (int position = 0; position < op.input_count(); ++position) {
      const Numbers values = read(call.inputs[position]);
      inputs.push_back({values, Numbers(values.size()), std::ssize(values) / shard.size,
                        op.inputs_first && position <= Experts::kOutPosition});
    }
    y.resize(inputs[0].values.size());
    const int64_t hidden = call.inputs[0].extents.back().size;
    for (int64_t choice = 0; choice < std::ssize(inputs[1].values); ++choice) {
      const int64_t expert = static_cast<int64_t>(inputs[1].values[choice]) - shard.origin;
      const int64_t first = choice / call.inputs[1].extents.back().size * hidden;
      const auto row_of = [&](const Numbers& all) {
        return Numbers(all.begin() + first, all.begin() + first + hidden);
      };
      if (expert >= 0 && expert < shard.size)
        add_choice(choice, expert, first, row_of(inputs[0].values), dy.empty() ? Numbers() : row_of(dy));
    }
  }

  std::vector<ExpertMatrices> inputs;
  Numbers y;

 private:
  void add_choice(int64_t choice, int64_t expert, int64_t first, const Numbers& x, const Numbers& dy) {
    const int a_in = op_.adapts_in ? op_.a_in_position() : 0;
    const int a_out = op_.adapts_out ? op_.a_out_position() : 0;
    Numbers wide = apply(Experts::kInPosition, a_in, expert, x);
    if (op_.biased) add_to(wide, inputs[Experts::kBiasPosition].times(expert, {1}));
    const int64_t ffn = std::ssize(wide) / 2;
    const auto place = [&](int half, int64_t at) { return op_.inputs_first ? 2 * at + half : half * ffn + at; };
    const auto gated = [&](int64_t at) { return gated_value(op_, wide[place(0, at)], wide[place(1, at)]); };
    const double weight = inputs[2].values[choice];
    Numbers narrow(ffn);
    for (int64_t at = 0; at < ffn; ++at) narrow[at] = weight * gated(at).value;
    if (dy.empty()) return add_to(y, apply(Experts::kOutPosition, a_out, expert, narrow), first);

    const Numbers dnarrow = pull_back(Experts::kOutPosition, a_out, expert, narrow, dy);
    Numbers dwide(wide.size());
    for (int64_t at = 0; at < ffn; ++at) {
      inputs[2].gradient[choice] += dnarrow[at] * gated(at).value;
      dwide[place(0, at)] = dnarrow[at] * weight * gated(at).gate_slope;
      dwide[place(1, at)] = dnarrow[at] * weight * gated(at).up_slope;
    }
    if (op_.biased) inputs[Experts::kBiasPosition].pull_back(expert, {1}, dwide);
    add_to(inputs[0].gradient, pull_back(Experts::kInPosition, a_in, expert, x, dwide), first);
  }

  // In these two, `a` is 0 for a matrix with no adapter.
  Numbers apply(int weight, int a, int64_t expert, const Numbers& x) const {
    Numbers result = inputs[weight].times(expert, x);
    if (a > 0) add_to(result, inputs[a + 1].times(expert, inputs[a].times(expert, x)));
    return result;
  }

  Numbers pull_back(int weight, int a, int64_t expert, const Numbers& x, const Numbers& dy) {
    Numbers dx = inputs[weight].pull_back(expert, x, dy);
    if (a > 0)
      add_to(dx, inputs[a].pull_back(expert, x, inputs[a + 1].pull_back(expert, inputs[a].times(expert, x), dy)));
    return dx;
  }

  const Experts& op_;
};

}  // namespace

void run(const Experts& op, const KernelCall& call) { write(call.outputs[0], ExpertLayer(op, call, {}).y); }

void run(const ExpertsGrad& op, const KernelCall& call) {
  const ExpertLayer layer(op.experts, call, read(call.inputs.back()));
  size_t output = 0;
  for (int position = 0; position < op.experts.input_count(); ++position) {
    if (position == 0 || position == 2 || op.wanted.has(position))
      write(call.outputs[output++], layer.inputs[position].gradient);
  }
}

}  // namespace redco::reference
