#include "core/schedule/emit.h"

#include <map>
#include <numeric>
#include <utility>

#include "core/base/error.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/schedule/emit_reshard.h"
#include "core/schedule/lanes.h"
#include "core/schedule/step_ends.h"
#include "core/schedule/timetable.h"
#include "core/schedule/turnover.h"

namespace redco {
namespace {

// The rows of the global batch that each micro-batch has.
std::vector<int64_t> find_micro_batch_rows(const ShardedGraph& sharded) {
  const auto has_batch = [](const ValueInfo& value) { return has_dim(value.type.shape, kBatchDim); };
  const auto batched = std::ranges::find_if(sharded.graph.values, has_batch);
  if (batched == sharded.graph.values.end()) return {1};
  const Shape& shape = batched->type.shape;
  const int micro_batches = sharded.mesh.micro_batches();
  std::vector<int64_t> rows;
  for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
    rows.push_back(piece_of({0, shape[find_dim(shape, kBatchDim)].size}, micro_batches, micro_batch).size);
  }
  return rows;
}

// Whether micro-batches of one size differ only in their buffers and in where their rows begin. They do not if the loop
// reads or writes a tensor of the whole batch, or has split the batch under another name.
bool are_micro_batches_alike(const ShardedGraph& sharded, int64_t rows) {
  const Graph& graph = sharded.graph;
  const Dim batch{kBatchDim, rows};
  const auto is_split_plainly = [&](ValueId value) {
    const Shape& shape = graph.shape(value);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const bool is_split = sharded.layouts[value].splits[dim].set().has(kMicroBatchAxis);
      if (is_split ? shape[dim] != batch : shape[dim].name == batch.name) return false;
    }
    return true;
  };
  return std::ranges::all_of(sharded.order, [&](NodeId id) {
    return !sharded.placements[id].loops.has(kMicroBatchAxis) ||
           (std::ranges::all_of(graph.nodes[id].inputs, is_split_plainly) &&
            std::ranges::all_of(graph.nodes[id].outputs, is_split_plainly));
  });
}

Pointwise maximum_of_two() {
  using Code = ScalarStep::Code;
  return {{{.code = Code::load, .operands = {0}},
           {.code = Code::load, .operands = {1}},
           {.code = Code::maximum, .operands = {0, 1}}}};
}

Operand selected(const Operand& whole, const Select& select) {
  const int dim = find_dim(whole.view.shape(), select.dim);
  Box box = whole.box;
  box[dim] = {select.index, std::max<int64_t>(select.run.size, 1)};
  Operand part = part_of(whole, box);
  if (select.run.size > 0) {
    part.view.extents[dim].name = select.run.name;
    part.box[dim].begin = part.view.extents[dim].origin = 0;
    return part;
  }
  part.box.erase(part.box.begin() + dim);
  part.view.extents.erase(part.view.extents.begin() + dim);
  return part;
}

class Emitter {
 public:
  Emitter(const ShardedGraph& sharded, const Agenda& agenda, const Storage& storage, Target target, int rank)
      : sharded_(sharded),
        graph_(sharded.graph),
        agenda_(agenda),
        storage_(storage),
        writer_(sharded, agenda, storage, target, rank) {}

  Program run(const Strategy& strategy) && {
    const int stage = writer_.place().stage;
    for (const NodeId id : sharded_.order) {
      if (graph_.state_of(graph_.nodes[id]) != nullptr && sharded_.placements[id].stage == stage) add_state(id);
    }
    const std::vector<int64_t> micro_batch_rows = find_micro_batch_rows(sharded_);
    std::exclusive_scan(micro_batch_rows.begin(), micro_batch_rows.end(), std::back_inserter(first_rows_), int64_t{0});
    may_repeat_ =
        micro_batch_rows.size() > 2 && are_micro_batches_alike(sharded_, first_rows_.back() + micro_batch_rows.back());
    for (int sweep = 0; sweep < agenda_.sweeps; ++sweep) emit_sweep(sweep, strategy, micro_batch_rows);

    for (const Result& result : graph_.results) {
      if (sharded_.stage_of(result.value) != stage) continue;
      writer_.set_node(graph_.values[result.value].producer);
      writer_.append({Fetch{result.name, writer_.read(result.value).ref}, Stream::copy});
    }
    return std::move(writer_.program());
  }

