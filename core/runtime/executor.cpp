#include "core/runtime/executor.h"

#include <cstring>
#include <numeric>
#include <utility>

#include "core/base/error.h"
#include "core/base/overloaded.h"
#include "core/plan/footprint.h"

namespace redco {
namespace {

int64_t transfer_bytes(const Program& program) {
  int64_t bytes = 0;
  for (const Segment& segment : program.segments) {
    for (const Instruction& instruction : segment.instructions) {
      if (const auto* feed = std::get_if<Feed>(&instruction.work)) bytes += segment.repeats * feed->target.bytes;
      if (const auto* fetch = std::get_if<Fetch>(&instruction.work)) bytes += segment.repeats * fetch->source.bytes;
    }
  }
  return bytes;
}

void shift_rows(KernelCall& call, int64_t rows) {
  if (rows == 0) return;
  static const Symbol batch(kBatchDim);
  for (auto* views : {&call.inputs, &call.outputs}) {
    for (TensorView& view : *views) {
      for (Extent& extent : view.extents) extent.origin += extent.name == batch ? rows : 0;
    }
  }
}

// Shifts a call's rows for as long as it lives.
class RowShift {
 public:
  RowShift(KernelCall& call, int64_t rows) : call_(call), rows_(rows) { shift_rows(call, rows); }
  RowShift(const RowShift&) = delete;
  RowShift& operator=(const RowShift&) = delete;
  ~RowShift() { shift_rows(call_, -rows_); }

