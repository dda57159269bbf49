// The commands. Each returns its exit code, or throws an Error.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/arguments.h"
#include "core/base/dtype.h"
#include "core/base/file.h"
#include "core/run/export.h"

namespace redco {

struct PlanOptions {
  bool json = false;
  bool explain = false;
  std::string show;  // "graph", "program", or empty
  Path html;         // these two are empty for none
  Path trace;
};

struct DataOptions {
  bool json = false;
  bool prepare = false;
  std::optional<int64_t> limit;
};

struct PredictFiles {
  Path input;
  Path output;
};

int run_data(const JobArguments& arguments, const DataOptions& flags);
int run_plan(const JobArguments& arguments, const PlanOptions& options, const StartOptions& start);
int run_train(const JobArguments& arguments, const StartOptions& options);
int run_eval(const JobArguments& arguments, bool json);
int run_predict(const JobArguments& arguments, const PredictFiles& files);
int run_chat(const JobArguments& arguments);
int run_serve(const JobArguments& arguments, const Path& socket);
int run_export(const Path& source, const Path& output, const ExportOptions& options);
int run_profile(const JobArguments& arguments, const Path& output);
int run_doctor();

}  // namespace redco
