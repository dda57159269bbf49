#include "core/device/expert_steps.h"

#include <algorithm>

#include "core/device/carver.h"

namespace redco {
namespace {

const Experts& experts_of(const KernelCall& call) {
  const auto* backward = call.op.get_if<ExpertsGrad>();
  return backward != nullptr ? backward->experts : call.op.get<Experts>();
}

struct ExpertSizes {
  int64_t tokens, hidden, k, experts, ffn, rank;
  int64_t value_bytes;
  bool backward;
  int64_t turn_tokens = 0;  // the tokens go through in turns, which bounds the workspace

  ExpertSizes(const KernelCall& call, Backend backend)
      : tokens(as_matrix(call.inputs[0]).rows),
        hidden(call.inputs[0].extents.back().size),
        k(call.inputs[1].extents.back().size),
        experts(call.inputs[Experts::kInPosition].extents[0].size),
        ffn(call.inputs[Experts::kInPosition].extents[2].size),
        rank(experts_of(call).adapts_in || experts_of(call).adapts_out
                 ? call.inputs[experts_of(call).input_count() - 1].extents.back().size
                 : 0),
        value_bytes(element_bytes(call.inputs[0].dtype)),
        backward(call.op.is<ExpertsGrad>()) {
    const int64_t most_bytes = backend == Backend::cuda ? 2 * kGiB : 256 * kMiB;
    const int64_t row_bytes = value_bytes * (backward ? 2 * hidden + 4 * ffn : hidden + 3 * ffn);
    turn_tokens = ceil_div(tokens, ceil_div(most_rows(tokens) * row_bytes, most_bytes));
  }

  int64_t most_rows(int64_t token_count) const { return token_count * std::min(k, experts); }
};

// Offsets into the workspace, in bytes.
struct ExpertLayout {
  int64_t counts, offsets, tile_offsets, row_of, choice_of;
  int64_t x, wide, narrow, thin_in, thin_out;
  int64_t dy, dnarrow, dthin;  // for the backward pass
  int64_t total_bytes;
};

ExpertLayout expert_layout(const ExpertSizes& s) {
  Carver carver;
  const int64_t most_rows = s.most_rows(s.turn_tokens);
  const auto integers = [&](int64_t count) { return carver.take(count * element_bytes(DType::i32)); };
  const auto rows = [&](int64_t width) { return carver.take(most_rows * width * s.value_bytes); };
  return {.counts = integers(ceil_div(s.turn_tokens * s.k, kChoicesInChunk) * s.experts),
          .offsets = integers(s.experts + 1),
          .tile_offsets = integers(s.experts + 1),
          .row_of = integers(s.turn_tokens * s.k),
          .choice_of = integers(most_rows),
          .x = rows(s.hidden),
          .wide = rows(2 * s.ffn),
          .narrow = rows(s.ffn),
          .thin_in = rows(s.rank),
          .thin_out = rows(s.rank),
          .dy = rows(s.backward ? s.hidden : 0),
          .dnarrow = rows(s.backward ? s.ffn : 0),
          .dthin = rows(s.backward ? s.rank : 0),
          .total_bytes = carver.used_bytes};
}

// One of the two linear maps, by the positions of its operands.
struct ExpertMap {
  int weight;
  bool is_adapted;
  int a;
  Matrix thin;  // what a gives

  int b() const { return a + 1; }
};

class ExpertTurn {
 public:
  ExpertTurn(const KernelCall& call, const ExpertSizes& sizes, int64_t first_token, ExpertKernels& kernels)
      : call_(call),
        op_(experts_of(call)),
        sizes_(sizes),
        layout_(expert_layout(sizes)),
        kernels_(kernels),
        first_token_(first_token),
        tokens_(std::min(sizes.turn_tokens, sizes.tokens - first_token)),
        routes_(find_routes()) {}

