// The form of the `reward` key: a model's name, one reward with its options, or a list of those.
#pragma once

#include "core/spec/spec.h"
#include "core/spec/values.h"

namespace redco::form {

struct Rewards {
  static constexpr ValueKind kKind = ValueKind::rewards;
  std::vector<std::string> words{"match",   "number", "pattern", "model",  "revision",
                                 "command", "folder", "timeout", "weight", "name"};
  std::vector<RewardSpec> read(const Setting& setting) const;
  static std::string write(const std::vector<RewardSpec>& rewards);
};

}  // namespace redco::form
