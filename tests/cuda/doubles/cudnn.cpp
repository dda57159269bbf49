// The double of cuDNN. Like the real one, it knows only the problem and the pointers.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/ir/ops/fused/attention.h"
#include "tests/cuda/doubles/machine.h"

namespace redco::fake {
namespace {

struct Floats : std::vector<float> {
  Floats(const std::byte* bf16, int64_t count) : std::vector<float>(count) {
    if (bf16 != nullptr) convert_to_floats(DType::bf16, bf16, data(), count);
  }
  void write(std::byte* bf16) const { convert_from_floats(DType::bf16, data(), bf16, std::ssize(*this)); }
};

// Tensor cores take probabilities and their gradients in bf16.
float rounded(float x) { return to_float(to_bfloat16(x)); }

float dot(const float* a, const float* b, int64_t count) { return std::inner_product(a, a + count, b, 0.0F); }

void add_scaled(float* total, float scale, const float* term, int64_t count) {
  for (int64_t i = 0; i < count; ++i) total[i] += scale * term[i];
}

int64_t query_elements(const FusedProblem& p) { return p.batch * p.queries * p.heads * p.head_dim; }
int64_t key_elements(const FusedProblem& p) { return ((p.batch - 1) * p.row_keys + p.keys) * p.kv_heads * p.head_dim; }

void attend(const FusedProblem& p, const AttentionGeometry& g) {
  const Floats q(g.q, query_elements(p));
  const Floats k(g.k, key_elements(p));
  const Floats v(g.v, key_elements(p));
  const Floats doutput(g.doutput, query_elements(p));
  Floats output(p.backward ? g.output : nullptr, query_elements(p));
  Floats dq(nullptr, query_elements(p));
  Floats dk(nullptr, key_elements(p));
  Floats dv(nullptr, key_elements(p));
  Floats head_dk(nullptr, p.keys * p.head_dim);
  Floats head_dv(nullptr, p.keys * p.head_dim);
  std::vector<float> scores(p.keys);
  for (int64_t row = 0; row < p.batch * p.heads * p.queries; ++row) {
    const int64_t query = row % p.queries;
    const int64_t head = row / p.queries % p.heads;
    const int64_t batch = row / p.queries / p.heads;
    const int64_t at = ((batch * p.queries + query) * p.heads + head) * p.head_dim;
    const auto key_at = [&](int64_t key) {
      return ((batch * p.row_keys + key) * p.kv_heads + head * p.kv_heads / p.heads) * p.head_dim;
    };
    for (int64_t key = 0; key < p.keys; ++key) {
      const int64_t own = query + p.keys - p.queries;
      const bool hidden = (p.causal && key > own) || (p.window > 0 && key <= own - p.window);
      scores[key] = hidden ? -INFINITY : p.scale * dot(&q[at], &k[key_at(key)], p.head_dim);
    }
    if (!p.backward) {
      const float highest = std::ranges::max(scores);
      float total = 0;
      for (const float score : scores) total += std::exp(score - highest);
      g.log_sum_exp[row] = highest + std::log(total);
    }
    const float mean = dot(&doutput[at], &output[at], p.head_dim);
    for (int64_t key = 0; key < p.keys; ++key) {
      const float probability = std::exp(scores[key] - g.log_sum_exp[row]);
      if (!p.backward) {
        add_scaled(&output[at], rounded(probability), &v[key_at(key)], p.head_dim);
        continue;
      }
      const float dscore = rounded(probability * (dot(&doutput[at], &v[key_at(key)], p.head_dim) - mean));
      add_scaled(&dq[at], p.scale * dscore, &k[key_at(key)], p.head_dim);
      add_scaled(&head_dk[key * p.head_dim], p.scale * dscore, &q[at], p.head_dim);
      add_scaled(&head_dv[key * p.head_dim], rounded(probability), &doutput[at], p.head_dim);
    }
    if (query < p.queries - 1) continue;
    // Each head's part is rounded before a group's are added.
    for (int64_t index = 0; index < std::ssize(head_dk); ++index) {
      const int64_t target = key_at(index / p.head_dim) + index % p.head_dim;
      dk[target] += rounded(std::exchange(head_dk[index], 0));
      dv[target] += rounded(std::exchange(head_dv[index], 0));
    }
  }
  if (!p.backward) return output.write(g.output);
  dq.write(g.dq);
  const int64_t width = p.kv_heads * p.head_dim;
  for (int64_t at = 0; at < key_elements(p); at += p.row_keys * width) {
    convert_from_floats(DType::bf16, &dk[at], g.dk + 2 * at, p.keys * width);
    convert_from_floats(DType::bf16, &dv[at], g.dv + 2 * at, p.keys * width);
  }
}

// Each sequence is a dense problem of its own, whose statistics lie by token.
void attend_ragged(const FusedProblem& all, const AttentionGeometry& whole, const SegmentTable& table) {
  for (int64_t slot = 0; slot < all.batch; ++slot) {
    FusedProblem p = all;
    p.batch = 1;
    p.queries = p.keys = p.row_keys = table.lengths[slot];
    require(table.q_offsets[slot] + query_elements(p) <= table.q_offsets[slot + 1], "a sequence reaches into the next");
    require(table.statistic_offsets[slot + 1] <= all.queries * all.heads,
            "the sequences have more tokens than planned");
    if (p.queries == 0) continue;
    AttentionGeometry g = whole;
    const auto shift = [](auto*& data, int64_t elements) { data += data != nullptr ? 2 * elements : 0; };
    for (const std::byte** data : {&g.q, &g.doutput}) shift(*data, table.q_offsets[slot]);
    for (std::byte** data : {&g.output, &g.dq}) shift(*data, table.q_offsets[slot]);
    for (const std::byte** data : {&g.k, &g.v}) shift(*data, table.k_offsets[slot]);
    for (std::byte** data : {&g.dk, &g.dv}) shift(*data, table.k_offsets[slot]);
    std::vector<float> by_head(p.heads * p.queries);
    const auto by_token = [&](int64_t at) -> float& {
      return whole.log_sum_exp[table.statistic_offsets[slot] + at % p.queries * p.heads + at / p.queries];
    };
    for (int64_t at = 0; p.backward && at < std::ssize(by_head); ++at) by_head[at] = by_token(at);
    g.log_sum_exp = by_head.data();
    attend(p, g);
    for (int64_t at = 0; !p.backward && at < std::ssize(by_head); ++at) by_token(at) = by_head[at];
  }
}

class FakePlan final : public cuda::FusedPlan {
 public:
  FakePlan(const FusedProblem& problem, int64_t workspace_bytes)
      : problem_(problem), workspace_bytes_(workspace_bytes) {}

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void run(cudaStream_t handle, const AttentionGeometry& g, const SegmentTable& segments,
           std::byte* workspace) const override {
    const cudaError_t status = entry(cudaErrorInvalidValue, [&](Machine& m) {
      FakeStream& stream = m.stream(handle);
      const auto require_placed = [&](std::initializer_list<const void*> operands, int64_t size) {
        for (const void* data : operands) {
          require(reinterpret_cast<uintptr_t>(data) % cuda::kFusedAlignment == 0,
                  "an operand of cuDNN's is misaligned");
          m.memory.require(stream.gpu, bytes_at(data, size), "an operand of cuDNN's");
        }
      };
      FusedProblem p = problem_;
      if (p.is_ragged) {
        require_placed({segments.lengths}, 4 * p.batch);
        require_placed({segments.q_offsets, segments.k_offsets, segments.statistic_offsets}, 8 * (p.batch + 1));
        p.batch = 1;
        p.queries = p.keys = p.row_keys = g.batch * g.queries;
      }
      require_placed({g.q, g.output}, 2 * query_elements(p));
      require_placed({g.k, g.v}, 2 * key_elements(p));
      require_placed({g.log_sum_exp}, 4 * query_elements(p) / p.head_dim);
      require_placed({g.doutput, g.dq}, p.backward ? 2 * query_elements(p) : 0);
      require_placed({g.dk, g.dv}, p.backward ? 2 * key_elements(p) : 0);
      require_placed({workspace}, workspace_bytes_);
      p = problem_;
      if (m.planted().cudnn_ignores_mask) p.causal = false;
      ++m.counts.fused_attentions;
      m.enqueue(stream, {[p, g, segments, workspace, size = workspace_bytes_] {
                  std::memset(workspace, 0xff, size);
                  p.is_ragged ? attend_ragged(p, g, segments) : attend(p, g);
                }});
    });
    cuda::check(status, "running attention");
  }