 private:
  void emit_sweep(int sweep, const Strategy& strategy, std::span<const int64_t> micro_batch_rows) {
    const int stage = writer_.place().stage;
    units_ = agenda_.units_of(sweep);
    ends_ = find_step_ends(sharded_, agenda_, stage, sweep);
    written_passes_.clear();
    writer_.begin_sweep();
    std::vector<Slot> slots =
        slots_of_stage(sharded_, agenda_, strategy.schedule, stage, strategy.pipeline_slack, sweep);
    std::vector<Unit> finer_units;
    if (strategy.overlap && !strategy.offloaded().any() && strategy.schedule == PipelineSchedule::one_f_one_b &&
        agenda_.virtual_stages == 1 && micro_batch_rows.size() > 1) {
      finer_units.assign(units_.begin(), units_.end());
      overlap_micro_batches(sharded_, agenda_, finer_units, slots);
      units_ = finer_units;
    }
    const int granule = agenda_.virtual_stages > sharded_.mesh.stages ? sharded_.mesh.stages : 1;
    for (const Stretch& stretch :
         may_repeat_ ? roll_up(slots, micro_batch_rows, granule) : std::vector<Stretch>{{slots}}) {
      writer_.begin_segment();
      for (const Bundle* bundle : std::exchange(ends_.opening, {})) emit_bundle(*bundle);
      for (const Slot& step : stretch.steps) step.transfers ? emit_transfers(step) : emit_or_repeat(step.tasks[0]);
      writer_.end_segment(stretch.repeats, stretch.period,
                          stretch.period * micro_batch_rows[stretch.steps[0].tasks[0].micro_batch]);
    }
  }

  bool is_first_copy(ValueId value) const {
    const AxisList copies(sharded_.mesh.device_axes() - sharded_.layouts[value].split_axes());
    return std::ranges::all_of(copies, [&](Axis axis) { return writer_.place().index[axis] == 0; });
  }

  void add_state(NodeId id) {
    const ValueId value = graph_.nodes[id].outputs[0];
    const int state = graph_.nodes[id].op.get<State>().index;
    const Operand shard = writer_.write(value);
    writer_.program().buffers[shard.ref.buffer].persists = true;
    StateShard held{
        state, graph_.shape(value), shard.box, shard.ref.buffer, shard.view.dtype, graph_.states[state].is_trained()};
    for (const Axis axis : AxisList(sharded_.mesh.device_axes() - sharded_.layouts[value].split_axes())) {
      held.copy = held.copy * sharded_.mesh.axes[axis].size + writer_.place().index[axis];
      held.copies *= sharded_.mesh.axes[axis].size;
    }
    writer_.program().states.push_back(std::move(held));
  }

  bool runs_in(Axis axis, NodeId id) const { return runs_in_iteration(sharded_, agenda_, id, axis, writer_.place()); }
  bool runs_now(const Unit& unit, NodeId id) const { return unit.pass == Pass::update || runs_in(kMicroBatchAxis, id); }

  void emit_transfers(const Slot& step) {
    Exchange exchange{.crosses_stages = true};
    for (const UnitRun task : step.tasks) {
      writer_.set_iteration(kMicroBatchAxis, task.micro_batch);
      for (int lane = 0; lane < sharded_.mesh.lanes(); ++lane) {
        writer_.set_iteration(kLaneAxis, lane);
        for (const NodeId send : units_[task.unit].sends) {
          writer_.set_node(send);
          if (runs_now(units_[task.unit], send) && runs_in(kLaneAxis, send))
            add_stage_transfer(writer_, send, exchange);
        }
      }
    }
    if (exchange.sends.empty() && exchange.receives.empty()) return;
    writer_.append({std::move(exchange), Stream::communication});
  }

