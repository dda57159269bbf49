#include "tests/harness/random_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/activation.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/cross_entropy.h"
#include "core/ir/ops/fused/dropout.h"
#include "core/ir/ops/fused/norm.h"
#include "core/ir/ops/fused/rotary.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/order.h"
#include "core/ir/ops/random.h"
#include "core/ir/ops/softmax.h"
#include "core/ir/ops/sources.h"
#include "tests/harness/compact_state.h"

namespace redco {
namespace {

// Each block starts a pool of values with the residual stream, adds to the pool by random moves, and adds some of it
// back to the stream. Every move keeps values near 1 in size, and is continuous in the weights.
class GraphDrawer {
 public:
  GraphDrawer(Dice& dice, DType precision, int most_rows) : dice_(dice), precision_(precision), most_rows_(most_rows) {}

  RandomGraph run() && {
    graph_.begin_block("input", Block::Kind::input);
    const Value ids = integers({batch_, seq_}, 0, 8);
    key_ = integers({{"half", 2}}, -1000, 1000);
    Value x = lookup(weight({{"word", 9}, hidden_}), ids) + data(stream_);
    for (int layer = dice_.between(1, 3); layer > 0; --layer) {
      graph_.begin_block(fresh("layer"), Block::Kind::layer);
      x = block(x, dice_.between(1, 4));
    }
    graph_.begin_block("loss", Block::Kind::loss);
    graph_.results = {{"loss", loss(block(x, dice_.between(0, 2))).id}};
    return {std::move(graph_), std::move(tensors_), batch_.size};
  }

 private:
  std::string fresh(std::string_view stem) { return fmt::format("{}{}", stem, ++names_); }
  Dim fresh_dim(int64_t size) { return {Symbol(fresh("d")), size}; }

  std::string filled(std::string_view stem, const Shape& shape, const std::function<float()>& element) {
    std::string name = fresh(stem);
    std::generate_n(std::back_inserter(tensors_[name]), element_count(shape), element);
    return name;
  }

  Value data(const Shape& shape) {
    return input(graph_, Symbol(filled("x", shape, [&] { return dice_.signed_fraction(); })), {DType::f32, shape});
  }

  Value integers(const Shape& shape, int64_t least, int64_t most) {
    return input(graph_, Symbol(filled("i", shape, [&] { return dice_.between(least, most); })), {DType::i32, shape});
  }

  // Now and then one that is tied to an earlier use.
  Value weight(const Shape& shape) {
    const auto same = std::ranges::find(weights_, shape, &Value::shape);
    if (same != weights_.end() && dice_.one_in(2)) return *same;
    return weights_.emplace_back(state(graph_, {filled("w", shape, [&] { return dice_.signed_fraction(); })}, shape));
  }

  Shape some_of(Shape dims) {
    std::erase_if(dims, [&](const Dim&) { return dice_.one_in(2); });
    return dims;
  }

  Shape shuffled(Shape dims) {
    for (int64_t at = 1; at < std::ssize(dims); ++at) std::swap(dims[at], dims[dice_.between(0, at)]);
    return dims;
  }

  static bool is_small(const Shape& shape) { return shape.size() <= 4 && element_count(shape) <= 3000; }
  static Shape both(const Shape& a, const Shape& b) { return concat(a, without(b, a)); }

  // One with some dimensions, which may be from an earlier block.
  Value pick() {
    const Value value = dice_.one_in(8) && !earlier_.empty() ? dice_.one_of(earlier_)
                        : dice_.one_in(2)                    ? pool_.back()
                                                             : dice_.one_of(pool_);
    return value.shape().empty() ? pool_[0] : value;
  }

  Value pick_beside(Value other) {
    const Value value = dice_.one_of(pool_);
    return is_small(both(other.shape(), value.shape())) ? value : other;
  }

  Value pick_for_maximum() { return precision_ == DType::f32 ? pick() : Value(data(stream_) * weight({hidden_})); }

  Expr expression(const Expr& a, const Expr& b, int depth) {
    if (depth == 0) return dice_.one_in(2) ? a : b;
    const Expr x = expression(a, b, depth - 1);
    const Expr y = expression(b, a, dice_.between(0, depth - 1));
    switch (dice_.between(0, 9)) {
      case 0: return (x + y) * 0.7;
      case 1: return (x - y) / 1.5;
      case 2: return tanh(x) * y;
      case 3: return x / (2 + y * y);
      case 4: return sqrt(1 + x * x) - 1 + erf(y) / 2;
      case 5: return log(1 + x * x) * sigmoid(y);
      case 6: return exp(-(x * x)) * y;
      case 7: return log1p(sigmoid(x)) - y / 2;
      case 8: return where(less(iota(graph_, hidden_) / 2 * 2, iota(graph_, hidden_)), x, y);
      default: return x * uniform(key_, ++names_, {batch_});
    }
  }

