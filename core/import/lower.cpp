#include "core/import/lower.h"

#include <algorithm>
#include <utility>

#include "core/import/fold.h"
#include "core/import/lower_steps.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/models/scope.h"

namespace redco {
namespace pt2 {
namespace {

// The lowering of both kinds recurses, so their depth is bounded.
constexpr int kMostCheapDepth = 200;
constexpr int kMostInlinedDepth = 24;

struct StepFacts {
  int uses = 0;
  int depth = 0;
  int inlined_depth = 0;
  // It follows from ids and constants alone, as a mask does. Each block makes its own, so that like layers stay alike
  // and no stage sends it.
  bool is_cheap = false;
  bool is_inlined = false;  // it is a part of its one user's expression
};

class ModuleLowering {
 public:
  ModuleLowering(Graph& graph, const Module& module, int64_t rows, ModuleUse use)
      : graph_(graph),
        module_(module),
        trace_(use == ModuleUse::training ? module.training : module.evaluation),
        use_(use),
        rows_(rows),
        factoring_(rows),
        facts_(trace_.steps.size()),
        lowered_(trace_.steps.size()) {}

  void run() {
    graph_.blocks = module_.blocks;
    std::vector<std::pair<std::string, int>> outputs = trace_.outputs;
    std::erase_if(outputs, [&](const auto& output) {
      const Sizes& sizes = trace_.steps[output.second].sizes;
      return use_ == ModuleUse::prediction ? !has_row_for_each_example(sizes) : product_of(sizes) != 1;
    });
    std::vector<int> roots;
    for (const auto& [name, id] : outputs) roots.push_back(id);
    for (const auto& [weight, id] : trace_.assignments) roots.push_back(id);
    const std::vector<bool> is_needed = find_needed(trace_, roots);
    find_facts(roots, is_needed);

    for (int id = 0; id < std::ssize(trace_.steps); ++id) {
      const Step& step = trace_.steps[id];
      if (!is_needed[id] || facts_[id].is_cheap || facts_[id].is_inlined || step.as<Weight>() != nullptr ||
          step.as<Column>() != nullptr)
        continue;
      enter_block(step.block, id, is_needed);
      lowered_[id] = lower(id);
    }
    for (const auto& [name, id] : outputs) add_output(name, id);
    for (const auto& [weight, id] : trace_.assignments) add_assignment(weight, id);
  }

  const std::vector<CutWish>& wishes() const { return factoring_.wishes; }
  const std::set<int>& whole_columns() const { return whole_columns_; }

 private:
  // Its terms can be added where they lie, and by the kernels that make them.
  bool is_plain_sum(const Step& step) const {
    const auto is_term = [&](int input) {
      return trace_.steps[input].sizes == step.sizes || trace_.steps[input].is_view();
    };
    return step.as<Mapped>() != nullptr && step.as<Mapped>()->code == Code::add && !step.is_integer &&
           std::ranges::all_of(step.inputs, is_term);
  }

  void find_facts(const std::vector<int>& roots, const std::vector<bool>& is_needed) {
    for (const int root : roots) facts_[root].uses += 2;
    for (size_t id = 0; id < facts_.size(); ++id) {
      for (const int input : trace_.steps[id].inputs) facts_[input].uses += is_needed[id] ? 1 : 0;
    }
    for (size_t id = 0; id < facts_.size(); ++id) {
      const Step& step = trace_.steps[id];
      StepFacts& own = facts_[id];
      own.is_cheap = step.as<Weight>() == nullptr && step.as<Uniform>() == nullptr &&
                     (step.as<Column>() == nullptr || step.is_integer);
      for (const int input : step.inputs) {
        const Step& operand = trace_.steps[input];
        StepFacts& other = facts_[input];
        own.depth = std::max(own.depth, other.depth + 1);
        own.is_cheap = own.is_cheap && other.is_cheap && own.depth < kMostCheapDepth;
        if (!is_needed[id] || step.as<Mapped>() == nullptr || operand.as<Mapped>() == nullptr) continue;
        other.is_inlined = other.uses == 1 && (other.is_cheap || operand.block == step.block) &&
                           operand.sizes == step.sizes && !is_plain_sum(step) && !is_plain_sum(operand) &&
                           other.inlined_depth < kMostInlinedDepth;
        if (other.is_inlined) own.inlined_depth = std::max(own.inlined_depth, other.inlined_depth + 1);
      }
    }
  }

  // The loss runs in chunks of tokens, and a shift of its labels needs them all. So the block before makes those.
  void enter_block(int block, int first_step, const std::vector<bool>& is_needed) {
    if (block <= graph_.site.block) return;
    if (module_.blocks[block].kind == Block::Kind::loss) {
      graph_.site.block = block - 1;
      for (size_t id = first_step; id < facts_.size(); ++id) {
        for (const int input : trace_.steps[id].inputs) {
          if (!is_needed[id] || facts_[id].is_cheap || !facts_[input].is_cheap || number_of(input)) continue;
          facts_[input].is_inlined = false;
          cheap_.emplace(std::tuple(input, block, false), get(input));
        }
      }
    }
    graph_.site.block = block;
  }