  void run() && {
    sort();
    const Matrix x = rows(layout_.x, sizes_.hidden);
    const Matrix wide = rows(layout_.wide, 2 * sizes_.ffn);
    const Matrix narrow = rows(layout_.narrow, sizes_.ffn);
    const ExpertMap in{Experts::kInPosition, op_.adapts_in, op_.a_in_position(), rows(layout_.thin_in, sizes_.rank)};
    const ExpertMap out{Experts::kOutPosition, op_.adapts_out, op_.a_out_position(),
                        rows(layout_.thin_out, sizes_.rank)};
    const std::byte* bias = op_.biased ? call_.inputs[Experts::kBiasPosition].data : nullptr;

    kernels_.spread(routes_, tokens_of(call_.inputs[0]), x);
    apply(in, x, wide);
    kernels_.gate({op_, routes_, wide, narrow, bias, /*backward=*/false});
    if (!sizes_.backward) {
      apply(out, narrow, x);
      return kernels_.collect(routes_, x, tokens_of(call_.outputs[0]));
    }

    const Matrix dy = rows(layout_.dy, sizes_.hidden);
    const Matrix dnarrow = rows(layout_.dnarrow, sizes_.ffn);
    kernels_.spread(routes_, tokens_of(call_.inputs.back()), dy);
    if (out.is_adapted) multiply(narrow, out.a, out.thin);
    pull_back(out, narrow, dy, dnarrow);
    kernels_.gate({op_, routes_, wide, dnarrow, bias, /*backward=*/true});
    if (const TensorView* dbias = op_.biased ? gradient_of(Experts::kBiasPosition) : nullptr) {
      kernels_.run_items(ExpertBiasWork{dbias->element_count(), ceil_div(routes_.most_rows, sizes_.experts), routes_,
                                        wide, dbias->as<float>(), adds_to(*dbias)});
    }
    pull_back(in, x, wide, dy);
    kernels_.collect(routes_, dy, tokens_of(call_.outputs[0]));
  }

 private:
  Routes find_routes() const {
    const auto integers = [&](int64_t offset) { return reinterpret_cast<int32_t*>(call_.workspace + offset); };
    const int64_t first = first_token_ * sizes_.k;
    return {.ids = call_.inputs[1].as<int32_t>() + first,
            .weights = call_.inputs[2].as<float>() + first,
            .dweights = sizes_.backward ? call_.outputs[1].as<float>() + first : nullptr,
            .choices = tokens_ * sizes_.k,
            .k = sizes_.k,
            .first_expert = call_.inputs[Experts::kInPosition].extents[0].origin,
            .experts = sizes_.experts,
            .most_rows = sizes_.most_rows(tokens_),
            .counts = integers(layout_.counts),
            .offsets = integers(layout_.offsets),
            .tile_offsets = integers(layout_.tile_offsets),
            .row_of = integers(layout_.row_of),
            .choice_of = integers(layout_.choice_of)};
  }

  void sort() {
    using enum SortWork::Pass;
    const int64_t chunks = ceil_div(routes_.choices, kChoicesInChunk);
    kernels_.run_items(SortWork{chunks * routes_.experts, kChoicesInChunk, count_chunks, routes_});
    kernels_.run_items(SortWork{routes_.experts, chunks, add_chunks, routes_});
    kernels_.run_items(SortWork{1, routes_.experts, add_experts, routes_});
    kernels_.run_items(SortWork{routes_.choices, kChoicesInChunk, place, routes_});
  }

  Matrix rows(int64_t offset, int64_t width) const {
    return {call_.workspace + offset, call_.inputs[0].dtype, routes_.most_rows, width, width};
  }
  Matrix tokens_of(const TensorView& view) const { return rows_from(as_matrix(view), first_token_, tokens_); }
  bool adds_to(const TensorView& gradient) const { return gradient.accumulate || first_token_ > 0; }
  bool has_inputs_first(int position) const { return op_.inputs_first && position <= Experts::kOutPosition; }

  // Null if it is not wanted.
  const TensorView* gradient_of(int position) const {
    const Operands wanted = call_.op.get<ExpertsGrad>().wanted;
    size_t output = 2;
    for (int earlier = 0; earlier < position; ++earlier) output += wanted.has(earlier) ? 1 : 0;
    return wanted.has(position) ? &call_.outputs[output] : nullptr;
  }