  // Between the first and the last, micro-batches of one size differ only in their buffers and their rows.
  void emit_or_repeat(UnitRun task) {
    writer_.set_iteration(kMicroBatchAxis, task.micro_batch);
    const auto emit = [&] { emit_unit(units_[task.unit]); };
    if (!may_repeat_ || task.micro_batch == 0 || task.micro_batch + 1 == std::ssize(first_rows_)) return emit();
    const int64_t first_row = first_rows_[task.micro_batch];
    const auto [entry, is_new] =
        written_passes_.try_emplace({task.unit, first_rows_[task.micro_batch + 1] - first_row});
    if (is_new) {
      entry->second = {writer_.note(emit), first_row};
    } else {
      writer_.write_again(entry->second.first, first_row - entry->second.second);
    }
  }

  void emit_unit(const Unit& unit) {
    std::vector<const Bundle*> bundles;
    for (const Bundle& bundle : unit.bundles) {
      const bool is_here = sharded_.placements[bundle[0]].stage == writer_.place().stage;
      if (is_here && runs_now(unit, bundle[0]) && !ends_.moved.contains(&bundle)) bundles.push_back(&bundle);
    }

    if (unit.pass == Pass::update) {
      for (const Bundle* bundle : std::exchange(ends_.closing, {})) emit_bundle(*bundle);
      for (const Bundle* bundle : bundles) emit_bundle(*bundle);
      return;
    }

    for (const LaneRun& run : interleave_lanes(sharded_, agenda_, bundles)) {
      writer_.set_iteration(kLaneAxis, run.lane);
      emit_lane(run.bundles);
    }
  }

  void emit_lane(BundleSpan bundles) {
    const auto emit = [&](const Bundle* bundle) {
      if (runs_in(kLaneAxis, bundle->front())) emit_bundle(*bundle);
    };
    while (!bundles.empty()) {
      const BundleSpan chunked = first_chunk_sweep(sharded_, bundles);
      const size_t before = chunked.data() - bundles.data();
      std::ranges::for_each(bundles.first(before), emit);
      for (int chunk = 0; chunk < sharded_.mesh.axes[kChunkAxis].size; ++chunk) {
        writer_.set_iteration(kChunkAxis, chunk);
        for (const Bundle* bundle : chunked) {
          if (runs_in(kChunkAxis, bundle->front())) emit(bundle);
        }
      }
      bundles = bundles.subspan(before + chunked.size());
    }
  }

  void emit_bundle(const Bundle& bundle) {
    const Node& node = graph_.nodes[bundle[0]];
    writer_.set_node(bundle[0]);
    if (const auto* input = node.op.get_if<Input>()) {
      const Operand target = writer_.write(node.outputs[0]);
      if (target.empty()) return;
      writer_.append({Feed{input->name, graph_.shape(node.outputs[0]), target.box, target.ref}, Stream::copy});
    } else if (const auto* output = node.op.get_if<Output>()) {
      const Operand source = writer_.read(node.inputs[0]);
      if (source.empty() || !is_first_copy(node.inputs[0])) return;
      writer_.append({Fetch{output->name, source.ref, graph_.shape(node.inputs[0]), source.box}, Stream::copy});
    } else if (node.op.is<Add>() || reshard_kind(node) == Reshard::Kind::accumulate) {
      emit_sum(node);
    } else if (reshard_kind(node)) {
      emit_reshard(writer_, bundle);
    } else if (node.op.is<Assign>()) {
      writer_.copy(writer_.read(node.inputs[1]), writer_.read(node.inputs[0]));
    } else if (const auto* select = node.op.get_if<Select>()) {
      writer_.copy(selected(writer_.read(node.inputs[0]), *select), writer_.write(node.outputs[0]));
    } else if (const auto* placing = node.op.get_if<SelectGrad>()) {
      const Operand whole = writer_.write(node.outputs[0]);
      if (!whole.view.accumulate) writer_.launch(Fill{}, {}, {whole});
      writer_.copy(writer_.read(node.inputs[0]), selected(whole, placing->select));
    } else if (node.rules.common_inputs) {
      emit_multi_tensor(bundle, *node.rules.common_inputs);
    } else if (!node.op.is<State>() && !(node.rules.returns_input && node.rules.mutated.empty())) {
      emit_kernel(node);
    }
  }

