#include "core/import/lower_steps.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/hash.h"
#include "core/import/fold.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/cross_entropy.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/order.h"
#include "core/ir/ops/random.h"
#include "core/ir/ops/sources.h"

namespace redco::pt2 {
namespace {

constexpr const char* kPlainRole = "place";

bool is_state(Value x) { return x.graph->state_of(x.graph->producer(x.id)) != nullptr; }

class StepLowering {
 public:
  StepLowering(const Step& step, std::vector<Named> operands, const StepSetting& setting)
      : step_(step),
        in_(std::move(operands)),
        setting_(setting),
        graph_(setting.graph),
        factoring_(setting.factoring) {}

  template <typename Other>
  Named operator()(const Other& /*op*/) {
    fail_internal("a step of kind {} has no lowering of its own", step_.op.index());
  }

  // A constant is held whole, so that all its users can share it. Its integers start as floats, and so go in halves.
  Named operator()(const Literal& op) {
    constexpr int kHalf = 1 << 16;
    const std::vector<Factors> axes = factoring_.fresh(step_.sizes, kPlainRole);
    const TensorType type{dtype(), factoring_.shape_of(axes)};
    const double first = number_in(op.words.at(0), step_.is_integer);
    if (op.words.size() == 1)
      return {pointwise(graph_, step_.is_integer ? Expr(static_cast<int64_t>(first)) : Expr(first), type), axes};
    const auto words = std::make_shared<const Words>(op.words);
    const uint64_t digest =
        hash_bytes({reinterpret_cast<const char*>(words->data()), words->size() * sizeof(uint32_t)});
    const auto held = [&](std::string_view part, const std::function<double(uint32_t)>& number) {
      const std::string name = fmt::format("constant:{}{}", digest_text(digest), part);
      const FormulaInit formula{
          [=](std::span<const int64_t> at) { return static_cast<float>(number((*words)[at[0]])); }};
      const TensorType flat{type.dtype, {{"element", std::ssize(*words)}}};
      const auto known = std::ranges::find(graph_.states, name, &StateInfo::name);
      if (known == graph_.states.end())
        return reshape(state(graph_, {name, StateKind::constant, formula}, flat.shape, flat.dtype), type.shape);
      return reshape(graph_.add(State{static_cast<int>(known - graph_.states.begin())}, {}, flat), type.shape);
    };
    if (!step_.is_integer) return {held("", [](uint32_t word) { return number_in(word, /*is_integer=*/false); }), axes};
    const Value low = held(" low", [](uint32_t word) { return static_cast<int32_t>(word) % kHalf; });
    if (std::ranges::all_of(*words, [](uint32_t word) { return static_cast<int32_t>(word) / kHalf == 0; }))
      return {low, axes};
    return {
        held(" high", [](uint32_t word) { return std::trunc(static_cast<int32_t>(word) / double{kHalf}); }) * kHalf +
            low,
        axes};
  }

  Named operator()(const Count& op) {
    return {pointwise(graph_, size_for_rows(op.size, setting_.rows), {DType::i32, {}})};
  }

  Named operator()(const Iota& /*op*/) {
    const std::vector<Factors> axes = factoring_.fresh(step_.sizes, kPlainRole);
    Expr index = 0;
    for (const Dim& dim : factoring_.shape_of(axes)) index = index * dim.size + iota(graph_, dim);
    return {pointwise(graph_, index, {DType::i32, factoring_.shape_of(axes)}), axes};
  }

  Named operator()(const Uniform& op) {
    const std::vector<Factors> axes = factoring_.fresh(step_.sizes, kPlainRole);
    const Shape shape = factoring_.shape_of(axes);
    return {reshape(uniform(setting_.random_key(), op.site, shape.empty() ? Shape{{"unit", 1}} : shape), shape), axes};
  }

  Named operator()(const Reshaped& /*op*/) { return factoring_.reshaped(in_[0], step_.sizes); }

  Named operator()(const Permuted& op) {
    Named result{in_[0].value};
    for (const int axis : op.order) result.axes.push_back(in_[0].axes[axis]);
    return result;
  }

  Named operator()(const Expanded& /*op*/) {
    Named x = in_[0];
    Shape shape = x.value.shape();
    for (size_t axis = x.axes.size(); axis-- > 0;) {
      Shape taken = shape;
      if (x.axes[axis].empty())
        shape = with_axis(shape, x, axis, x.axes[axis] = factoring_.fresh(step_.sizes[axis], kPlainRole, taken));
    }
    return {broadcast(x.value, shape), x.axes};
  }

