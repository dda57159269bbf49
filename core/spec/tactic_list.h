// The form of the `tactics` key: a list of names, each with a map of its options if it has any.
#pragma once

#include "core/spec/spec.h"
#include "core/spec/values.h"

namespace redco::form {

struct Tactics {
  static constexpr ValueKind kKind = ValueKind::list;
  static std::vector<TacticSpec> read(const Setting& setting);
  static std::string write(const std::vector<TacticSpec>& tactics);
};

}  // namespace redco::form