  Value elementwise() {
    const Value a = pick();
    const Value b = dice_.one_in(3) ? weight(some_of(without(a.shape(), {batch_}))) : pick_beside(a);
    return dice_.one_in(4) ? a + b : Value(expression(Value(expression(a, b, 1)), b, dice_.between(1, 4)));
  }

  Value kinked() {
    const Value a = pick_for_maximum();
    const Value b = weight(some_of(without(a.shape(), {batch_})));
    return dice_.one_in(2) ? maximum(a, b) + minimum(a, 0.3) : where(less(a, 0), a * 0.1, a);
  }

  Value product(Value a, Value b, const Shape& result) {
    const auto terms = static_cast<double>(element_count(without(both(a.shape(), b.shape()), result)));
    const Value y = contract(a, b, result);
    return dice_.one_in(4) && terms < 8 ? y : Value(y / std::sqrt(terms));
  }

  Value linear() {
    const Value x = pick();
    const Shape summed = some_of(without(x.shape(), {batch_}));
    const Shape made{has_dim(x.shape(), hidden_.name) ? fresh_dim(dice_.between(1, 9)) : hidden_};
    const Shape kept = some_of(without(x.shape(), concat(summed, {batch_})));
    const Value y =
        product(x, weight(shuffled(concat(concat(summed, made), kept))), concat(without(x.shape(), summed), made));
    return dice_.one_in(2) ? y + weight(made) : y;
  }

  // As attention compares tokens, and in-batch negatives compare rows.
  Value pairs() {
    const Value a = pick();
    Value b = pick_beside(a);
    if (!b.shape().empty() && dice_.one_in(2)) {
      const Dim dim = dice_.one_of(b.shape());
      b = rename(b, dim.name, fresh_dim(dim.size).name);
    }
    const Shape all = both(a.shape(), b.shape());
    return product(a, b, shuffled(without(all, some_of(shared(a.shape(), b.shape())))));
  }

  Value statistic() {
    const bool takes_maximum = dice_.one_in(3);
    const Value x = takes_maximum ? pick_for_maximum() : pick();
    const Shape kept = some_of(x.shape());
    const Value total = takes_maximum ? max_to(x, kept) : mean_to(x, kept);
    if (dice_.one_in(3)) keep_running_mean(total);
    return dice_.one_in(3) ? total : Value((x - total) / sqrt(mean_to(x * x, kept) + 0.5));
  }

  void keep_running_mean(Value x) {
    const auto type = static_cast<StorageType>(dice_.between(0, x.shape().empty() ? 1 : 2));
    const CompactState mean = compact_state(graph_, {fresh("mean"), StateKind::optimizer}, x.shape(), type);
    store(mean, 0.5 * load(mean) + x);
  }

  Value ordered() {
    const bool takes_top = dice_.one_in(2);
    const Value x = takes_top ? pick_for_maximum() : pick();
    const Dim dim = dice_.one_of(x.shape());
    if (takes_top)
      return gather(x, dim.name, top_k(x, dim.name, fresh_dim(dice_.between(1, std::min<int64_t>(dim.size, 3)))));
    return cumulative_sum(x, dim.name, dice_.one_in(2)) / std::sqrt(dim.size);
  }

  Value indexed() {
    const Value x = pick();
    const Dim dim = dice_.one_of(x.shape());
    const Shape together = some_of(without(x.shape(), {dim}));
    const Dim made = dice_.one_in(3) ? dim : fresh_dim(dice_.between(1, 6));
    if (dice_.one_in(2)) return gather(x, dim.name, integers(shuffled(concat(together, {made})), -1, dim.size));
    const Value ids = integers(shuffled(concat(together, {dim})), -1, made.size);
    return tanh(scatter(x, concat(without(x.shape(), {dim}), {made}), made.name, ids));
  }

  Value sliced() {
    const Value x = pick();
    const Dim dim = dice_.one_of(x.shape());
    const int64_t cut = dice_.between(1, dim.size);
    if (cut == 2 && x.shape().size() < 4) {
      const Symbol part = fresh_dim(1).name;
      const Value both = tanh(stack({x, x * x}, part));
      return select(both, part, 1) - select(both, part, 0);
    }
    switch (dice_.between(0, 3)) {
      case 0: return slice(x, dim.name, dim.size - 1, dim.size, -1);
      case 1: return pad(tanh(slice(x, dim.name, dim.size - cut, cut)), dim.name, 0, dim.size - cut);
      case 2: return rename(concatenate({slice(x, dim.name, 0, cut), x * x}, dim.name), dim.name, fresh_dim(1).name);
      default: return window(x, dim.name, {dim, fresh_dim(2), dice_.between(1, 2), dice_.between(1, 2), 1});
    }
  }