  Named operator()(const Sliced& op) {
    const int64_t size = step_.sizes[op.axis];
    Named x = in_[0];
    int64_t whole = 1;
    for (const Factor& factor : x.axes[op.axis]) whole *= factor.size;
    const bool is_inside = lies_inside(op, size, whole);
    const bool is_plain = !step_.is_integer && (op.stride == 1 || size == 1);

    // One of several equal parts, as the queries of a fused projection are, may still be split within.
    const bool is_worth_a_cut = size == 1 || x.axes[op.axis].size() > 1 || x.axes[op.axis][0].weight >= 0;
    if (is_plain && is_inside && is_worth_a_cut && whole % size == 0 && op.start % size == 0 &&
        !counts_rows(whole / size)) {
      Named parts = factoring_.joined(factoring_.reshaped({x.value, {x.axes[op.axis]}}, {whole / size, size}), 0);
      x.axes[op.axis] = parts.axes[1];
      return {select(parts.value, parts.axes[0].at(0).name, op.start / size), x.axes};
    }

    x = factoring_.joined(x, op.axis);
    const Factor from = x.axes[op.axis].at(0);
    Shape shape = x.value.shape();
    const int position = find_dim(shape, from.name);
    Shape taken = shape;
    const Shape run = factoring_.shape_of(
        {x.axes[op.axis] = factoring_.fresh(size, from.role == kBatchDim ? kPlainRole : from.role, taken)});
    const bool runs_as_copy = is_plain && run.size() == 1 && !counts_rows(whole) && !counts_rows(size);
    if (runs_as_copy && (is_inside || (op.start <= 0 && op.start + size >= whole))) {
      const Dim own = std::exchange(shape[position], run[0]);
      const Op copy =
          is_inside ? Op(Select{own.name, op.start, run[0]}) : Op(SelectGrad{{run[0].name, -op.start, own}});
      return {graph_.add(copy, {x.value}, {dtype(), shape}), x.axes};
    }
    Expr index = 0;
    for (const Dim& dim : run) index = index * dim.size + iota(graph_, dim);
    const Value ids = pointwise(graph_, index * op.stride + size_for_rows(op.start, setting_.rows), {DType::i32, run});
    return {redco::gather(x.value, from.name, ids), x.axes};
  }

  Named operator()(const Joined& op) {
    factoring_.align(in_, std::vector(in_.size(), letters_for(step_.sizes.size())));
    Named result = in_[0];
    const Shape each = result.value.shape();
    Shape taken = each;
    const Factors part = factoring_.fresh(std::ssize(in_), "part", taken);
    const TensorType type{dtype(), with_axis(each, result, op.axis, part)};
    result.axes[op.axis].insert(result.axes[op.axis].begin(), part[0]);
    std::vector<Value> terms;
    for (const Named& x : in_)
      terms.push_back(graph_.add(SelectGrad{{part[0].name, std::ssize(terms)}}, {broadcast(x.value, each)}, type));
    return {add(terms), result.axes};
  }

  Named operator()(const Reduced& op) {
    Named x = in_[0];
    for (size_t axis = 0; axis < x.axes.size(); ++axis) {
      if (step_.sizes[axis] == 1) x.axes[axis].clear();
    }
    const Shape kept = shared(x.value.shape(), factoring_.shape_of(x.axes));
    return {op.reduction == Reduction::sum ? sum_to(x.value, kept) : max_to(x.value, kept), x.axes};
  }

  Named operator()(const Cumulated& op) {
    const Named x = factoring_.joined(in_[0], op.axis);
    return {redco::cumulative_sum(x.value, x.axes[op.axis].at(0).name), x.axes};
  }

  Named operator()(const Largest& op) {
    Named x = factoring_.joined(in_[0], op.axis);
    const Symbol choice = x.axes[op.axis].at(0).name;
    Shape taken = x.value.shape();
    const Dim count{"best", size_for_rows(step_.sizes[op.axis], setting_.rows)};
    const Value indices = top_k(x.value, choice, count);
    x.axes[op.axis] = factoring_.fresh(step_.sizes[op.axis], kPlainRole, taken);
    return {reshape(indices, concat(without(indices.shape(), {count}), factoring_.shape_of({x.axes[op.axis]}))),
            x.axes};
  }

  Named operator()(const Gathered& op) {
    // Mixed precision would copy a larger table in each step, for the few rows that are read.
    constexpr int64_t kMostNarrowedRows = int64_t{1} << 19;
    const std::string letters = letters_for(step_.sizes.size());
    std::string table = letters;
    table[op.axis] = '#';
    in_[0] = factoring_.joined(in_[0], op.axis);
    Factoring::Labelled axes = align_pair({table, letters}, /*is_second_first=*/!is_state(in_[0].value));
    const Dim row = factoring_.dim_of(axes['#'].at(0));
    const Value x = in_[0].value;
    const bool is_embedding = is_state(x) && !step_.is_integer && x.shape()[0] == row &&
                              row.size <= kMostNarrowedRows && shared(x.shape(), in_[1].value.shape()).empty();
    return named(
        is_embedding ? lookup(x, in_[1].value, op.frozen_row) : redco::gather(x, row.name, in_[1].value, op.frozen_row),
        axes, letters);
  }

