// The steps of Experts and ExpertsGrad.
#include <cstring>

#include "core/device/expert_steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/experts.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/blocks.h"
#include "backends/cpu/kernels/nonlinearity.h"

HWY_BEFORE_NAMESPACE();
namespace redco::cpu::HWY_NAMESPACE {
namespace {

struct Gated {
  Vector value, gate_slope, up_slope;
};

HWY_INLINE Gated gated(const Experts& op, Vector gate, Vector up) {
  using enum Nonlinearity;
  if (op.limit > 0) {
    const Vector limit = splat(op.limit);
    const Point point = evaluate<silu>(splat(op.alpha) * IfThenElse(gate > limit, limit, gate));
    const Vector value = point.value * splat(1 / op.alpha);
    const Vector factor = IfThenElse(Abs(up) > limit, CopySign(limit, up), up) + splat(1);
    return {value * factor, IfThenZeroElse(gate > limit, point.slope * factor), IfThenZeroElse(Abs(up) > limit, value)};
  }
  const Point point = op.function == silu        ? evaluate<silu>(gate)
                      : op.function == gelu_tanh ? evaluate<gelu_tanh>(gate)
                      : op.function == gelu      ? evaluate<gelu>(gate)
                      : op.function == relu      ? evaluate<relu>(gate)
                                                 : evaluate<tanh>(gate);
  return {point.value * up, point.slope * up, point.value};
}

// A row's gates and ups, which lie one after the other or in pairs.
struct Halves {
  Elements row;
  int64_t size;
  bool is_paired;

  HWY_INLINE Vector read(int half, Lanes at) const {
    if (!is_paired) return load(row + half * size, at);
    float part[kLanes] = {};
    for (int64_t i = 0; i < at.count; ++i) part[i] = get(row + 2 * (at.first + i) + half);
    return hn::LoadU(kFloats, part);
  }

  HWY_INLINE void write(Vector gate, Vector up, Lanes at) const {
    if (!is_paired) {
      store(gate, row, at);
      return store(up, row + size, at);
    }
    float pairs[2 * kLanes];
    StoreInterleaved2(gate, up, kFloats, pairs);
    copy(elements(pairs), row + 2 * at.first, {0, 2 * at.count});
  }
};

void gate_row(const Gating& g, int64_t row) {
  const int64_t size = g.narrow.columns;
  const int32_t choice = g.routes.choice_of[row];
  const Halves wide{row_of(g.wide, row), size, g.op.inputs_first};
  const Elements biases{const_cast<std::byte*>(g.bias), g.wide.dtype};
  const Halves bias{g.op.biased ? biases + 2 * size * expert_of_row(g.routes, row) : Elements{}, size,
                    g.op.inputs_first};
  const Elements narrow = row_of(g.narrow, row);
  const Vector weight = splat(g.routes.weights[choice]);
  Vector dweight = zeros();
  for_vectors(size, [&](Lanes at) REDCO_INLINED {
    const auto half = [&](int which) REDCO_INLINED {
      return bias.row ? wide.read(which, at) + bias.read(which, at) : wide.read(which, at);
    };
    const Gated point = gated(g.op, half(0), half(1));
    if (!g.backward) return store(weight * point.value, narrow, at);
    const Vector gradient = load(narrow, at);
    dweight = MulAdd(gradient, point.value, dweight);
    wide.write(weight * gradient * point.gate_slope, weight * gradient * point.up_slope, at);
  });
  if (g.backward) g.routes.dweights[choice] = lane_sum(dweight);
}

void collect_token(const Routes& routes, const Matrix& rows, const Matrix& tokens, int64_t token) {
  const std::span own(routes.row_of + token * routes.k, routes.k);
  for_vectors(tokens.columns, [&](Lanes at) REDCO_INLINED {
    Vector sum = zeros();
    for (const int32_t row : own) sum += row >= 0 ? load(row_of(rows, row), at) : zeros();
    store(sum, row_of(tokens, token), at);
  });
}

int64_t row_count(const Routes& routes) { return routes.offsets[routes.experts]; }

class Kernels final : public ExpertKernels {
 public:
  Kernels(std::byte* scratch, int threads) : scratch_(scratch), threads_(threads) {}

  void run_items(const SortWork& work) override { run_work(work, threads_); }
  void run_items(const ExpertBiasWork& work) override { run_work(work, threads_); }

  void spread(const Routes& routes, const Matrix& tokens, const Matrix& rows) override {
    for_rows(routes, rows.columns, [&](int64_t row) {
      std::memcpy(row_of(rows, row).data, row_of(tokens, routes.choice_of[row] / routes.k).data,
                  rows.columns * element_bytes(rows.dtype));
    });
  }

  void collect(const Routes& routes, const Matrix& rows, const Matrix& tokens) override {
    parallel_rows(threads_, tokens.rows, routes.k * tokens.columns,
                  [&](int64_t token) { collect_token(routes, rows, tokens, token); });
  }

  void gate(const Gating& gating) override {
    for_rows(gating.routes, gating.wide.columns, [&](int64_t row) { gate_row(gating, row); });
  }

  // An expert with many rows is cut by its columns, so that the threads stay busy however the tokens choose.
  void multiply(const GroupedProduct& grouped) override {
    const Routes& routes = grouped.routes;
    std::vector<std::pair<int64_t, Bounds>> pieces;
    for (int64_t expert = 0; expert < routes.experts; ++expert) {
      const int64_t rows = routes.offsets[expert + 1] - routes.offsets[expert];
      const int64_t cuts = std::clamp<int64_t>(rows * most_pieces(threads_) / std::max<int64_t>(row_count(routes), 1),
                                               1, ceil_div(grouped.all.n, kTileColumns));
      for (int64_t cut = 0; cut < cuts; ++cut)
        pieces.emplace_back(expert, piece_of(grouped.all.n, cuts, cut, kTileColumns));
    }
    parallel_pieces(threads_, std::ssize(pieces), [&](int64_t piece, int thread) {
      const Product product = product_of_expert(grouped, pieces[piece].first);
      if (product.m > 0 && product.k > 0) {
        multiply_part(product, {0, product.m}, pieces[piece].second,
                      scratch_ + thread * kMostProductFloats * sizeof(float));
      } else if (!product.accumulate) {
        fill(0, row_of(product.c, 0), {0, product.m * product.n});
      }
    });
  }

 private:
  template <typename Work>
  void for_rows(const Routes& routes, int64_t width, const Work& work) const {
    if (row_count(routes) > 0) parallel_rows(threads_, row_count(routes), width, work);
  }

  std::byte* scratch_;
  int threads_;
};

void run_steps(const KernelCall& call, int threads) {
  Kernels kernels(call.workspace + expert_steps_bytes(call, Backend::cpu), threads);
  run_expert_steps(call, Backend::cpu, kernels);
}

}  // namespace

void run_experts(const Experts& /*op*/, const KernelCall& call, int threads) { run_steps(call, threads); }
void run_experts_grad(const ExpertsGrad& /*op*/, const KernelCall& call, int threads) { run_steps(call, threads); }

}  // namespace redco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace redco::cpu {
REDCO_EXPORT_KERNEL(Experts, run_experts)
REDCO_EXPORT_KERNEL(ExpertsGrad, run_experts_grad)
}  // namespace redco::cpu
#endif
