// Muon (Jordan and others, 2024): momentum, made orthogonal by five Newton-Schulz iterations.
//
// It is torch.optim.Muon with adjust_lr_fn="match_rms_adamw", so that one learning rate suits both it and AdamW.
#include <algorithm>
#include <cmath>
#include <map>

#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/optim/optimizer.h"

namespace redco {
namespace {

constexpr double kMomentum = 0.95;
constexpr double kLeastNorm = 1e-7;
constexpr int kIterations = 5;
// Each iteration takes a singular value s to a s + b s^3 + c s^5.
constexpr double kA = 3.4445;
constexpr double kB = -4.7750;
constexpr double kC = 2.0315;

// A matrix of the model's files may be several parameters side by side, as GPT-2's queries, keys and values are.
using MatrixParts = std::vector<Trained>;

// An embedding is a matrix too, but no product reads it.
bool is_layer_matrix(const Trained& trained, const std::vector<std::vector<NodeId>>& users) {
  const Graph& graph = *trained.parameter.graph;
  return trained.info.stored && trained.info.stored->tensor_sizes.size() == 2 &&
         graph.blocks[trained.site.block].kind == Block::Kind::layer &&
         std::ranges::any_of(users[trained.parameter.id], [&](NodeId id) { return graph.nodes[id].op.has_flops(); });
}

// The dimensions of the matrix's rows or of its columns: the shorter of the two that each part has whole.
Shape short_side(const Trained& part) {
  const StoredAs& stored = part.info.stored.value();
  const Shape shape = part.parameter.shape();
  Shape rows;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (stored.strides[dim] >= stored.tensor_sizes[1]) rows.push_back(shape[dim]);
  }
  const Shape columns = without(shape, rows);
  const bool has_all_rows = element_count(rows) == stored.tensor_sizes[0];
  const bool has_all_columns = element_count(columns) == stored.tensor_sizes[1];
  return has_all_rows && (!has_all_columns || element_count(rows) <= element_count(columns)) ? rows : columns;
}

// Brings the singular values of the matrix with these parts near to 1.
std::vector<Value> orthogonalized(std::vector<Value> parts, const Shape& side) {
  const Shape other = with_suffix(side, "_other");
  const Shape inner = with_suffix(side, "_inner");
  const Shape square = concat(side, other);

  std::vector<Value> squares;
  for (const Value part : parts) squares.push_back(sum_to(part * part, {}));
  const Value norm = maximum(sqrt(add(squares)), kLeastNorm);
  for (Value& part : parts) part = part / norm;

  for (int iteration = 0; iteration < kIterations; ++iteration) {
    std::vector<Value> renamed;
    std::vector<Value> terms;
    for (const Value part : parts)
      terms.push_back(contract(part, renamed.emplace_back(rename(part, side, other)), square));
    const Value gram = add(terms);
    const Value left = rename(gram, other, inner);
    const Value polynomial = kB * gram + kC * contract(left, rename(gram, side, inner), square);
    for (size_t at = 0; at < parts.size(); ++at) {
      parts[at] = kA * parts[at] + contract(polynomial, renamed[at], parts[at].shape());
    }
  }
  return parts;
}

void update_matrix(const MatrixParts& parts, const StepScalars& scalars, const JobSpec& spec) {
  Graph& graph = *parts[0].parameter.graph;
  graph.site = parts[0].site;
  const Expr is_applied = equal(scalars.gradient_factor, scalars.gradient_factor);

  std::vector<Value> directions;
  for (const Trained& part : parts) {
    const Value momentum = state(graph, {part.info.name + "/momentum", StateKind::optimizer}, part.parameter.shape());
    const Expr gradient = part.gradient * scalars.gradient_factor;
    const Value next = where(is_applied, momentum + (1 - kMomentum) * (gradient - momentum), momentum);
    assign(momentum, next);
    directions.push_back(gradient + kMomentum * (next - gradient));  // Nesterov's look ahead
  }
  directions = orthogonalized(directions, short_side(parts[0]));

  const double gain = 0.2 * std::sqrt(std::ranges::max(parts[0].info.stored.value().tensor_sizes));
  const StepScalars scaled{where(is_applied, gain, NAN), scalars.learning_rate, scalars.step};
  for (size_t at = 0; at < parts.size(); ++at)
    add_update({parts[at].parameter, directions[at], parts[at].info, parts[at].site}, Update::Rule::sgd, scaled, spec);
}

}  // namespace

std::vector<Trained> add_muon(const std::vector<Trained>& all, const StepScalars& scalars, const JobSpec& spec) {
  const std::vector<std::vector<NodeId>> users = find_users(*scalars.step.graph);
  std::vector<Trained> others;
  std::vector<MatrixParts> matrices;
  std::map<std::string, size_t> places;
  for (const Trained& trained : all) {
    if (!is_layer_matrix(trained, users)) {
      others.push_back(trained);
      continue;
    }
    const auto [place, is_new] = places.emplace(trained.info.stored.value().tensor, matrices.size());
    (is_new ? matrices.emplace_back() : matrices[place->second]).push_back(trained);
  }
  for (const MatrixParts& parts : matrices) update_matrix(parts, scalars, spec);
  return others;
}

}  // namespace redco