 private:
  FusedProblem problem_;
  int64_t workspace_bytes_;
};

class FakeCudnn final : public cuda::CudnnLibrary {
 public:
  cuda::FusedAnswer plan(const FusedProblem& problem, int64_t most_workspace_bytes) override {
    const std::lock_guard lock(machine().mutex);
    machine().forbid_capture("cuDNN made a plan");
    ++machine().counts.plans;
    if (problem.head_dim % 8 != 0 || problem.head_dim > 256) return {.refusal = "the head size is not supported"};
    if (machine().options.cudnn == FakeLibrary::refusing && problem.backward) return {.refusal = "no engine"};
    return {.plan = std::make_unique<FakePlan>(problem, most_workspace_bytes)};
  }

  cuda::ConvolutionAnswer plan_convolution(const ConvolutionProblem& problem, int64_t most_workspace_bytes) override {
    const std::lock_guard lock(machine().mutex);
    machine().forbid_capture("cuDNN made a plan");
    if (machine().options.cudnn == FakeLibrary::refusing) return {.refusal = "no engine"};
    return {[problem, most_workspace_bytes](cudaStream_t handle, const ConvolutionWork& work, std::byte* workspace) {
      const cudaError_t status = entry(cudaErrorInvalidValue, [&](Machine& m) {
        FakeStream& stream = m.stream(handle);
        require(work.problem == problem, "a convolution runs by another one's plan");
        const std::array operands{work.input, work.weight, work.output};
        for (size_t index = 0; index < operands.size(); ++index)
          m.memory.require(
              stream.gpu,
              bytes_at(operands[index].data, problem.element_counts()[index] * element_bytes(problem.dtype)),
              "an operand of cuDNN's");
        m.memory.require(stream.gpu, bytes_at(workspace, most_workspace_bytes), "cuDNN's workspace");
        m.enqueue(stream, {[=] {
                    std::memset(workspace, 0xff, most_workspace_bytes);
                    for (int64_t item = 0; item < work.count; ++item) run_item(work, item);
                  }});
      });
      cuda::check(status, "running a convolution");
    }};
  }
};

}  // namespace

cuda::CudnnApi fake_cudnn() {
  return {
      [](int /*compute_capability*/) -> std::unique_ptr<cuda::CudnnLibrary> { return std::make_unique<FakeCudnn>(); }};
}

}  // namespace redco::fake
