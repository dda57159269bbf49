// Turns the segments of a batch's rows into the table of sequences that cuDNN's ragged attention takes.
#pragma once

#include "backends/cuda/kernels/launch.cuh"

namespace redco::cuda::kernels {

// A thread for each slot, and one for the end. Each row has `most_segments` slots, and those it does not need are
// empty.
static __global__ void write_segment_table(const __grid_constant__ AttentionGeometry g, SegmentTable table) {
  const int64_t slot = thread_number();
  if (slot > table.slots) return;
  const int64_t row = slot / g.op.most_segments;
  int64_t begin = g.batch * g.queries;
  int64_t end = begin;
  if (row < g.batch) {
    const auto segment = static_cast<int32_t>(slot % g.op.most_segments + 1);
    begin = row * g.queries + first_in_segment(g.query_segments + row * g.queries, g.queries, segment);
    end = row * g.queries + first_in_segment(g.query_segments + row * g.queries, g.queries, segment + 1);
  }
  table.lengths[slot] = static_cast<int32_t>(end - begin);
  table.q_offsets[slot] = begin * g.kv * g.group * g.head_dim;
  table.k_offsets[slot] = begin * g.kv * g.head_dim;
  table.statistic_offsets[slot] = begin * g.kv * g.group;
}

inline void list_segments(Queue queue, const AttentionGeometry& attention, const SegmentTable& table) {
  launch(queue, write_segment_table, thread_for_each(table.slots + 1), attention, table);
}

}  // namespace redco::cuda::kernels
