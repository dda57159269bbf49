// The commands. Each returns its exit code, or throws an Error.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/file.h"

namespace redco {

struct JobArguments {
  std::optional<Path> file;
  std::vector<std::string> overrides;
};

struct PlanOptions {
  bool json = false;
  bool explain = false;
  std::string show;  // "graph", "program", or empty
};

int run_plan(const JobArguments& arguments, const PlanOptions& options);
int run_train(const JobArguments& arguments, bool restart);
int run_doctor();

}  // namespace redco