 private:
  KernelCall& call_;
  int64_t rows_;
};

std::vector<Program> alone(Program program) {
  std::vector<Program> programs;
  programs.push_back(std::move(program));
  return programs;
}

}  // namespace

size_t replayable_count(std::span<const Instruction> instructions) {
  // A shorter replay saves no time. A longer one leaves the device idle while it is captured, and takes more memory.
  constexpr size_t kFewest = 3;
  constexpr size_t kMost = 256;
  const auto joins = [&](const Instruction& each) {
    return std::holds_alternative<Launch>(each.work) && each.stream == instructions[0].stream;
  };
  size_t count = 0;
  while (count < std::min(instructions.size(), kMost) && joins(instructions[count])) ++count;
  return count < kFewest ? 0 : count;
}

Executor::Executor(Program program, Device& device, Communicator& communicator)
    : Executor(alone(std::move(program)), device, communicator) {}

Executor::Executor(std::vector<Program> linked, Device& device, Communicator& communicator,
                   std::span<const double> runs)
    : programs_(std::move(linked)), device_(device), communicator_(communicator) {
  // The libraries take their memory first, so that a shortage shows at the arena, and not in the middle of a step.
  for (const std::vector<int>& members : program().groups) communicator.add_group(members);
  arena_ = device.allocate(std::max(program().arena_bytes, kBufferAlignment));
  host_arena_ = device.allocate_host(std::max(program().host_bytes, kBufferAlignment));
  staging_ = device.allocate_host(kStateStagingBytes);
  transfers_ = device.allocate_host(
      std::max(transfer_bytes(std::ranges::max_element(programs_, {}, transfer_bytes)[0]), kBufferAlignment));
  for (const Program& each : programs_) feeds_.emplace_back(each);
  // A device has only so much time to try out kernels, and the commonest programs get it.
  std::vector<size_t> order(programs_.size());
  std::iota(order.begin(), order.end(), 0);
  if (!runs.empty()) std::ranges::stable_sort(order, std::greater{}, [&](size_t index) { return runs[index]; });
  for (const size_t index : order) {
    Program& each = programs_[index];
    running_ = &each;
    for (Segment& segment : each.segments) {
      for (Instruction& instruction : segment.instructions) {
        if (auto* launch = std::get_if<Launch>(&instruction.work)) bind(*launch);
      }
    }
  }
  communicator.agree_on_kernels();
}

std::byte* Executor::address_of(const Ref& ref) const {
  if (ref.buffer < 0) return nullptr;
  const Buffer& buffer = current_program().buffers[ref.buffer];
  return (buffer.on_host ? host_arena_ : arena_).get() + buffer.offset + ref.offset;
}

std::byte* Executor::address_of(const StateShard& shard, int64_t first) const {
  const Buffer& buffer = program().buffers[shard.buffer];
  return (buffer.on_host ? host_arena_ : arena_).get() + buffer.offset + first * element_bytes(shard.dtype);
}

void Executor::bind(Launch& launch) const {
  launch.call = std::make_shared<KernelCall>(*launch.call);  // micro-batches share a call, but not its pointers
  KernelCall& call = *launch.call;
  shift_rows(call, std::exchange(launch.row_shift, 0));
  for (size_t index = 0; index < call.inputs.size(); ++index)
    call.inputs[index].data = address_of(launch.inputs[index]);
  for (size_t index = 0; index < call.outputs.size(); ++index) {
    call.outputs[index].data = address_of(launch.outputs[index]);
  }
  call.workspace = address_of(launch.workspace);
  device_.prepare(call);
}

StepResults Executor::run(const Batch& batch, size_t program) {
  running_.store(&programs_[program], std::memory_order_relaxed);
  feeds_[program].bind(batch);
  transfers_used_bytes_ = 0;
  fetched_.clear();
  for (Segment& segment : programs_[program].segments) {
    for (int round = 0; round < segment.repeats; ++round) {
      issue_round(segment.instructions, round * segment.row_step, has_run_[program]);
    }
  }
  has_run_[program] = true;
  current_.store(nullptr, std::memory_order_relaxed);
  device_.synchronize();
  StepResults results;
  for (const OutputPiece& piece : fetched_) {
    if (piece.box.empty()) results[std::string(piece.fetch->result.text())] = *piece.values;
  }
  std::erase_if(fetched_, [](const OutputPiece& piece) { return piece.box.empty(); });
  return results;
}

void Executor::issue_round(std::span<Instruction> instructions, int64_t first_row, bool may_replay) {
  while (!instructions.empty()) {
    const size_t count = may_replay ? replayable_count(instructions) : 0;
    if (count > 0) {
      replay(instructions.first(count), first_row);
    } else {
      issue(instructions[0], first_row);
    }
    instructions = instructions.subspan(std::max<size_t>(count, 1));
  }
}

void Executor::replay(std::span<Instruction> launches, int64_t first_row) {
  if (const auto known = replays_.find({launches.data(), first_row}); known != replays_.end()) {
    begin(launches[0]);
    return known->second();
  }
  Replay captured = device_.capture(launches[0].stream, [this, launches, first_row] {
    for (Instruction& instruction : launches) {
      begin(instruction);
      launch(instruction.stream, std::get<Launch>(instruction.work), first_row);
    }
  });
  if (captured) replays_[{launches.data(), first_row}] = std::move(captured);
}

void Executor::begin(const Instruction& instruction) {
  current_.store(&instruction, std::memory_order_relaxed);
  issued_.store(issued() + 1, std::memory_order_relaxed);
}

void Executor::issue(Instruction& instruction, int64_t first_row) {
  begin(instruction);
  const Stream stream = instruction.stream;
  std::visit(Overloaded{
                 [&](Launch& work) { launch(stream, work, first_row); },
                 [&](const Feed& feed) {
                   std::byte* pinned = take_transfer_bytes(feed.target.bytes);
                   feeds_[&current_program() - programs_.data()].copy(feed, first_row, pinned);
                   device_.upload(stream, address_of(feed.target), pinned, feed.target.bytes);
                 },
                 [&](const Fetch& fetch) {
                   std::byte* pinned = take_transfer_bytes(fetch.source.bytes);
                   device_.download(stream, pinned, address_of(fetch.source), fetch.source.bytes);
                   fetched_.push_back(
                       {&fetch, shift_box(fetch.box, fetch.shape, first_row), reinterpret_cast<const float*>(pinned)});
                 },
                 [&](const Move& move) {
                   const auto copy =
                       current_program().buffers[move.source.buffer].on_host ? &Device::upload : &Device::download;
                   (device_.*copy)(stream, address_of(move.target), address_of(move.source), move.source.bytes);
                 },
                 [&](const Collect& work) { collect(stream, work); },
                 [&](const Exchange& work) { exchange(stream, work); },
                 [&](const Record& record) { device_.record(stream, record.event); },
                 [&](const Wait& wait) { device_.wait(stream, wait.event); },
             },
             instruction.work);
}

void Executor::launch(Stream stream, Launch& launch, int64_t first_row) {
  const RowShift shift(*launch.call, first_row);
  device_.launch(stream, *launch.call);
}

void Executor::collect(Stream stream, const Collect& collect) {
  Collective collective{collect.kind, collect.group, collect.dtype, collect.reduction};
  for (const auto& [source, target, counts] : collect.parts) {
    collective.transfers.push_back({address_of(source), address_of(target), counts});
  }
  communicator_.run(stream, collective);
}

void Executor::exchange(Stream stream, const Exchange& exchange) {
  const auto messages_of = [&](const std::vector<Exchange::Part>& parts) {
    std::vector<Message> messages;
    for (const auto& [peer, data] : parts) messages.push_back({peer, address_of(data), data.bytes});
    return messages;
  };
  communicator_.exchange(stream, messages_of(exchange.sends), messages_of(exchange.receives));
}

std::byte* Executor::take_transfer_bytes(int64_t bytes) {
  transfers_used_bytes_ += bytes;
  return transfers_.get() + transfers_used_bytes_ - bytes;
}

std::byte* Executor::state_on_host(const StateShard& shard) const {
  const bool is_on_host = device_.target().backend == Backend::cpu || program().buffers[shard.buffer].on_host;
  return is_on_host ? address_of(shard, 0) : nullptr;
}

void Executor::upload_state(const StateShard& shard, int64_t first, std::span<const std::byte> bytes) {
  ensure(std::ssize(bytes) <= kStateStagingBytes, "a piece of state of {} bytes", bytes.size());
  const std::lock_guard lock(staging_mutex_);
  std::ranges::copy(bytes, staging_.get());
  device_.upload(Stream::copy, address_of(shard, first), staging_.get(), std::ssize(bytes));
  device_.synchronize();
}

std::span<const std::byte> Executor::download_state(const StateShard& shard, int64_t first, int64_t count) {
  const int64_t bytes = count * element_bytes(shard.dtype);
  ensure(bytes <= kStateStagingBytes, "a piece of state of {} bytes", bytes);
  device_.download(Stream::copy, staging_.get(), address_of(shard, first), bytes);
  device_.synchronize();
  return {staging_.get(), static_cast<size_t>(bytes)};
}

}  // namespace redco