  Value fused() {
    Value x = pick();
    x = broadcast(x, shuffled(x.shape()));
    const Dim last = x.shape().back();
    switch (dice_.between(0, 3)) {
      case 0: return normalize({dice_.one_in(2), 0.5F}, x, weight({last}), dice_.one_in(2) ? weight({last}) : Value{});
      case 1:
        return activate(static_cast<Nonlinearity>(dice_.between(0, 2)), x, dice_.one_in(2) ? Value(tanh(x)) : Value{});
      case 2: return drop({0.25F, static_cast<uint64_t>(++names_)}, x, key_);
      default: return masked_softmax(x, dice_.one_of(x.shape()).name).probabilities;
    }
  }

  Value attention() {
    const Dim kv = fresh_dim(dice_.between(1, 2));
    const Dim head_dim = fresh_dim(4);
    const auto heads = [&](const Shape& dims) {
      return product(pool_[0], weight(concat(dims, {hidden_})), concat({batch_, seq_}, dims));
    };
    const Value angles = data({fresh_dim(5), fresh_dim(2), fresh_dim(dice_.between(1, 2))});
    const Rotary rotary{dice_.one_in(2), dice_.one_in(2)};
    const Value q =
        rotate(rotary, heads({kv, fresh_dim(dice_.between(1, 2)), head_dim}), integers({batch_, seq_}, 0, 4), angles);
    const Attention op{.scale = 0.5F, .mask = {dice_.one_in(2), dice_.between(0, 2)}};
    const Value y = attend(op, {q, heads({kv, head_dim}), heads({kv, head_dim})});
    return product(y, weight(concat({hidden_}, without(y.shape(), stream_))), stream_);
  }

  Value block(Value x, int moves) {
    constexpr Value (GraphDrawer::*kMoves[])() = {
        &GraphDrawer::elementwise, &GraphDrawer::elementwise, &GraphDrawer::kinked,    &GraphDrawer::linear,
        &GraphDrawer::linear,      &GraphDrawer::pairs,       &GraphDrawer::statistic, &GraphDrawer::ordered,
        &GraphDrawer::indexed,     &GraphDrawer::sliced,      &GraphDrawer::fused,     &GraphDrawer::attention};
    earlier_.insert(earlier_.end(), pool_.begin(), pool_.end());
    pool_ = {x};
    for (; moves > 0; --moves) {
      const Value made = (this->*kMoves[dice_.between(0, std::ssize(kMoves) - 1)])();
      if (is_small(made.shape())) pool_.push_back(made);
    }
    const Value last = in_stream(pool_.back());
    return tanh(add({x, last, in_stream(dice_.one_of(pool_))}) * 0.5);
  }

  Value in_stream(Value value) {
    const Shape extra = without(value.shape(), stream_);
    return extra.empty() ? value : product(value, weight(extra), shared(stream_, value.shape()));
  }

  Value loss(Value x) {
    const Dim vocab{kVocabDim, dice_.between(2, 11)};
    const Value losses = cross_entropy(product(x, weight({vocab, hidden_}), {batch_, seq_, vocab}),
                                       integers({batch_, seq_}, 0, vocab.size - 1));
    switch (dice_.between(0, 3)) {
      case 0: {  // as DPO: a function of each row's sum over its tokens
        const Value margin = sum_to(losses * data({batch_, seq_}), {batch_}) / 2;
        return mean_to(log1p(exp(margin)), {}) + mean_to(losses, {});
      }
      case 1: {  // in-batch negatives
        const Value embedding = mean_to(x, {batch_, hidden_});
        const Dim other{"other", batch_.size};
        const Value scores = contract(embedding, rename(tanh(embedding * weight({hidden_})), batch_.name, other.name));
        return mean_to(cross_entropy(scores, iota(graph_, batch_)), {}) + mean_to(losses, {});
      }
      default: return mean_to(losses, {});
    }
  }

  Dice& dice_;
  DType precision_;
  int most_rows_;
  const Dim batch_{kBatchDim, std::min(most_rows_, dice_.one_in(4) ? dice_.between(10, 24) : dice_.between(1, 7))};
  const Dim seq_{kSequenceDim, dice_.between(2, 6)};
  const Dim hidden_{"hidden", dice_.between(2, 6)};
  const Shape stream_{batch_, seq_, hidden_};
  Graph graph_;
  NamedTensors tensors_;
  int names_ = 0;
  Value key_;
  std::vector<Value> weights_, pool_, earlier_;
};

}  // namespace

RandomGraph draw_graph(Dice& dice, DType precision, int most_rows) {
  return GraphDrawer(dice, precision, most_rows).run();
}

}  // namespace redco
