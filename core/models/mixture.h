// A mixture of experts: a router that chooses a few for each token, and the experts themselves. No token is dropped.
#pragma once

#include "core/ir/ops/fused/experts.h"
#include "core/models/decoder.h"

namespace redco {

// For each token and each of its choices.
struct Routing {
  Value ids, weights;
};

struct Router {
  Dim route;  // the experts, under a name that is never split
  Dim choice;
  bool renormalizes = true;  // a token's weights add up to one
  // DeepSeek-V3's scores are sigmoids. It chooses with a bias added, among the best groups of experts.
  bool uses_sigmoid = false;
  int64_t groups = 1, kept_groups = 1;
  float weight_scale = 1;

  Routing choose(const Scope& scope, Value logits, const Tokens& tokens) const;
};

struct ExpertLayer {
  Dim hidden, expert, ffn;
  Experts op;
  float deviation = 0;
  // In the files. A name with a * stands for a tensor of each expert; see core/store/joined_tensors.h.
  std::string in_name = "experts.*.{gate_proj,up_proj}.weight";
  std::string out_name = "experts.*.down_proj.weight";

  Value operator()(const Scope& scope, Value x, const Routing& routing) const;

  // For Model::renamed_parts: transformers stacks them as it loads them.
  std::vector<std::pair<std::string, std::string>> renamed_parts() const;
};

struct Mixture {
  Router router;
  ExpertLayer experts;
  std::string router_name = "gate";
  bool has_router_bias = false;

  Value operator()(const Scope& scope, Value x, const Tokens& tokens) const;
};

struct MixtureDefaults {
  ConfigKey count_key = {"num_local_experts", "num_experts"};
  int64_t count = 128;
  const char* choices_key = "num_experts_per_tok";
  int64_t choices = 8;
  int64_t ffn = 0;  // moe_intermediate_size; 0 if the family has no such key, and uses intermediate_size
  double aux_loss_coef = 0.001;
};

// It also marks the decoder as a mixture.
Mixture read_mixture(const Config& config, Decoder& decoder, const MixtureDefaults& defaults);

// For the loss that balances the experts: the weight of each example of each row, in the mean over the batch.
constexpr const char* kExampleWeightsInput = "example_weights";

// After the last layer, this makes the scope's RouterTally whole.
void sum_up_routers(const Scope& scope, const Tokens& tokens);

}  // namespace redco
