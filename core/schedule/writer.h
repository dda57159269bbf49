// Appends instructions to one rank's program, and keeps track of the buffer that each value is in.
#pragma once

#include <map>

#include "core/schedule/program.h"
#include "core/schedule/storage.h"

namespace redco {

// A box of a tensor, somewhere in a buffer.
struct Operand {
  Ref ref;
  TensorView view;
  Box box;

  bool empty() const { return ref.bytes == 0; }
};

// A smaller box of the same tensor.
Operand part_of(const Operand& whole, const Box& box);

class ProgramWriter {
 public:
  ProgramWriter(const ShardedGraph& sharded, const Agenda& agenda, const Storage& storage, Target target, int rank);

  const ShardedGraph& sharded() const { return sharded_; }
  Program& program() { return program_; }

  // The rank, and the turns that are being written.
  const Place& place() const { return place_; }
  void set_turn(Axis axis, int turn) { place_.index[axis] = turn; }
  void set_node(NodeId id) { node_ = id; }

  void begin_segment();
  // Turns that are in flight at its end take the places of those `period` before them.
  void end_segment(int repeats, int period, int64_t row_step);

  Box box_of(ValueId value, const Place& place) const;
  Operand read(ValueId value);
  // For a term of a sum that has been begun, the view accumulates.
  Operand write(ValueId value);
  bool is_written(ValueId value) { return instance_of(value).is_written; }

  // `box`, dense and with the type of `like`: in a new buffer, or at the start of `ref`.
  Operand scratch(const Operand& like, const Box& box);
  Operand operand_in(const Ref& ref, const Operand& like, const Box& box) const;

  // If an operand is empty, this only fills the outputs with what their reduction starts from.
  void launch(const KernelOp& op, const std::vector<Operand>& inputs, const std::vector<Operand>& outputs,
              Reduction reduction = Reduction::sum);
  void copy(const Operand& source, const Operand& target) { launch(Copy{}, {source}, {target}); }
  void append(Instruction instruction);

  GroupId group_of(AxisSet axes) const;

 private:
  struct Instance {
    BufferId buffer = -1;
    bool is_written = false;
  };
  // A micro-batch less the turns that repeats have skipped, and a lane and a loss chunk as one number.
  // A loop that the value is outside of counts as turn -1.
  using Turns = std::pair<int, int>;

  Instance& instance_of(ValueId value);
  TensorView view_of(ValueId value, const Box& box) const;
  BufferId add_buffer(int64_t bytes, Use use);
  Use use_of(ValueId home) const;

  const ShardedGraph& sharded_;
  const Agenda& agenda_;
  const Storage& storage_;
  Target target_;
  Place place_;
  NodeId node_ = -1;
  Program program_;
  std::vector<AxisSet> group_axes_;
  std::vector<std::map<Turns, Instance>> instances_;  // for each home
  int skipped_turns_ = 0;
  BufferId segment_first_buffer_ = 0;
};

}  // namespace redco