  Named operator()(const Scattered& op) {
    std::string letters = letters_for(step_.sizes.size());
    Factoring::Labelled axes = factoring_.align(in_, {letters, letters});
    const Shape terms = in_[0].value.shape();
    const Dim row{"bin", size_for_rows(step_.sizes[op.axis], setting_.rows)};
    const Shape others = without(terms, factoring_.shape_of({axes[letters[op.axis]]}));
    const Shape together = shared(others, in_[1].value.shape());
    const Value sums =
        scatter(in_[0].value, concat(concat(together, {row}), without(others, together)), row.name, in_[1].value);
    Shape taken = others;
    const Shape bins =
        factoring_.shape_of({axes[letters[op.axis]] = factoring_.fresh(step_.sizes[op.axis], kPlainRole, taken)});
    return named(bins.size() == 1 ? rename(sums, row.name, bins[0].name)
                                  : reshape(sums, concat(concat(together, bins), without(others, together))),
                 axes, letters);
  }

  Named operator()(const Product& op) {
    Factoring::Labelled axes = align_pair({op.a, op.b}, /*is_second_first=*/is_state(in_[1].value));
    Named result = named({}, axes, op.result);
    const Shape kept = factoring_.shape_of(result.axes);
    Value a = in_[0].value;
    const Value b = in_[1].value;
    const Shape summed = without(shared(b.shape(), a.shape()), kept);
    // The product follows the order of its first operand, and it is better to copy that one than a weight.
    if (is_state(b) && shared(a.shape(), summed) != summed)
      a = broadcast(a, concat(without(a.shape(), summed), summed));
    const Shape both = shared(shared(a.shape(), b.shape()), kept);
    result.value = contract(
        a, b, concat(concat(both, shared(without(a.shape(), both), kept)), shared(without(b.shape(), both), kept)));
    return result;
  }

  Named operator()(const Detached& /*op*/) { return {stop_gradient(in_[0].value), in_[0].axes}; }

  Named operator()(const CrossEntropy& /*op*/) {
    const std::string letters = letters_for(step_.sizes.size());
    in_[0] = with_features_last(in_[0]);
    factoring_.align(in_, {letters, letters});
    const Shape logits = in_[0].value.shape();
    in_[0].axes.back().clear();
    return {cross_entropy(in_[0].value, broadcast(in_[1].value, without(logits, {logits.back()}))), in_[0].axes};
  }

  Named operator()(const Activation& op) {
    factoring_.align(in_, std::vector(in_.size(), letters_for(step_.sizes.size())));
    const Value x = in_[0].value;
    return {activate(op.function, x, in_.size() == 1 ? Value{} : broadcast(in_[1].value, x.shape())), in_[0].axes};
  }

  Named operator()(const Dropout& op) { return {drop(op, in_[0].value, setting_.random_key()), in_[0].axes}; }

  Named operator()(const Norm& op) {
    const Named x = with_features_last(in_[0]);
    const auto vector = [&](size_t position) {
      return position < in_.size() ? factoring_.renamed(factoring_.joined(in_[position], 0), {x.axes.back()}).value
                                   : Value{};
    };
    const Value weight = in_.size() > 1 ? vector(1) : fill(graph_, 1, {DType::f32, {x.value.shape().back()}});
    return {normalize(op, x.value, weight, vector(2)), x.axes};
  }

  Named operator()(const Rotated& op) {
    const Named x = with_features_last(factoring_.joined(in_[0], op.axis));
    const Dim position = factoring_.dim_of(x.axes[op.axis].at(0));
    Shape tokens = x.value.shape();
    tokens.resize(find_dim(tokens, position.name) + 1);
    const Value table = reshape(broadcast(in_[1].value, factoring_.shape_of(in_[1].axes)),
                                {{"position", position.size}, {"turn", 2}, {"pair", step_.sizes.back() / 2}});
    return {rotate(op.rotary, x.value, pointwise(graph_, iota(graph_, position), {DType::i32, tokens}), table), x.axes};
  }

