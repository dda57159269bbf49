// DeltaRule and DeltaRuleGrad as a list of steps that all back ends share.
//
// A row of the state S changes with no regard to the other rows. Given v - S k, so does a column, and the same holds
// for the state's gradient. So the forward pass is one recurrence over many short vectors, and the backward pass is
// four. None of them stores a state.
#pragma once

#include "core/device/portable_kernels.h"

namespace redco {

// [token, head, feature], or zeros if it has no data. With fewer heads than the recurrence, neighbours share one.
struct HeadVectors {
  WordArray words;
  int64_t heads, width;
};

// Each line of each head of each row has a vector z, which starts at zero. For each token:
//
//   z = decay * z + extra_scale[line] * extra
//   first[line] = z . probe, or with `corrects`, own[line] - z . probe
//   z += beta * (first[line] with `corrects`, and otherwise own[line]) * update
//   second[line] = z . query
struct Recurrence {
  int64_t batch, length, heads, lines, size;
  bool backwards;  // from the last token to the first, each with the decay of the one after it
  bool corrects;
  const float *log_decay, *beta;
  HeadVectors own, extra_scale, first, second;  // an element for each line
  HeadVectors probe, update, extra, query;      // like z
  float* last_state;                            // [batch, head, line, size]; may be null
};

REDCO_PORTABLE int64_t start_of(const HeadVectors& vectors, int64_t token, int64_t head, int64_t all_heads) {
  return (token * vectors.heads + head * vectors.heads / all_heads) * vectors.width;
}

REDCO_PORTABLE float decay_at(const Recurrence& r, int64_t row, int64_t step, int64_t head) {
  if (step == 0) return 0;
  return expf(r.log_decay[(row * r.length + (r.backwards ? r.length - step : step)) * r.heads + head]);
}

// Makes the gradients from what the four recurrences leave, which is all f32 for each token and head.
struct DeltaFinishWork {
  enum class Pass : uint8_t { heads, keys, decays };
  int64_t count, item_size;
  Pass pass;
  int64_t length, heads, group, key_size, value_size;
  const float *log_decay, *beta;
  WordArray q, k, dv, dq, dk;
  float *dlog_decay, *dbeta;
  const float *errors, *derrors;  // v - S k; and minus the gradient of that times beta
  const float *own_dq, *dk_by_error, *dk_by_update;
};

REDCO_PORTABLE void run_item(const DeltaFinishWork& w, int64_t item) {
  if (w.pass == DeltaFinishWork::Pass::heads) {
    float dbeta = 0;
    for (int64_t at = item * w.value_size; at < (item + 1) * w.value_size; ++at) {
      dbeta -= w.derrors[at] * w.errors[at];
      store_word(w.dv, at, as_word(-w.beta[item] * w.derrors[at]));
    }
    w.dbeta[item] = dbeta;
    // How far the gradient of this token's decay lies from that of the next one's.
    float change = 0;
    for (int64_t at = item * w.key_size, shared = item / w.group * w.key_size; at < (item + 1) * w.key_size;
         ++at, ++shared) {
      change += as_real(load_word(w.q, shared)) * w.own_dq[at] +
                as_real(load_word(w.k, shared)) * w.beta[item] * (w.dk_by_error[at] - w.dk_by_update[at]);
    }
    w.dlog_decay[item] = change;
  } else if (w.pass == DeltaFinishWork::Pass::keys) {
    float dq = 0;
    float dk = 0;
    for (int64_t head = item / w.key_size * w.group; head < (item / w.key_size + 1) * w.group; ++head) {
      const int64_t at = head * w.key_size + item % w.key_size;
      dq += w.own_dq[at];
      dk += w.beta[head] * (w.dk_by_error[at] + w.dk_by_update[at]);
    }
    store_word(w.dq, item, as_word(dq));
    store_word(w.dk, item, as_word(dk));
  } else {
    float sum = 0;
    for (int64_t token = w.length - 1; token >= 0; --token) {
      const int64_t at = (item / w.heads * w.length + token) * w.heads + item % w.heads;
      // Where nothing is left of the state the sum is zero, and saying so keeps the rounding from adding up.
      sum = token == 0 || expf(w.log_decay[at]) == 0 ? 0 : sum + w.dlog_decay[at];
      w.dlog_decay[at] = sum;
    }
  }
}

// What a back end supplies.
class DeltaKernels {
 public:
  virtual ~DeltaKernels() = default;

  virtual void recur(const Recurrence& recurrence) = 0;
  virtual void run_items(const DeltaFinishWork& work) = 0;
};

bool is_delta_rule(const KernelCall& call);  // forward or backward
int64_t delta_steps_bytes(const KernelCall& call);
void run_delta_steps(const KernelCall& call, DeltaKernels& kernels);

}  // namespace redco