  void apply(const ExpertMap& map, const Matrix& x, const Matrix& y) {
    multiply(x, map.weight, y);
    if (!map.is_adapted) return;
    multiply(x, map.a, map.thin);
    multiply(map.thin, map.b(), y, /*backward=*/false, /*accumulate=*/true);
  }

  void pull_back(const ExpertMap& map, const Matrix& x, const Matrix& dy, const Matrix& dx) {
    multiply(dy, map.weight, dx, /*backward=*/true);
    write_gradient(map.weight, x, dy);
    if (!map.is_adapted) return;
    const Matrix dthin = rows(layout_.dthin, sizes_.rank);
    multiply(dy, map.b(), dthin, /*backward=*/true);
    write_gradient(map.b(), map.thin, dy);
    multiply(dthin, map.a, dx, /*backward=*/true, /*accumulate=*/true);
    write_gradient(map.a, x, dthin);
  }

  // Through the matrices of one input, or backwards through them.
  void multiply(const Matrix& from, int position, const Matrix& to, bool backward = false, bool accumulate = false) {
    const bool is_transposed = has_inputs_first(position) == backward;
    const int64_t width = is_transposed ? from.columns : to.columns;
    const Matrix b{call_.inputs[position].data, from.dtype, from.columns * to.columns / width, width, width};
    kernels_.multiply({{.a = from,
                        .b = b,
                        .c = to,
                        .b_transposed = is_transposed,
                        .m = from.rows,
                        .n = to.columns,
                        .k = from.columns,
                        .accumulate = accumulate},
                       routes_});
  }

  void write_gradient(int position, const Matrix& x, const Matrix& dy) {
    const TensorView* gradient = gradient_of(position);
    if (gradient == nullptr) return;
    const Matrix& a = has_inputs_first(position) ? x : dy;
    const Matrix& b = has_inputs_first(position) ? dy : x;
    kernels_.multiply({{.a = a,
                        .b = b,
                        .c = {gradient->data, DType::f32, a.columns, b.columns, b.columns},
                        .a_transposed = true,
                        .m = a.columns,
                        .n = b.columns,
                        .k = a.rows,
                        .accumulate = adds_to(*gradient)},
                       routes_});
  }

  const KernelCall& call_;
  const Experts& op_;
  ExpertSizes sizes_;
  ExpertLayout layout_;
  ExpertKernels& kernels_;
  int64_t first_token_, tokens_;
  Routes routes_;
};

}  // namespace

bool is_experts(const KernelCall& call) { return call.op.is<Experts>() || call.op.is<ExpertsGrad>(); }

int64_t expert_steps_bytes(const KernelCall& call, Backend backend) {
  return expert_layout(ExpertSizes(call, backend)).total_bytes;
}

void run_expert_steps(const KernelCall& call, Backend backend, ExpertKernels& kernels) {
  const ExpertSizes sizes(call, backend);
  for (int64_t first = 0; first < sizes.tokens; first += sizes.turn_tokens)
    ExpertTurn(call, sizes, first, kernels).run();
}

ExpertOverhead expert_overhead(const KernelCall& call, Backend backend) {
  const ExpertSizes s(call, backend);
  const double rows = static_cast<double>(s.tokens * s.k * s.experts) / static_cast<double>(experts_of(call).count);
  const int64_t row_values = s.backward ? 8 * s.hidden + 18 * s.ffn : 4 * s.hidden + 6 * s.ffn;
  // Each turn reads the matrices again, and adds to their gradients.
  const int64_t turns = ceil_div(s.tokens, s.turn_tokens);
  int64_t again_bytes = 3 * s.experts * s.hidden * s.ffn * s.value_bytes;
  for (size_t output = 2; output < call.outputs.size(); ++output) again_bytes += 2 * call.outputs[output].span_bytes();
  return {
      .flops = s.backward ? 4 * rows * static_cast<double>(s.hidden * s.ffn) : 0,
      .bytes = rows * static_cast<double>(row_values * s.value_bytes) + static_cast<double>((turns - 1) * again_bytes)};
}

}  // namespace redco
