#include "core/device/delta_steps.h"

#include "core/ir/ops/fused/delta_rule.h"

namespace redco {
namespace {

HeadVectors head_vectors(const TensorView& view) {
  const int64_t width = view.extents.back().size;
  return {{view.data, view.dtype}, as_matrix(view, 2).columns / width, width};
}

float* floats_in(const HeadVectors& vectors) { return reinterpret_cast<float*>(vectors.words.data); }

// Over the rows of the state, with no output yet.
Recurrence state_recurrence(const KernelCall& call) {
  const HeadVectors v = head_vectors(call.inputs[0]);
  const HeadVectors k = head_vectors(call.inputs[2]);
  return {.batch = call.inputs[0].extents[0].size,
          .length = call.inputs[0].extents[1].size,
          .heads = v.heads,
          .lines = v.width,
          .size = k.width,
          .corrects = true,
          .log_decay = call.inputs[3].as<float>(),
          .beta = call.inputs[4].as<float>(),
          .own = v,
          .probe = k,
          .update = k};
}

void run_delta_backward(const KernelCall& call, DeltaKernels& kernels) {
  const Recurrence by_row = state_recurrence(call);
  const int64_t tokens = by_row.batch * by_row.length;
  const HeadVectors q = head_vectors(call.inputs[1]);
  const HeadVectors k = by_row.probe;
  const HeadVectors doutput = head_vectors(call.inputs[5]);
  std::byte* next = call.workspace;
  const auto scratch = [&](int64_t width) {
    const HeadVectors vectors{{next, DType::f32}, by_row.heads, width};
    next += tokens * by_row.heads * width * element_bytes(DType::f32);
    return vectors;
  };
  const HeadVectors errors = scratch(by_row.lines);
  const HeadVectors derrors = scratch(by_row.lines);
  const HeadVectors own_dq = scratch(k.width);
  const HeadVectors dk_by_error = scratch(k.width);
  const HeadVectors dk_by_update = scratch(k.width);

  Recurrence states = by_row;
  states.first = errors;
  kernels.recur(states);

  Recurrence gradients = by_row;
  gradients.backwards = true;
  gradients.own = {};
  gradients.extra_scale = doutput;
  gradients.extra = q;
  gradients.first = derrors;
  kernels.recur(gradients);

  // The same two again, by column.
  for (Recurrence* each : {&states, &gradients}) {
    std::swap(each->lines, each->size);
    each->corrects = false;
    each->own = k;
  }
  states.probe = gradients.update = derrors;
  states.update = gradients.probe = errors;
  states.query = gradients.extra = doutput;
  states.first = dk_by_error;
  states.second = own_dq;
  gradients.extra_scale = q;
  gradients.first = dk_by_update;
  kernels.recur(states);
  kernels.recur(gradients);

  const auto finish = [&](DeltaFinishWork::Pass pass, int64_t count, int64_t item_size) {
    kernels.run_items({count,
                       item_size,
                       pass,
                       by_row.length,
                       by_row.heads,
                       by_row.heads / k.heads,
                       k.width,
                       by_row.lines,
                       by_row.log_decay,
                       by_row.beta,
                       q.words,
                       k.words,
                       head_vectors(call.outputs[0]).words,
                       head_vectors(call.outputs[1]).words,
                       head_vectors(call.outputs[2]).words,
                       call.outputs[3].as<float>(),
                       call.outputs[4].as<float>(),
                       floats_in(errors),
                       floats_in(derrors),
                       floats_in(own_dq),
                       floats_in(dk_by_error),
                       floats_in(dk_by_update)});
  };
  finish(DeltaFinishWork::Pass::heads, tokens * by_row.heads, k.width + by_row.lines);
  finish(DeltaFinishWork::Pass::keys, tokens * k.heads * k.width, by_row.heads / k.heads);
  finish(DeltaFinishWork::Pass::decays, by_row.batch * by_row.heads, by_row.length);
}

}  // namespace

bool is_delta_rule(const KernelCall& call) { return call.op.is<DeltaRule>() || call.op.is<DeltaRuleGrad>(); }

int64_t delta_steps_bytes(const KernelCall& call) {
  if (call.op.is<DeltaRule>()) return 0;
  const Recurrence r = state_recurrence(call);
  return r.batch * r.length * r.heads * (2 * r.lines + 3 * r.size) * element_bytes(DType::f32);
}

void run_delta_steps(const KernelCall& call, DeltaKernels& kernels) {
  if (call.op.is<DeltaRuleGrad>()) return run_delta_backward(call, kernels);
  Recurrence forward = state_recurrence(call);
  forward.query = head_vectors(call.inputs[1]);
  forward.second = head_vectors(call.outputs[0]);
  if (call.outputs.size() == 2) forward.last_state = call.outputs[1].as<float>();
  kernels.recur(forward);
}

}  // namespace redco