  Named operator()(const Attention& op) {
    for (Factor& query : in_[0].axes[3]) query.role = in_[0].axes[3].size() == 1 ? Symbol(kSequenceDim) : query.role;
    Factoring::Labelled axes = with_one_factor_each({"rhgqf", "rhkf", "rhkf", "rk"});
    AttentionInputs inputs{in_slots(0, axes, "rqhgf"), in_slots(1, axes, "rkhf"), in_slots(2, axes, "rkhf")};
    if (in_.size() > 3) {
      inputs.query_segments = pointwise(graph_, 2, {DType::i32, slots(axes, "rq")});
      inputs.key_segments = in_slots(3, axes, "rk");
    }
    if (op.dropout > 0) inputs.dropout_key = setting_.random_key();
    return from_slots(attend(op, inputs), axes, "rhgqf");
  }

  Named operator()(Convolution op) {
    const bool is_transposed = op.makes == Convolution::Makes::input;
    const std::vector<std::string> letters =
        is_transposed ? std::vector<std::string>{"goabi", "rhwgo"} : std::vector<std::string>{"rhwgi", "goabi"};
    Factoring::Labelled axes = with_one_factor_each(letters);
    Shape taken = concat(in_[0].value.shape(), in_[1].value.shape());
    axes['x'] = factoring_.fresh(step_.sizes[1], "height", taken);
    axes['y'] = factoring_.fresh(step_.sizes[2], "width", taken);
    op.own_dims = slots(axes, "xy");
    return from_slots(convolve(op, in_slots(0, axes, letters[0]), in_slots(1, axes, letters[1])), axes,
                      is_transposed ? "rxygi" : "rxygo");
  }

 private:
  DType dtype() const { return step_.is_integer ? DType::i32 : DType::f32; }

  static Named named(Value value, Factoring::Labelled& axes, const std::string& letters) {
    Named result{value};
    for (const char letter : letters) result.axes.push_back(axes[letter]);
    return result;
  }

  // `shape`, with these factors just outside those of x's axes from this one on.
  Shape with_axis(Shape shape, const Named& x, size_t axis, const Factors& factors) const {
    const Shape inner = factoring_.shape_of({x.axes.begin() + axis, x.axes.end()});
    const Shape added = factoring_.shape_of({factors});
    const Shape present = shared(inner, shape);
    shape.insert(present.empty() ? shape.end() : shape.begin() + find_dim(shape, present[0].name), added.begin(),
                 added.end());
    return shape;
  }

  Factoring::Labelled align_pair(std::vector<std::string> letters, bool is_second_first) {
    const auto swap = [&] {
      if (!is_second_first) return;
      std::swap(in_[0], in_[1]);
      std::swap(letters[0], letters[1]);
    };
    swap();
    Factoring::Labelled axes = factoring_.align(in_, letters);
    swap();
    return axes;
  }

  Named with_features_last(Named x) {
    x = factoring_.joined(x, x.axes.size() - 1);
    const Shape features = factoring_.shape_of({x.axes.back()});
    return {broadcast(x.value, concat(without(x.value.shape(), features), features)), x.axes};
  }

  // The rest is for the ops that take a fixed list of dimensions, some of which may have size 1.
  Factoring::Labelled with_one_factor_each(const std::vector<std::string>& letters) {
    for (Named& x : in_) {
      for (size_t axis = 0; axis < x.axes.size(); ++axis) x = factoring_.joined(x, axis);
    }
    return factoring_.align(in_, letters);
  }

  Shape slots(Factoring::Labelled& axes, const std::string& letters) const {
    Shape shape;
    for (const char letter : letters)
      shape.push_back(axes[letter].empty() ? Dim{Symbol(fmt::format("unit_{}", letter)), 1}
                                           : factoring_.dim_of(axes[letter][0]));
    return shape;
  }

  Value in_slots(size_t operand, Factoring::Labelled& axes, const std::string& letters) const {
    return reshape(broadcast(in_[operand].value, factoring_.shape_of(named({}, axes, letters).axes)),
                   slots(axes, letters));
  }

  Named from_slots(Value value, Factoring::Labelled& axes, const std::string& letters) const {
    Named result = named(value, axes, letters);
    result.value = reshape(value, shared(value.shape(), factoring_.shape_of(result.axes)));
    return result;
  }

  const Step& step_;
  std::vector<Named> in_;
  const StepSetting& setting_;
  Graph& graph_;
  Factoring& factoring_;
};

}  // namespace

std::string letters_for(size_t rank) {
  std::string letters(rank, ' ');
  std::iota(letters.begin(), letters.end(), 'a');
  return letters;
}

Named lower_step(const Step& step, std::vector<Named> operands, const StepSetting& setting) {
  return std::visit(StepLowering(step, std::move(operands), setting), step.op);
}

}  // namespace redco::pt2
