#include "backends/cuda/flash_attention.h"

#include <algorithm>

#include "backends/cuda/fused_attention.h"
#include "backends/cuda/platform.h"
#include "core/base/random.h"

namespace redco::cuda {

bool has_aligned_operands(const AttentionGeometry& attention) {
  const AttentionGeometry& g = attention;
  const std::initializer_list<const void*> operands{g.q,       g.k,  g.v,  g.output, g.log_sum_exp,
                                                    g.doutput, g.dq, g.dk, g.dv};
  return std::ranges::all_of(operands,
                             [](const void* data) { return reinterpret_cast<uintptr_t>(data) % kFusedAlignment == 0; });
}

void run_flash_attention(Queue queue, const KernelCall& call) {
  const AttentionGeometry attention = attention_geometry(call);
  const bool backward = call.op.is<AttentionGrad>();
  const FlashLayout layout = flash_layout(attention, backward);
  platform().kernels.flash_attention(queue,
                                     {.attention = attention,
                                      .backward = backward,
                                      .key_spans = reinterpret_cast<TokenSpan*>(call.workspace + layout.key_spans),
                                      .query_spans = reinterpret_cast<TokenSpan*>(call.workspace + layout.query_spans),
                                      .row_means = reinterpret_cast<float*>(call.workspace + layout.row_means),
                                      .score_keys = reinterpret_cast<uint64_t*>(call.workspace + layout.score_keys),
                                      .drop_threshold = drop_threshold(attention.op.dropout),
                                      .kept_factor = 1 / (1 - attention.op.dropout)});
}

}  // namespace redco::cuda
