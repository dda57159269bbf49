#include "core/import/blocks.h"

#include <algorithm>
#include <set>

namespace redco::pt2 {
namespace {

bool is_numbered(const std::string& path) {
  const size_t last = path.rfind('.') + 1;
  return last < path.size() && path.find_first_not_of("0123456789", last) == std::string::npos;
}

// The numbered modules around a call, outermost first.
std::vector<std::string> numbered_modules(const Call& call) {
  std::vector<std::string> paths;
  for (const ModuleFrame& module : call.modules) {
    if (is_numbered(module.path) && (paths.empty() || module.path.starts_with(paths.back() + ".")))
      paths.push_back(module.path);
  }
  return paths;
}

}  // namespace

std::vector<Block> find_blocks(const ExportedProgram& program) {
  std::set<std::string> parameters;
  for (const GraphInput& input : program.inputs) {
    if (input.kind == GraphInput::Kind::parameter) parameters.insert(input.tensor);
  }
  struct Uses {
    int all = 0;
    int nested = 0;  // within a numbered module of its own
  };
  std::map<std::string, Uses> uses;
  int total = 0;
  for (const Call& call : program.body.calls) {
    if (std::ranges::none_of(tensors_read_by(call), [&](const std::string& name) { return parameters.contains(name); }))
      continue;
    const std::vector<std::string> paths = numbered_modules(call);
    for (const std::string& path : paths) {
      ++uses[path].all;
      uses[path].nested += &path == &paths.back() ? 0 : 1;
    }
    ++total;
  }
  // A large one that is mostly a list itself, such as a stage of a ResNet, gives way to its children.
  constexpr int kLargeShare = 8;
  const auto is_layer = [&](const std::string& path) {
    const auto [all, nested] = uses[path];
    return all > 0 && (kLargeShare * all < total || 4 * nested < 3 * all);
  };

  std::vector<Block> blocks{{"input", Block::Kind::input}};
  std::set<std::string> seen;
  for (const Call& call : program.body.calls) {
    const std::vector<std::string> paths = numbered_modules(call);
    const auto layer = std::ranges::find_if(paths, is_layer);
    if (layer != paths.end() && seen.insert(*layer).second) blocks.push_back({*layer, Block::Kind::layer});
  }
  blocks.push_back({"output", Block::Kind::output});
  return blocks;
}

std::vector<int> blocks_of_calls(const ExportedProgram& program, const std::vector<Block>& blocks) {
  std::map<std::string, int> layers;
  for (int block = 0; block < std::ssize(blocks); ++block) {
    if (blocks[block].kind == Block::Kind::layer) layers.emplace(blocks[block].name, block);
  }
  // What comes between two layers stays with the first, and what follows the last is the output.
  std::vector<int> found;
  size_t within_layers = 0;
  for (int block = 0; const Call& call : program.body.calls) {
    for (const std::string& path : numbered_modules(call)) {
      if (!layers.contains(path) || layers.at(path) < block) continue;
      block = layers.at(path);
      within_layers = found.size() + 1;
    }
    found.push_back(block);
  }
  if (!layers.empty()) std::fill(found.begin() + within_layers, found.end(), static_cast<int>(layers.size()) + 1);
  return found;
}

int find_head(const Trace& trace) {
  for (size_t id = trace.steps.size(); id-- > 0;) {
    const Step& loss = trace.steps[id];
    if (loss.as<CrossEntropy>() == nullptr || product_of(loss.sizes) <= kRows) continue;
    int logits = loss.inputs[0];
    while (trace.steps[logits].is_view() || trace.steps[logits].as<Mapped>() != nullptr ||
           trace.steps[logits].as<Activation>() != nullptr)
      logits = std::ranges::max(trace.steps[logits].inputs, {},
                                [&](int input) { return product_of(trace.steps[input].sizes); });
    return trace.steps[logits].as<Product>() != nullptr ? logits : -1;
  }
  return -1;
}

}  // namespace redco::pt2
