// Pointwise, and the other ops of core/device/portable_kernels.h.
#pragma once

#include "backends/cuda/kernels/launch.cuh"
#include "core/device/image_convolution.h"
#include "core/device/portable_kernels.h"
#include "core/device/sparse_kernels.h"

namespace redco::cuda::kernels {

constexpr int kPointwiseThreads = 128;

// A thread for each element. The steps' results lie in shared memory, since a register cannot be chosen by a number.
static __global__ void interpret_steps(const __grid_constant__ PointwiseGeometry g) {
  __shared__ uint32_t results[Pointwise::kMostSteps][kPointwiseThreads];
  const int64_t index = thread_number();
  if (index >= g.count) return;
  const auto result = [&](int at) { return results[at][threadIdx.x]; };
#pragma unroll 1
  for (int at = 0; at < g.step_count; ++at) {
    const ScalarStep& step = g.steps[at];
    uint32_t word = step.bits;
    if (step.code == ScalarStep::Code::load) {
      const PointwiseGeometry::Operand& source = g.sources[step.operands[0]];
      word = load_source(source, offset_of(g, source, index));
    } else if (step.code != ScalarStep::Code::constant) {
      word = apply_step(step, result(step.operands[0]), result(step.operands[1]), result(step.operands[2]));
    }
    results[at][threadIdx.x] = word;
  }
  store_result(g, offset_of(g, g.target, index), result(g.step_count - 1));
}

inline void run(Queue queue, const Pointwise& op, const KernelCall& call) {
  const PointwiseGeometry geometry = pointwise_geometry(op, call);
  launch(queue, interpret_steps, {ceil_div(geometry.count, kPointwiseThreads), kPointwiseThreads}, geometry);
}

template <typename Work>
__global__ void run_items(const __grid_constant__ Work work) {
  if (thread_number() < work.count) run_item(work, thread_number());
}

template <typename Work>
void run_work(Queue queue, const Work& work) {
  launch(queue, run_items<Work>, thread_for_each(work.count), work);
}

inline void run(Queue queue, const DistinctIds& op, const KernelCall& call) {
  for (const DistinctIdsWork& pass : passes_of(op, call)) run_work(queue, pass);
}

template <typename PortableOp, typename = decltype(work_items(PortableOp(), KernelCall()))>
void run(Queue queue, const PortableOp& op, const KernelCall& call) {
  run_work(queue, work_items(op, call));
}

}  // namespace redco::cuda::kernels