  Operand read_input(const Node& node, size_t index) {
    Operand input = writer_.read(node.inputs[index]);
    input.view.is_mutated = node.rules.mutated.has(index);
    return input;
  }

  void emit_kernel(const Node& node) {
    std::vector<Operand> inputs;
    std::vector<Operand> outputs;
    for (size_t index = 0; index < node.inputs.size(); ++index) inputs.push_back(read_input(node, index));
    for (const ValueId output : node.outputs) outputs.push_back(writer_.write(output));
    writer_.launch(node.op, inputs, outputs, node.rules.reduction);
  }

  // Adds the terms that are not in the sum's buffer already.
  void emit_sum(const Node& node) {
    const ValueId sum = node.outputs[0];
    std::vector<Operand> terms;
    for (const ValueId term : node.inputs) {
      if (storage_.homes[term] != storage_.homes[sum]) terms.push_back(writer_.read(term));
    }
    const bool is_begun = writer_.is_written(sum);
    Operand total = writer_.write(sum);
    total.view.accumulate = false;
    if (is_begun) terms.insert(terms.begin(), total);
    if (!is_begun && terms.size() == 1) writer_.copy(terms[0], total);
    const bool takes_maximum = sharded_.layouts[node.inputs[0]].reduction == Reduction::max && !node.op.is<Add>();
    for (size_t index = 1; index < terms.size(); ++index) {
      writer_.launch(takes_maximum ? Op(maximum_of_two()) : Op(Add{}), {index == 1 ? terms[0] : total, terms[index]},
                     {total});
    }
  }

  void emit_multi_tensor(const Bundle& bundle, size_t shared) {
    const Node& first = graph_.nodes[bundle[0]];
    std::vector<Operand> inputs;
    std::vector<Operand> outputs;
    for (size_t index = 0; index < shared; ++index) inputs.push_back(writer_.read(first.inputs[index]));
    for (const ValueId output : first.outputs) outputs.push_back(writer_.write(output));
    for (const NodeId id : bundle) {
      const Node& node = graph_.nodes[id];
      ensure(node.outputs.empty() || storage_.homes[node.outputs[0]] == storage_.homes[first.outputs[0]],
             "merged kernels have different outputs");
      for (size_t index = shared; index < node.inputs.size(); ++index) {
        if (Operand tensor = read_input(node, index); !tensor.empty()) inputs.push_back(std::move(tensor));
      }
    }
    if (inputs.size() == shared) inputs.emplace_back();
    writer_.launch(first.op, inputs, outputs);
  }

  const ShardedGraph& sharded_;
  const Graph& graph_;
  const Agenda& agenda_;
  const Storage& storage_;
  ProgramWriter writer_;
  std::span<const Unit> units_;  // of the sweep that is being written
  StepEnds ends_;
  bool may_repeat_ = false;
  std::vector<int64_t> first_rows_;  // of each micro-batch
  std::map<std::pair<int, int64_t>, std::pair<WrittenPass, int64_t>>
      written_passes_;  // by unit and rows, with their first row
};

}  // namespace

Program emit_program(const ShardedGraph& sharded, const Agenda& agenda, const Storage& storage,
                     const Strategy& strategy, Target target, int rank) {
  return Emitter(sharded, agenda, storage, target, rank).run(strategy);
}

}  // namespace redco
