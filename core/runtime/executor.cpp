#include "core/runtime/executor.h"

#include <cstring>
#include <utility>

#include "core/base/error.h"
#include "core/base/overloaded.h"
#include "core/plan/footprint.h"

namespace redco {
namespace {

int64_t mailbox_bytes(const Program& program) {
  int64_t bytes = 0;
  for (const Segment& segment : program.segments) {
    for (const Instruction& instruction : segment.instructions) {
      if (const auto* feed = std::get_if<Feed>(&instruction.work)) bytes += segment.repeats * feed->target.bytes;
      if (const auto* fetch = std::get_if<Fetch>(&instruction.work)) bytes += fetch->source.bytes;
    }
  }
  return bytes;
}

// Copies a box of a row-major tensor, from dimension `dim` down, and returns the end of what it wrote.
std::byte* pack_box(const int32_t* source, const Shape& shape, const Box& box, size_t dim, std::byte* target) {
  if (dim + 1 >= shape.size()) {
    const Range run = shape.empty() ? Range{0, 1} : box[dim];
    std::memcpy(target, source + run.begin, run.size * sizeof(int32_t));
    return target + run.size * sizeof(int32_t);
  }
  const int64_t stride = element_count(Shape(shape.begin() + dim + 1, shape.end()));
  for (int64_t index = box[dim].begin; index < box[dim].end(); ++index) {
    target = pack_box(source + index * stride, shape, box, dim + 1, target);
  }
  return target;
}

void shift_rows(KernelCall& call, int64_t rows) {
  static const Symbol batch(kBatchDim);
  for (auto* views : {&call.inputs, &call.outputs}) {
    for (TensorView& view : *views) {
      for (Extent& extent : view.extents) extent.origin += extent.name == batch ? rows : 0;
    }
  }
}

}  // namespace

Executor::Executor(Program program, Device& device, Communicator& communicator)
    : program_(std::move(program)), device_(device), communicator_(communicator) {
  // The libraries take their memory first, so that a shortage shows at the arena, and not in the middle of a step.
  for (const std::vector<int>& members : program_.groups) communicator.add_group(members);
  arena_ = device.allocate(std::max(program_.arena_bytes, kBufferAlignment));
  host_arena_ = device.allocate_host(std::max(program_.host_bytes, kBufferAlignment));
  staging_ = device.allocate_host(kStateStagingBytes);
  mailbox_ = device.allocate_host(std::max(mailbox_bytes(program_), kBufferAlignment));
  for (Segment& segment : program_.segments) {
    for (Instruction& instruction : segment.instructions) {
      if (auto* launch = std::get_if<Launch>(&instruction.work)) bind(*launch);
    }
  }
}

std::byte* Executor::address_of(const Ref& ref) const {
  if (ref.buffer < 0) return nullptr;
  const Buffer& buffer = program_.buffers[ref.buffer];
  return (buffer.on_host ? host_arena_ : arena_).get() + buffer.offset + ref.offset;
}

void Executor::bind(Launch& launch) const {
  launch.call = std::make_shared<KernelCall>(*launch.call);  // its pointers are its own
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

StepResults Executor::run(const Batch& batch) {
  mailbox_used_bytes_ = 0;
  fetched_.clear();
  for (Segment& segment : program_.segments) {
    for (int round = 0; round < segment.repeats; ++round) {
      for (Instruction& instruction : segment.instructions) issue(instruction, batch, round * segment.row_step);
    }
  }
  current_.store(nullptr, std::memory_order_relaxed);
  device_.synchronize();
  StepResults results;
  for (const auto& [name, mail] : fetched_) std::memcpy(&results[std::string(name.text())], mail, sizeof(float));
  return results;
}

void Executor::issue(Instruction& instruction, const Batch& batch, int64_t first_row) {
  current_.store(&instruction, std::memory_order_relaxed);
  issued_.store(issued() + 1, std::memory_order_relaxed);
  const Stream stream = instruction.stream;
  std::visit(Overloaded{
                 [&](Launch& work) { launch(stream, work, first_row); },
                 [&](const Feed& feed) {
                   const auto input = batch.inputs.find(feed.input.text());
                   ensure(input != batch.inputs.end() && std::ssize(input->second) == element_count(feed.shape),
                          "the batch lacks an input '{}' of [{}]", feed.input.text(), to_string(feed.shape));
                   Box box = feed.box;
                   if (const int dim = find_dim(feed.shape, kBatchDim); dim >= 0) box[dim].begin += first_row;
                   std::byte* mail = take_mail(feed.target.bytes);
                   pack_box(input->second.data(), feed.shape, box, 0, mail);
                   device_.upload(stream, address_of(feed.target), mail, feed.target.bytes);
                 },
                 [&](const Fetch& fetch) {
                   std::byte* mail = take_mail(fetch.source.bytes);
                   device_.download(stream, mail, address_of(fetch.source), fetch.source.bytes);
                   fetched_.emplace_back(fetch.result, mail);
                 },
                 [&](const Move& move) {
                   const auto copy = program_.buffers[move.source.buffer].on_host ? &Device::upload : &Device::download;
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
  if (first_row != 0) shift_rows(*launch.call, first_row);
  device_.launch(stream, *launch.call);
  if (first_row != 0) shift_rows(*launch.call, -first_row);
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

std::byte* Executor::take_mail(int64_t bytes) {
  mailbox_used_bytes_ += bytes;
  return mailbox_.get() + mailbox_used_bytes_ - bytes;
}

float* Executor::state_on_host(const StateShard& shard) const {
  const bool on_host = device_.target().backend == Backend::cpu || program_.buffers[shard.buffer].on_host;
  return on_host ? reinterpret_cast<float*>(address_of({shard.buffer, 0})) : nullptr;
}

void Executor::write_state(const StateShard& shard, int64_t first, std::span<const float> values) {
  const auto bytes = static_cast<int64_t>(values.size_bytes());
  ensure(bytes <= kStateStagingBytes, "a piece of state of {} bytes", bytes);
  std::memcpy(staging_.get(), values.data(), bytes);
  device_.upload(Stream::copy, address_of({shard.buffer, first * element_bytes(DType::f32)}), staging_.get(), bytes);
  device_.synchronize();
}

void Executor::read_state(const StateShard& shard, int64_t first, std::span<float> values) {
  const auto bytes = static_cast<int64_t>(values.size_bytes());
  ensure(bytes <= kStateStagingBytes, "a piece of state of {} bytes", bytes);
  device_.download(Stream::copy, staging_.get(), address_of({shard.buffer, first * element_bytes(DType::f32)}), bytes);
  device_.synchronize();
  std::memcpy(values.data(), staging_.get(), bytes);
}

}  // namespace redco