  Named get(int id) {
    const Step& step = trace_.steps[id];
    if (const auto* weight = step.as<Weight>()) return weight_named(weight->index);
    if (!facts_[id].is_cheap && step.as<Column>() == nullptr) return lowered_[id];
    const std::tuple key(id, graph_.site.block, reads_whole_);
    const auto known = cheap_.find(key);
    return known != cheap_.end() ? known->second : cheap_.emplace(key, lower(id)).first->second;
  }

  Named lower(int id) {
    const Step& step = trace_.steps[id];
    if (const auto* column = step.as<Column>()) return column_named(column->index, step);
    if (step.as<Mapped>() != nullptr) return lower_expression(id);
    // A count over the whole batch would make the micro-batches wait for each other, so each rank takes it by itself.
    const bool counts_batch = facts_[id].is_cheap && step.as<Reduced>() != nullptr && !reads_whole_ &&
                              std::ranges::none_of(step.sizes, counts_rows) &&
                              trace_.steps[step.inputs[0]].sizes != step.sizes &&
                              is_as_small_as_ids(trace_.steps[step.inputs[0]]);
    if (counts_batch) set_reads_whole(true);
    std::vector<Named> operands;
    for (const int input : step.inputs) operands.push_back(get(input));
    Named result = lower_step(step, std::move(operands), {graph_, factoring_, rows_, random_key_});
    if (counts_batch) set_reads_whole(false);
    return result;
  }

  bool is_as_small_as_ids(const Step& step) const {
    return std::ranges::any_of(module_.columns, [&](const DenseField& column) {
      return product_of(step.sizes) <= Wide{column.width()} * kRows;
    });
  }

  void set_reads_whole(bool reads_whole) {
    reads_whole_ = reads_whole;
    factoring_.batch_name = reads_whole ? kWholeBatchDim : kBatchDim;
  }

  Named column_named(int index, const Step& step) {
    const std::vector<Factors> axes =
        factoring_.fresh(step.sizes, step.is_integer && step.sizes.size() == 2 ? kSequenceDim : "place");
    const std::string& name = module_.columns[index].name;
    if (reads_whole_) whole_columns_.insert(index);
    return {input(graph_, Symbol(reads_whole_ ? whole_input_of(name) : column_input_of(name)),
                  {step.is_integer ? DType::i32 : DType::f32, factoring_.shape_of(axes)}),
            axes};
  }

  Named weight_named(int index) {
    const auto [known, is_new] = weights_.try_emplace(index);
    Named& named = known->second;
    if (!is_new) return named;
    const ModuleWeight& weight = module_.weights[index];
    Shape shape;
    for (int axis = 0; axis < std::ssize(weight.sizes); ++axis) {
      // Only a feed-forward network's own dimension has its name, and heads are none.
      const bool has_heads = weight.roles[axis] == kFeedForwardDim && !weight.cuts[axis].empty();
      Factors& factors = named.axes.emplace_back();
      int64_t stride = weight.sizes[axis];
      for (const int64_t size : sizes_between(weight.cuts[axis], weight.sizes[axis])) {
        Factor& factor =
            factors.emplace_back(factoring_.fresh(size, has_heads ? "head" : weight.roles[axis], shape).at(0));
        factor = {factor.name, factor.role, size, index, axis, stride /= size};
      }
    }
    const Shape held = shape.empty() ? Shape{{"unit", 1}} : shape;  // a state has at least one dimension
    const bool is_fixed = !weight.is_trained && !weight.is_changed;
    const StateInfo info{
        .name = weight.names[0],
        .kind = weight.is_changed ? StateKind::statistic : StateKind::parameter,
        .stored = StoredAs{weight.names[0], weight.sizes, 0, dense_strides(held), !weight.is_parameter},
        .decays = weight.sizes.size() > 1,
        .is_frozen = is_fixed,
        .is_base = is_fixed,
        .is_bare = !weight.is_linear,
        .is_buffer = !weight.is_parameter};
    const int block = std::exchange(graph_.site.block, weight.block);
    named.value =
        reshape(states_[index] = state(graph_, info, held, weight.is_integer ? DType::i32 : DType::f32), shape);
    graph_.site.block = block;
    return named;
  }

  std::optional<Expr> number_of(int id) const {
    const Step& step = trace_.steps[step_under(id)];
    if (const auto* count = step.as<Count>()) return Expr(size_for_rows(count->size, rows_));
    if (step.as<Literal>() == nullptr || step.as<Literal>()->words.size() != 1) return std::nullopt;
    const double number = number_in(step.as<Literal>()->words[0], step.is_integer);
    return step.is_integer ? Expr(static_cast<int64_t>(number)) : Expr(number);
  }

  int step_under(int id) const { return trace_.steps[id].as<Reshaped>() != nullptr ? trace_.steps[id].inputs[0] : id; }

