// DP-SGD (Abadi and others, 2016): each row's gradient is clipped, and their sum gets Gaussian noise.
#pragma once

#include <vector>

#include "core/ir/graph.h"
#include "core/spec/spec.h"

namespace redco {

// What the host supplies in each step.
constexpr const char* kIsSampledInput = "is_sampled";        // for each row: 1, or 0 for one that only fills the batch
constexpr const char* kExpectedRowsInput = "expected_rows";  // what the sum is divided by
constexpr const char* kNoiseKeyInput = "noise_key";

// The gradients to update by, from those of a loss that is a mean over the rows. The graph's norms and convolutions
// are decomposed. A graph in which one row's gradient depends on another row is bad input.
std::vector<Value> make_private(const std::vector<Value>& parameters, const std::vector<Value>& gradients,
                                const JobSpec& spec);

// The privacy that steps have spent, as Renyi divergences of the sampled Gaussian mechanism (Mironov and others, 2019),
// at the orders that Opacus' accountant uses.
class PrivacyLedger {
 public:
  explicit PrivacyLedger(const PrivacySpec& spec);

  // Each row is in each of these steps with this probability.
  void add(int64_t steps, double sampling_rate);
  double epsilon() const;

 private:
  PrivacySpec spec_;
  std::vector<double> orders_, spent_;
  double latest_rate_ = 0;
  std::vector<double> of_one_step_;  // at that rate
};

}  // namespace redco
