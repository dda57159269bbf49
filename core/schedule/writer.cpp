#include "core/schedule/writer.h"

#include <cmath>
#include <span>
#include <utility>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/device/workspace.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"

namespace redco {
namespace {

// Tensor cores need the rows of a matrix aligned, and a vocabulary is often an odd size.
int64_t padded_pitch(int64_t columns) {
  constexpr int64_t kWorthPadding = 512;
  return columns >= kWorthPadding ? round_up(columns, 8) : columns;
}

TensorView view_of_box(DType dtype, const Shape& shape, const Box& box, int64_t row_pitch) {
  TensorView view{.dtype = dtype, .extents = std::vector<Extent>(box.size())};
  int64_t stride = 1;
  for (size_t dim = box.size(); dim-- > 0;) {
    view.extents[dim] = {shape[dim].name, box[dim].size, stride, box[dim].begin};
    stride *= dim + 1 == box.size() ? std::max(box[dim].size, row_pitch) : box[dim].size;
  }
  return view;
}

template <typename Work>
void shift_rows(Work& work, int64_t rows) {
  if constexpr (requires { work.row_shift; }) work.row_shift += rows;
  if constexpr (requires { work.box; }) {
    if (const int dim = find_dim(work.shape, kBatchDim); dim >= 0) work.box[dim].begin += rows;
  }
}

}  // namespace

Operand part_of(const Operand& whole, const Box& box) {
  Operand part{whole.ref, whole.view, box};
  for (size_t dim = 0; dim < box.size(); ++dim) {
    Extent& extent = part.view.extents[dim];
    part.ref.offset += (box[dim].begin - extent.origin) * extent.stride * element_bytes(part.view.dtype);
    extent.origin = box[dim].begin;
    extent.size = box[dim].size;
  }
  part.ref.bytes = part.view.span_bytes();
  if (part.empty()) part.ref.offset = whole.ref.offset;
  return part;
}

ProgramWriter::ProgramWriter(const ShardedGraph& sharded, const Agenda& agenda, const Storage& storage, Target target,
                             int rank)
    : sharded_(sharded), agenda_(agenda), storage_(storage), target_(target), place_(sharded.mesh.place_of(rank)) {
  program_.rank = rank;
  instances_.resize(sharded.graph.values.size());
  // All ranks make their groups together, so each lists those of every stage.
  for (const NodeId id : sharded.order) {
    const Node& node = sharded.graph.nodes[id];
    if (!communicates(node) || reshard_kind(node) == Reshard::Kind::exchange) continue;
    const AxisSet axes = sharded.axes_of(node);
    if (std::ranges::count(group_axes_, axes) != 0) continue;
    group_axes_.push_back(axes);
    std::vector<int>& members = program_.groups.emplace_back();
    for (const Place& member : sharded.mesh.group(place_, axes)) members.push_back(sharded.mesh.rank_of(member));
  }
}

GroupId ProgramWriter::group_of(AxisSet axes) const {
  return static_cast<GroupId>(std::ranges::find(group_axes_, axes) - group_axes_.begin());
}

void ProgramWriter::begin_segment() {
  program_.segments.emplace_back();
  segment_first_buffer_ = static_cast<BufferId>(program_.buffers.size());
}

void ProgramWriter::end_segment(int repeats, int period, int64_t row_step) {
  Segment& segment = program_.segments.back();
  segment.repeats = repeats;
  if (repeats == 1) return;
  segment.row_step = row_step;
  skipped_micro_batches_ += (repeats - 1) * period;

  std::vector<bool> is_carried_in(segment_first_buffer_);
  for (const Instruction& instruction : segment.instructions) {
    for_each_operand(instruction, [&](const Ref& ref, Access) {
      if (ref.buffer < segment_first_buffer_) is_carried_in[ref.buffer] = true;
    });
  }
  for (BufferId id = 0; id < segment_first_buffer_; ++id) {
    const Role role = roles_[id];
    if (role.home < 0 || !is_carried_in[id]) continue;
    program_.buffers.at(instance_at(role.home, role.micro_batch + period, role.inner_iteration).buffer).replaces = id;
  }
}

WrittenPass ProgramWriter::note(const std::function<void()>& write) {
  const int64_t first_instruction = std::ssize(program_.segments.back().instructions);
  const int64_t first_buffer = std::ssize(program_.buffers);
  write();
  return {program_.segments.size() - 1,
          {first_instruction, std::ssize(program_.segments.back().instructions) - first_instruction},
          {first_buffer, std::ssize(program_.buffers) - first_buffer}};
}

void ProgramWriter::write_again(const WrittenPass& pass, int64_t rows) {
  const auto buffer_shift = static_cast<BufferId>(std::ssize(program_.buffers) - pass.new_buffers.begin);
  for (int64_t old = pass.new_buffers.begin; old < pass.new_buffers.end(); ++old) {
    const BufferId id = add_buffer(program_.buffers[old].bytes, program_.buffers[old].use);
    if (roles_[old].home < 0) continue;
    roles_[id] = {roles_[old].home, roles_[old].inner_iteration, micro_batch()};
    instance_at(roles_[id].home, micro_batch(), roles_[id].inner_iteration) = {id, true};
  }
  const std::function rebind = [&](Ref& ref, Access) {
    if (ref.buffer >= pass.new_buffers.begin) {
      ref.buffer += buffer_shift;
    } else if (const Role role = roles_[ref.buffer]; role.home >= 0) {
      ref.buffer = instance_at(role.home, micro_batch(), role.inner_iteration).buffer;
      ensure(ref.buffer >= 0, "value {} is read before it is written", role.home);
    }
  };
  for (int64_t index = pass.instructions.begin; index < pass.instructions.end(); ++index) {
    Instruction& instruction =
        program_.segments.back().instructions.emplace_back(program_.segments[pass.segment].instructions[index]);
    for_each_operand(instruction, rebind);
    std::visit([&](auto& work) { shift_rows(work, rows); }, instruction.work);
  }
}

Box ProgramWriter::box_of(ValueId value, const Place& place) const {
  return box_at(sharded_.mesh, sharded_.graph.shape(value), sharded_.layouts[value], place);
}

const std::vector<Box>& ProgramWriter::pieces_of(ValueId value, AxisSet axes) {
  const Layout& layout = sharded_.layouts[value];
  const bool varies = !(layout.split_axes() & kTimeAxes).empty();
  for (const KnownPieces& known : varies ? std::span<KnownPieces>() : known_pieces_) {
    if (known.axes == axes && sharded_.graph.shape(known.value) == sharded_.graph.shape(value) &&
        sharded_.layouts[known.value] == layout) {
      return known.pieces;
    }
  }
  std::vector<Box>& pieces =
      varies ? pieces_of_iteration_ : known_pieces_.emplace_back(KnownPieces{value, axes}).pieces;
  pieces.clear();
  for (const Place& member : sharded_.mesh.group(place_, axes)) pieces.push_back(box_of(value, member));
  return pieces;
}

TensorView ProgramWriter::view_of(ValueId value, const Box& box) const {
  const TensorType& type = sharded_.graph.type(value);
  const bool is_padded = storage_.may_pad_rows[storage_.homes[value]] && box.size() > 1;
  return view_of_box(type.dtype, type.shape, box, is_padded ? padded_pitch(box.back().size) : 0);
}

ProgramWriter::Instance& ProgramWriter::instance_at(ValueId home, int micro_batch, int inner_iteration) {
  Instances& instances = instances_[home];
  const size_t index = static_cast<size_t>(micro_batch) * instances.inner_iterations + inner_iteration;
  if (index >= instances.by_iteration.size()) instances.by_iteration.resize(2 * index + 1);
  return instances.by_iteration[index];
}

ProgramWriter::Instance& ProgramWriter::instance_of(ValueId value) {
  const ValueId home = storage_.homes[value];
  Instances& instances = instances_[home];
  if (instances.inner_iterations == 0) {
    instances.loops = sharded_.loops_of(home);
    instances.inner_iterations = sharded_.mesh.size(instances.loops - AxisSet{kMicroBatchAxis});
  }
  int inner_iteration = 0;
  for (const Axis axis : {kChunkAxis, kLaneAxis}) {
    if (instances.loops.has(axis))
      inner_iteration = inner_iteration * sharded_.mesh.axes[axis].size + place_.index[axis];
  }
  const bool is_in_loop = instances.loops.has(kMicroBatchAxis);
  Instance& instance = instance_at(home, is_in_loop ? micro_batch() : 0, inner_iteration);
  if (instance.buffer < 0) {
    instance.buffer = add_buffer(view_of(home, box_of(home, place_)).span_bytes(), use_of(home));
    if (is_in_loop) roles_[instance.buffer] = {home, inner_iteration, micro_batch()};
  }
  return instance;
}

Operand ProgramWriter::read(ValueId value) {
  const Instance& instance = instance_of(value);
  ensure(instance.is_written, "value {} is read before it is written", value);
  Operand operand{.box = box_of(value, place_)};
  operand.view = view_of(value, operand.box);
  operand.ref = {instance.buffer, 0, operand.view.span_bytes()};
  return operand;
}

Operand ProgramWriter::write(ValueId value) {
  const bool was_written = std::exchange(instance_of(value).is_written, true);
  Operand operand = read(value);
  operand.view.accumulate = was_written && storage_.is_term[value];
  return operand;
}

Operand ProgramWriter::scratch(const Operand& like, const Box& box) {
  return operand_in({add_buffer(element_count(box) * element_bytes(like.view.dtype), Use::buffers)}, like, box);
}

Operand ProgramWriter::operand_in(const Ref& ref, const Operand& like, const Box& box) const {
  const TensorView view = view_of_box(like.view.dtype, like.view.shape(), box, 0);
  return {{ref.buffer, ref.offset, view.span_bytes()}, view, box};
}

void ProgramWriter::launch(const Op& op, const std::vector<Operand>& inputs, const std::vector<Operand>& outputs,
                           Reduction reduction) {
  if (std::ranges::any_of(inputs, &Operand::empty) || std::ranges::any_of(outputs, &Operand::empty)) {
    for (const Operand& output : outputs) {
      if (output.empty() || output.view.accumulate) continue;
      // Filling the gaps between padded rows too makes it one dense run.
      const Box run{{0, output.ref.bytes / element_bytes(output.view.dtype)}};
      const TensorView view = view_of_box(output.view.dtype, {{"element", 0}}, run, 0);
      launch(Fill{reduction == Reduction::sum ? 0.0F : -INFINITY}, {}, {{output.ref, view, run}});
    }
    return;
  }
  Launch launch{std::make_shared<KernelCall>(KernelCall{op})};
  launch.call->inputs.reserve(inputs.size());
  launch.inputs.reserve(inputs.size());
  for (const Operand& input : inputs) {
    launch.call->inputs.push_back(input.view);
    launch.call->inputs.back().accumulate = false;
    launch.inputs.push_back(input.ref);
  }
  for (const Operand& output : outputs) {
    launch.call->outputs.push_back(output.view);
    launch.outputs.push_back(output.ref);
  }
  if (const int64_t bytes = workspace_bytes(target_, *launch.call); bytes > 0) {
    launch.workspace = {add_buffer(bytes, Use::buffers), 0, bytes};
  }
  append({std::move(launch), Stream::compute});
}

void ProgramWriter::append(Instruction instruction) {
  instruction.node = node_;
  program_.segments.back().instructions.push_back(std::move(instruction));
}

BufferId ProgramWriter::add_buffer(int64_t bytes, Use use) {
  program_.buffers.push_back({bytes, use});
  roles_.emplace_back();
  return static_cast<BufferId>(program_.buffers.size()) - 1;
}

Use ProgramWriter::use_of(ValueId home) const {
  const StateInfo* state = sharded_.graph.state_of(sharded_.graph.producer(home));
  if (state != nullptr && (state->kind == StateKind::cache || state->is_working_copy)) return Use::activations;
  if (state != nullptr && state->kind != StateKind::parameter) {
    return state->kind == StateKind::optimizer ? Use::optimizer : Use::buffers;
  }
  if (agenda_.is_weight[home]) return Use::parameters;
  return agenda_.is_gradient[home] ? Use::gradients : Use::activations;
}

}  // namespace redco
