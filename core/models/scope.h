// A module's path within a model, such as model.layers.3.mlp, under which its parameters are named.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "core/ir/graph.h"
#include "core/ir/ops/arithmetic.h"

namespace redco {

// The input that holds a step's random key.
constexpr const char* kDropoutKeyInput = "dropout_key";
Value add_dropout_key(Graph& graph);

// What a mixture's routers leave for the end of a training step.
struct RouterTally {
  bool wants_balance = false;
  // With that, for each token and expert: how many layers chose it, and the sum of their probabilities of it.
  Value choices, probabilities;
  int64_t choices_of_token = 0;
  std::vector<Value> loads;       // for each layer: the tokens of each expert, over the whole batch
  Value balance_loss, imbalance;  // made from those
};

class Scope {
 public:
  // Outside training, there is no dropout.
  Scope(Graph& graph, bool is_training);

  Scope operator/(std::string_view name) const;
  Scope operator/(int64_t index) const { return *this / std::to_string(index); }

  Scope root() const;
  RouterTally& routers() const { return shared_->routers; }
  Graph& graph() const { return *shared_->graph; }
  const std::string& path() const { return path_; }

  bool is_training() const { return shared_->is_training; }
  bool has_dropout() const { return is_training() && allows_dropout_; }

  // The same scope, for a loss that compares texts, which dropout would blur.
  Scope without_dropout() const;

  // The same scope, for a head whose parameters a model's files may lack.
  Scope as_new_head() const;

  // The same scope, for weights that are no nn.Linear's.
  Scope as_bare() const;

  // Starts a block with this scope's name, and returns the scope.
  Scope begin_block(Block::Kind kind) const;

  // The parameter with this scope's name. Asking for it again gives the same one, which is how weights are tied.
  // By default the files keep it as a vector, or as a matrix whose rows are its first `row_dims` dimensions.
  Value parameter(const Shape& shape, const Init& start, size_t row_dims = 1) const;
  Value parameter_part(std::string_view part, const Shape& shape, const Init& start, StoredAs stored) const;

  // A parameter that is never trained. The files keep it as a matrix of one row, or lack it, and then it is zeros.
  Value fixed_row(Dim dim) const;

  // A vector that is never trained. It is saved in fp32, since it may not survive a rounding.
  Value buffer(Dim dim, float start) const;

  // A tensor that is a function of its coordinates, made once. Its name has its sizes, since graphs share states by
  // name.
  Value constant(const TensorType& type, FormulaInit formula) const;

  // Made on first use.
  Value dropout_key() const;

  // A hash of the path, which gives each module its own stream of random numbers.
  uint64_t random_site() const;

 private:
  struct Shared {
    Graph* graph = nullptr;
    bool is_training = false;
    std::map<std::string, Value> parameters;
    Value dropout_key;
    RouterTally routers;
  };

  std::shared_ptr<Shared> shared_;
  std::string path_;
  bool may_be_new_ = false;
  bool is_bare_ = false;
  bool allows_dropout_ = true;
};

// Row-major.

}  // namespace redco