  void find_leaves(int id, std::vector<int>& leaves) const {
    for (const int input : trace_.steps[id].inputs) {
      if (facts_[input].is_inlined) {
        find_leaves(input, leaves);
      } else if (!number_of(input) && std::ranges::count(leaves, input) == 0) {
        leaves.push_back(input);
      }
    }
  }

  Expr expression_of(int id, const std::map<int, Value>& leaves) const {
    const Step& step = trace_.steps[id];
    std::vector<Expr> operands;
    for (const int input : step.inputs) {
      const std::optional<Expr> number = number_of(input);
      operands.push_back(number ? *number
                                : (leaves.contains(input) ? Expr(leaves.at(input)) : expression_of(input, leaves)));
    }
    return step_of({step.as<Mapped>()->code, trace_.steps[step.inputs.back()].is_integer}, std::move(operands));
  }

  Named lower_expression(int id) {
    const Step& step = trace_.steps[id];
    std::vector<int> ids;
    find_leaves(id, ids);
    std::ranges::stable_sort(ids, std::greater(), [&](int leaf) { return product_of(trace_.steps[leaf].sizes); });
    std::vector<Named> operands;
    for (const int leaf : ids) operands.push_back(get(leaf));
    const std::string letters = letters_for(step.sizes.size());
    Factoring::Labelled axes = factoring_.align(operands, std::vector(operands.size(), letters));
    Named result;
    for (const char letter : letters) result.axes.push_back(axes[letter]);
    Shape shape = factoring_.shape_of(result.axes);
    if (!operands.empty() && operands[0].value.shape().size() == shape.size()) shape = operands[0].value.shape();
    std::map<int, Value> leaves;
    for (size_t index = 0; index < ids.size(); ++index) leaves[ids[index]] = operands[index].value;
    result.value =
        is_plain_sum(step) && operands.size() == 2 && operands[0].value.shape() == shape
            ? add({operands[0].value, operands[1].value})
            : pointwise(graph_, expression_of(id, leaves), {step.is_integer ? DType::i32 : DType::f32, shape});
    return result;
  }

  void add_output(const std::string& name, int id) {
    std::vector<Named> alone{get(id)};
    factoring_.align(alone, {letters_for(alone[0].axes.size())});
    const auto as_floats = [&](Value x) { return broadcast(cast(x, DType::f32), factoring_.shape_of(alone[0].axes)); };
    const Value value = alone[0].value;
    if (use_ != ModuleUse::prediction) return graph_.results.push_back({Symbol(name), as_floats(value).id});
    if (!trace_.steps[id].is_integer) return output(Symbol(name), as_floats(value));
    const Value high = value / kHighUnit;
    output(Symbol(name), as_floats(value - high * kHighUnit));
    output(Symbol(high_output_of(name)), as_floats(high));
  }

  // A step whose numbers are not finite is skipped, and must leave no trace here either.
  void add_assignment(int weight, int id) {
    const Named held = weight_named(weight);
    graph_.site.block = std::max(trace_.steps[id].block, module_.weights[weight].block);
    std::vector<Named> both{held, get(id)};
    factoring_.align(both, std::vector(2, letters_for(held.axes.size())));
    const Value next = both[1].value;
    assign(states_.at(weight),
           is_integer(next.dtype()) ? next : Value(where(less(maximum(next, -next), HUGE_VAL), next, held.value)));
  }

  Graph& graph_;
  const Module& module_;
  const Trace& trace_;
  ModuleUse use_;
  int64_t rows_;
  Factoring factoring_;
  std::vector<StepFacts> facts_;
  std::vector<Named> lowered_;
  std::map<std::tuple<int, int, bool>, Named> cheap_;  // by step, block, and whether it is of the whole batch
  std::map<int, Named> weights_;
  std::map<int, Value> states_;
  bool reads_whole_ = false;
  std::set<int> whole_columns_;
  Value key_;
  std::function<Value()> random_key_ = [this] { return key_ ? key_ : key_ = add_dropout_key(graph_); };
};

}  // namespace
}  // namespace pt2

void add_module(Graph& graph, const Module& module, int64_t rows, ModuleUse use) {
  pt2::ModuleLowering(graph, module, rows, use).run();
}

void settle_lowering(Module& module) {
  constexpr int kMostPasses = 6;
  constexpr size_t kMostCuts = 3;
  constexpr int64_t kAnyRows = 2;
  bool has_changed = true;
  for (int pass = 0; pass < kMostPasses && std::exchange(has_changed, false); ++pass) {
    for (const ModuleUse use : {ModuleUse::training, ModuleUse::evaluation, ModuleUse::prediction}) {
      Graph graph;
      pt2::ModuleLowering lowering(graph, module, kAnyRows, use);
      lowering.run();
      for (const int column : lowering.whole_columns()) module.columns[column].is_read_whole = true;
      for (const auto& [weight, axis, stride] : lowering.wishes()) {
        std::set<int64_t>& cuts = module.weights[weight].cuts[axis];
        if (cuts.size() < kMostCuts && pt2::suits_cuts(cuts, stride)) has_changed |= cuts.insert(stride).second;
      }
    }
  }
}

}  // namespace redco
