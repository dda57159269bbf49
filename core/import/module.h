// A user's own PyTorch module, imported from the file that torch.export.save wrote.
//
//   .pt2 ─ program.h ─ tracer.h, with the ops of aten/ ─ Trace ─ lower.h, with factors.h ─ Graph
#pragma once

#include <memory>
#include <set>

#include "core/base/file.h"
#include "core/data/dense_field.h"
#include "core/import/settings.h"
#include "core/import/trace.h"
#include "core/ir/graph.h"

namespace redco {

// A parameter or a persistent buffer. Tied ones are one.
struct ModuleWeight {
  std::vector<std::string> names;
  pt2::Sizes sizes;
  bool is_integer = false;
  bool is_parameter = false;
  bool is_trained = false;
  bool is_changed = false;  // by the forward pass
  bool is_linear = false;   // it is the weight of an nn.Linear
  int block = 0;
  std::vector<Symbol> roles;  // of its axes, after which its dimensions are named

  // For each axis, the strides at which it is cut into dimensions: {8, 24} makes 48 rows 2 x 3 x 8.
  std::vector<std::set<int64_t>> cuts;
};

struct Module {
  Path file;
  std::vector<DenseField> columns;
  std::vector<ModuleWeight> weights;
  std::vector<Block> blocks;
  pt2::Trace training, evaluation;
};

// It reads no weight. All that redco lacks for the graph is reported in one error.
std::shared_ptr<const Module> import_module(const ModuleSettings& settings);

// The outputs that have a row for each example, and so make a prediction, as fields.
std::vector<DenseField> predicted_fields(const Module& module);

// The columns that those depend on. With none, it is bad input.
std::vector<DenseField> require_columns_for_prediction(const Module& module);

}  // namespace redco
