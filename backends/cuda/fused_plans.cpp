#include "backends/cuda/fused_plans.h"

#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"

namespace redco::cuda {
namespace {

void clear(Queue queue, const TensorView& view) { platform().kernels.run(queue, {Fill{}, {}, {view}}); }

// cuDNN is shown only the keys that are seen, and the others' gradients are zero.
void run_dense(Queue queue, const KernelCall& call, const FusedProblem& problem, const FusedPlan& plan) {
  AttentionGeometry g = attention_geometry(call);
  const int64_t unseen_bytes = seen_keys(g).begin * g.kv * g.head_dim * element_bytes(g.dtype);
  g.k += unseen_bytes;
  g.v += unseen_bytes;
  if (problem.backward && problem.keys < problem.row_keys) {
    for (const int output : {1, 2}) clear(queue, call.outputs[output]);
    g.dk += unseen_bytes;
    g.dv += unseen_bytes;
  }
  if (!queue.rehearsal) plan.run(queue.stream, g, {}, call.workspace);
}

// cuDNN leaves the padding as it finds it.
void run_ragged(Queue queue, const KernelCall& call, const FusedProblem& problem, const FusedPlan& plan) {
  AttentionGeometry g = attention_geometry(call);
  const RaggedLayout layout = ragged_layout(problem);
  const auto list_at = [&](int64_t offset) { return reinterpret_cast<int64_t*>(call.workspace + offset); };
  const SegmentTable table{problem.batch, reinterpret_cast<int32_t*>(call.workspace + layout.lengths),
                           list_at(layout.q_offsets), list_at(layout.k_offsets), list_at(layout.statistic_offsets)};
  platform().kernels.list_segments(queue, g, table);

  const TensorView& by_head = problem.backward ? call.inputs[g.op.input_count() + 1] : call.outputs[1];
  const Shape rows = by_head.shape();
  TensorView by_token = dense_view({DType::f32, {rows[0], rows[3], rows[1], rows[2]}});
  by_token.data = call.workspace + layout.statistics;
  g.log_sum_exp = by_token.as<float>();
  if (problem.backward) {
    platform().kernels.run(queue, {Copy{}, {by_head}, {by_token}});
    for (const TensorView& output : call.outputs) clear(queue, output);
  } else {
    clear(queue, by_token);
    clear(queue, call.outputs[0]);
  }
  if (!queue.rehearsal) plan.run(queue.stream, g, table, call.workspace + layout.library);
  if (!problem.backward) platform().kernels.run(queue, {Copy{}, {by_token}, {by_head}});
}

}  // namespace

const FusedPlan* FusedPlans::plan_for(const FusedProblem& problem) {
  if (const auto entry = plans_.find(problem); entry != plans_.end()) return entry->second.get();
  const Library<CudnnApi>& cudnn = platform().cudnn();
  if (!cudnn.info.problem.empty()) {
    notify_("attention runs on redco's own kernels, which may be slower: " + cudnn.info.problem);
    return plans_[problem].get();
  }
  if (!library_) library_ = cudnn.api.open(target_.compute_capability);
  FusedAnswer answer = library_->plan(problem, fused_workspace_bytes(problem));
  if (!answer.plan) {
    notify_(
        fmt::format("attention over {} keys with heads of {} runs on redco's own kernels, which may be slower, since "
                    "cuDNN refused it: {}",
                    problem.keys, problem.head_dim, answer.refusal));
  }
  return (plans_[problem] = std::move(answer.plan)).get();
}

bool FusedPlans::convolve(Queue queue, const KernelCall& call) {
  const ConvolutionWork work = work_items(call.op.get<Convolution>(), call);
  const auto [known, is_new] = convolutions_.try_emplace(work.problem);
  ConvolutionAnswer& answer = known->second;
  if (const Library<CudnnApi>& cudnn = platform().cudnn(); is_new) {
    if (!library_ && cudnn.info.problem.empty()) library_ = cudnn.api.open(target_.compute_capability);
    answer = library_ ? library_->plan_convolution(work.problem, convolution_workspace_bytes(target_, work.problem))
                      : ConvolutionAnswer{.refusal = cudnn.info.problem};
    if (!answer.run)
      notify_("a convolution runs on redco's own kernel, which is far slower, and not on cuDNN: " + answer.refusal);
  }
  const auto is_aligned = [](const WordArray& each) {
    return reinterpret_cast<uintptr_t>(each.data) % kFusedAlignment == 0;
  };
  if (!answer.run || !std::ranges::all_of(std::array{work.input, work.weight, work.output}, is_aligned)) return false;
  if (!queue.rehearsal) answer.run(queue.stream, work, call.workspace);
  return true;
}

bool FusedPlans::run(Queue queue, const KernelCall& call) {
  const FusedProblem problem = fused_problem(target_, attention_geometry(call), call.op.is<AttentionGrad>());
  const FusedPlan* plan = plan_for(problem);
  if (plan != nullptr) (problem.is_ragged ? run_ragged : run_dense)(queue, call, problem, *plan);
  return plan != nullptr;
}

}  // namespace redco::cuda
