// One rank's training step: instructions on a few streams, over buffers at fixed offsets in one arena.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <variant>

#include "core/base/box.h"
#include "core/device/communicator.h"

namespace redco {

using BufferId = int32_t;

// Some bytes of a buffer.
struct Ref {
  BufferId buffer = -1;
  int64_t offset = 0;
  int64_t bytes = 0;

  bool operator==(const Ref&) const = default;
};

enum class Use : uint8_t { parameters, gradients, optimizer, activations, buffers };
constexpr int kUseCount = 5;

struct Buffer {
  int64_t bytes = 0;
  Use use = Use::buffers;
  bool persists = false;  // from step to step
  bool on_host = false;   // in pinned memory, with offsets of its own
  // The buffer whose place this one takes when a segment goes round again.
  BufferId replaces = -1;
  int64_t offset = 0;

  // It lasts only through the passes of one generation, so other programs may use its bytes.
  bool is_cache() const { return persists && use == Use::activations; }
};

// Micro-batches of one size share a call. The executor copies it, and fills in its pointers.
struct Launch {
  std::shared_ptr<KernelCall> call;
  int64_t row_shift = 0;  // whatever has a batch dimension starts so many rows further on than the call says
  std::vector<Ref> inputs;
  std::vector<Ref> outputs;
  Ref workspace;
};

// A piece of an input, from the host.
struct Feed {
  Symbol input;
  Shape shape;  // of the whole
  Box box;
  Ref target;
};

// A result, or a piece of an output, to the host.
struct Fetch {
  Symbol result;
  Ref source;
  Shape shape;  // of the whole
  Box box;
};

// Between a buffer on the host and one on the device.
struct Move {
  Ref source;
  Ref target;
};

// See Collective.
struct Collect {
  struct Part {
    Ref source;
    Ref target;
    std::vector<int64_t> counts;
  };
  CollectiveKind kind = CollectiveKind::all_reduce;
  GroupId group = 0;
  DType dtype = DType::f32;
  Reduction reduction = Reduction::sum;
  std::vector<Part> parts;

  int64_t bytes() const;  // of the whole tensors
};

struct Exchange {
  struct Part {
    int peer = 0;
    Ref data;
  };
  std::vector<Part> sends;
  std::vector<Part> receives;
  bool crosses_stages = false;
};

struct Record {
  Event event = 0;
};

struct Wait {
  Event event = 0;
  std::vector<BufferId> releases;  // another stream may have been using these until now
};

struct Instruction {
  std::variant<Launch, Feed, Fetch, Move, Collect, Exchange, Record, Wait> work;
  Stream stream = Stream::compute;
  NodeId node = -1;  // of the sharded graph
};

// Runs `repeats` times. Each time, whatever has a batch dimension starts `row_step` rows further on.
struct Segment {
  std::vector<Instruction> instructions;
  int repeats = 1;
  int64_t row_step = 0;
};

// What this rank holds of a state.
struct StateShard {
  int state = 0;  // into Graph::states
  Shape shape;    // of the whole
  Box box;
  BufferId buffer = 0;
  DType dtype = DType::f32;
  bool is_trained = false;
  int copies = 1;  // how many ranks hold this same box
  int copy = 0;    // which of them this one is
};

struct Program {
  int rank = 0;
  std::vector<Segment> segments;
  std::vector<Buffer> buffers;
  std::vector<StateShard> states;
  std::vector<std::vector<int>> groups;  // by GroupId: the members of the one that this rank is in

  // Set by the memory plan.
  int64_t arena_bytes = 0;
  int64_t host_bytes = 0;
  std::array<int64_t, kUseCount> peak_bytes_by_use{};  // they add up to the arena
};

// The first of the buffers that take each other's place.
BufferId first_in_place(const Program& program, BufferId id);

enum class Access : uint8_t { read, write, update };

// Calls `visit` with each operand that has any bytes.
void for_each_operand(const Instruction& instruction, const std::function<void(const Ref&, Access)>& visit);
void for_each_operand(Instruction& instruction, const std::function<void(Ref&, Access)>& visit);

std::string_view name_of(CollectiveKind kind);
std::string to_string(const Program& program);

}  // namespace redco
