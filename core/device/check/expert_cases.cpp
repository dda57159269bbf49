#include "core/device/check/expert_cases.h"

#include <cmath>

#include "core/ir/ops/fused/experts.h"

namespace redco {
namespace {

struct ExpertDims {
  Extent token, choice, expert, ffn, hidden;
};

// Of the experts from 0 to 6. Some get many rows, and some of a shard's get none.
double uneven_choice(int64_t index) {
  const int64_t token = index / 2;
  return index % 2 == 0 ? (token % 5 == 0 ? 6 : 2) : static_cast<double>(token % 3 * 3 % 5);
}

void add_experts(KernelCaseList& list, const char* name, Experts op, const ExpertDims& dims, const Contents& ids,
                 bool is_frozen) {
  const auto& [token, choice, expert, ffn, hidden] = dims;
  const Extent half = KernelCaseList::dim("half", 2);
  const Extent rank = list.dim("rank", 3, 8, 16);
  const Extents wide = op.inputs_first ? Extents{expert, ffn, half} : Extents{expert, half, ffn};
  std::vector<Extents> matrices{{expert, half, ffn, hidden}, {expert, hidden, ffn}};
  if (op.inputs_first) matrices = {{expert, hidden, ffn, half}, {expert, ffn, hidden}};
  if (op.biased) matrices.push_back(wide);
  if (op.adapts_in) matrices.insert(matrices.end(), {{expert, rank, hidden}, {wide[0], wide[1], wide[2], rank}});
  if (op.adapts_out) matrices.insert(matrices.end(), {{expert, rank, ffn}, {expert, hidden, rank}});
  op.count = 7;

  const Extents x{token, hidden};
  const Extents choices{token, choice};
  const double spread = 1 / std::sqrt(static_cast<double>(hidden.size));
  const auto start = [&](const Op& pass) {
    list.add(name, pass).in(x).in(DType::i32, choices).holding(ids).in(DType::f32, choices).between(0.5, 1);
    for (const Extents& matrix : matrices) list.in(matrix).between(-spread, spread);
  };
  start(op);
  list.out(x);

  ExpertsGrad backward{op};
  const int first = is_frozen ? op.a_in_position() : Experts::kInPosition;
  for (int position = first; position < op.input_count(); ++position) backward.wanted.add(position);
  start(backward);
  list.in(x).out(x).out(DType::f32, choices);
  for (int position = first; position < op.input_count(); ++position)
    list.out(DType::f32, matrices[position - Experts::kInPosition]).accumulating(position % 2 == 0);
}

}  // namespace

void add_expert_cases(KernelCaseList& list) {
  const ExpertDims shard{list.dim("token", 11, 10, 210), KernelCaseList::dim("choice", 2),
                         list.dim("expert", 4, 3, 3, 1), list.dim("ffn", 19, 8, 72), list.dim("hidden", 13, 16, 136)};
  ExpertDims all = shard;
  all.token = list.dim("token", 75, 12, 60);
  all.expert = KernelCaseList::dim("expert", 7);
  ExpertDims one = shard;
  one.expert = list.dim("expert", 1, 1, 1, 1);
  ExpertDims busy = one;
  busy.token = list.dim("token", 3, 140, 300);
  const auto the_same = [](int64_t index) { return static_cast<double>(index % 2); };
  add_experts(list, "shard", {}, shard, uneven_choice, /*is_frozen=*/false);
  add_experts(list, "adapted", {.function = Nonlinearity::gelu_tanh, .adapts_in = true, .adapts_out = true}, all,
              uneven_choice, /*is_frozen=*/true);
  // A rounding near the limit would move the slope by its whole size.
  const float limit = list.dtype() == DType::f32 ? 0.8F : 50;
  add_experts(list, "clamped", {.inputs_first = true, .limit = limit, .alpha = 1.7F, .biased = true, .adapts_in = true},
              shard, uneven_choice, /*is_frozen=*/false);
  add_experts(
      list, "none_chosen", {.adapts_out = true}, one, [](int64_t index) { return static_cast<double>(index % 2 * 5); },
      /*is_frozen=*/false);
  add_experts(list, "all_the_same", {}, busy, the_same, /*is_frozen=*/false);
}

}  // namespace redco
