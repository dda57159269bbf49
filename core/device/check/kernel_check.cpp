#include "core/device/check/kernel_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/device/check/attention_slack.h"
#include "core/device/check/product_slack.h"
#include "core/device/geometry.h"
#include "core/device/kernel_ops.h"
#include "core/device/workspace.h"

namespace redco {
namespace {

using Bytes = std::vector<std::byte>;

constexpr int64_t kGuardBytes = kBufferAlignment;
constexpr std::byte kPoison{0xff};  // a NaN, which spoils whatever reads it
constexpr std::byte kFiller{0x3f};  // a number, which shows even an addition to it

// One allocation: an operand between two guards.
struct Buffer {
  std::string name;
  TensorView view;
  int64_t start_bytes = 0;
  bool is_result = false;
  Bytes bytes;
};

// The offset of each element within the buffer's bytes, in row-major order.
std::vector<int64_t> element_positions(const Buffer& buffer) {
  std::vector<int64_t> positions = element_offsets(buffer.view, buffer.view.shape());
  for (int64_t& position : positions) position = buffer.start_bytes + position * element_bytes(buffer.view.dtype);
  return positions;
}

std::vector<double> elements_of(const Buffer& buffer) {
  std::vector<double> elements;
  for (const int64_t position : element_positions(buffer)) {
    if (buffer.view.dtype == DType::i32) {
      int32_t whole = 0;
      std::memcpy(&whole, &buffer.bytes[position], sizeof whole);
      elements.push_back(whole);
    } else {
      float number = 0;
      convert_to_floats(buffer.view.dtype, &buffer.bytes[position], &number, 1);
      elements.push_back(number);
    }
  }
  return elements;
}

void set_elements(Buffer& buffer, const Contents& contents) {
  int64_t index = 0;
  for (const int64_t position : element_positions(buffer)) {
    const double value = contents(index++);
    if (buffer.view.dtype == DType::i32) {
      const auto whole = static_cast<int32_t>(value);
      std::memcpy(&buffer.bytes[position], &whole, sizeof whole);
    } else {
      const auto number = static_cast<float>(value);
      convert_from_floats(buffer.view.dtype, &number, &buffer.bytes[position], 1);
    }
  }
}

Buffer make_buffer(std::string name, const TensorView& view, bool aligned, std::byte surroundings) {
  const int64_t start_bytes = kGuardBytes + (aligned ? 0 : element_bytes(view.dtype));
  return {std::move(name), view, start_bytes, false,
          Bytes(start_bytes + view.span_bytes() + kGuardBytes, surroundings)};
}

// Buffers hold the inputs, then the outputs. An output that overwrites an input leaves its own unused.
size_t buffer_of_output(const KernelCase& test, size_t output) {
  for (const Overwrite& overwrite : test.overwrites) {
    if (overwrite.output == static_cast<int>(output)) return overwrite.input;
  }
  return test.inputs.size() + output;
}

std::vector<Buffer> make_buffers(const KernelCase& test) {
  const KernelCall& call = test.call;
  const auto* update = call.op.get_if<Update>();
  std::vector<Buffer> buffers;
  for (int input = 0; input < std::ssize(call.inputs); ++input) {
    buffers.push_back(make_buffer(fmt::format("input {}", input), call.inputs[input], test.aligned, kPoison));
    set_elements(buffers.back(), test.inputs[input]);
    const int tensor_input = input - Update::kScalarCount;
    buffers.back().is_result =
        tensor_input > 0 && (update != nullptr ? tensor_input % update->inputs_per_tensor() != 0
                                               : call.op.is<CompactUpdate>() || call.op.is<SparseUpdate>());
  }
  for (size_t output = 0; output < call.outputs.size(); ++output) {
    const TensorView& view = call.outputs[output];
    buffers.push_back(make_buffer(fmt::format("output {}", output), view, test.aligned, kFiller));
    if (!is_integer(view.dtype)) set_elements(buffers.back(), [](int64_t /*index*/) { return NAN; });
    if (view.accumulate) set_elements(buffers.back(), test.outputs[output]);
    buffers[buffer_of_output(test, output)].is_result = true;
  }
  return buffers;
}

// Returns the buffers as the kernel left them, and after them the guard behind its workspace.
std::vector<Buffer> run(Device& device, const KernelCase& test, std::vector<Buffer> buffers,
                        Launching launching = Launching::plain) {
  KernelCall call = test.call;
  const int64_t scratch_bytes = workspace_bytes(device.target(), call);
  buffers.push_back({.bytes = Bytes(scratch_bytes + kGuardBytes, kPoison)});

  int64_t total_bytes = 0;
  for (const Buffer& buffer : buffers) total_bytes += std::ssize(buffer.bytes);
  const Memory staging = device.allocate_host(total_bytes);
  std::vector<Memory> memories;
  memories.reserve(buffers.size());
  for (const Buffer& buffer : buffers) memories.push_back(device.allocate(std::ssize(buffer.bytes)));

  const auto address = [&](size_t index) { return memories[index].get() + buffers[index].start_bytes; };
  for (size_t input = 0; input < call.inputs.size(); ++input) call.inputs[input].data = address(input);
  for (size_t output = 0; output < call.outputs.size(); ++output) {
    call.outputs[output].data = address(buffer_of_output(test, output));
  }
  call.workspace = memories.back().get();
  device.prepare(call);

  std::byte* staged = staging.get();
  for (size_t index = 0; index < buffers.size(); ++index) {
    const Bytes& bytes = buffers[index].bytes;
    std::ranges::copy(bytes, staged);
    device.upload(Stream::compute, memories[index].get(), staged, std::ssize(bytes));
    staged += bytes.size();
  }
  const auto launch = [&] { device.launch(Stream::compute, call); };
  Replay kept;
  if (launching == Launching::captured) {
    kept = device.capture(Stream::compute, launch);
  } else {
    launch();
  }

  staged = staging.get();
  for (size_t index = 0; index < buffers.size(); ++index) {
    Bytes& bytes = buffers[index].bytes;
    device.download(Stream::compute, staged, memories[index].get(), std::ssize(bytes));
    device.synchronize();
    std::copy_n(staged, bytes.size(), bytes.begin());
  }
  Bytes& scratch = buffers.back().bytes;
  scratch.erase(scratch.begin(), scratch.begin() + scratch_bytes);
  return buffers;
}

// AttentionGrad's inputs include the results of the forward pass, which only a device can supply.
std::vector<Buffer> starting_buffers(Device& device, const KernelCase& test) {
  std::vector<Buffer> buffers = make_buffers(test);
  if (const auto* backward = test.call.op.get_if<AttentionGrad>()) {
    const int count = backward->attention.input_count();
    KernelCase forward = test;
    forward.call.op = backward->attention;
    forward.call.outputs = {test.call.inputs[count], test.call.inputs[count + 1]};
    forward.call.inputs.resize(count);
    forward.inputs.resize(count);
    const std::vector<Buffer> results = run(device, forward, buffers);
    for (const int index : {count, count + 1}) buffers[index].bytes = results[index].bytes;
  }
  return buffers;
}

// An error may be `relative` times the right value, plus `floor` times the root mean square of its tensor. The floor is
// for sums that cancel, whose error follows their terms. Where the terms are rounded, each element has `slack` more.
struct Tolerance {
  double relative = 0;
  double floor = 0;
  std::vector<double> slack;
  double share_of_ties = 0;  // of the integers, which may be off by one
};

Tolerance tolerance_of(const KernelCall& call, DType result) {
  // Adding 5,000 floats in turn errs by about 2^-19, and a fast exponential by 2^-21.
  constexpr double kF32 = 0x1p-15;
  // Two nearly equal floats can round to neighbours in bf16, which are at most this far apart.
  constexpr double kBf16 = 0x1p-7;
  const auto is = [&]<typename... Ops>(const Ops&...) { return (call.op.is<Ops>() || ...); };
  // A random draw may fall between what two ways of working out a value give.
  if (is(CompactUpdate{}) && is_integer(result)) return {.share_of_ties = 0.005};
  // These round once at most, so there is one right answer.
  if (is(Fill{}, Copy{}, Add{}, Gather{}, CacheWrite{}) || is_integer(result)) return {};
  if (call.op.is<Pointwise>() && call.op.get<Pointwise>().is_exact()) return {};
  // The rows between their products are rounded, up to six times on the way to a result.
  if (is(Experts{}, ExpertsGrad{}) && call.inputs[0].dtype == DType::bf16) return {4 * kBf16, 8 * kBf16};
  return {result == DType::bf16 ? kBf16 : kF32, kF32};
}

// For each buffer. Most have none.
std::vector<std::vector<double>> slack_of(const KernelCase& test, Backend backend, std::vector<Buffer> buffers) {
  KernelCall call = test.call;
  std::vector<std::vector<double>> slack(buffers.size());
  if (call.outputs.empty() || call.outputs[0].dtype != DType::bf16) return slack;
  const auto address = [&](size_t index) { return &buffers[index].bytes[buffers[index].start_bytes]; };
  for (size_t input = 0; input < call.inputs.size(); ++input) call.inputs[input].data = address(input);
  call.outputs[0].data = address(buffer_of_output(test, 0));
  if (is_attention(call)) {
    size_t output = 0;
    for (std::vector<double>& each : attention_slack(call)) slack[buffer_of_output(test, output++)] = std::move(each);
  } else if (call.op.is<Contract>() && backend == Backend::cuda) {
    slack[buffer_of_output(test, 0)] = product_slack(call);
  }
  return slack;
}

std::optional<std::string> find_wrong_element(const Buffer& tested, const Buffer& reference,
                                              const Tolerance& tolerance) {
  const std::vector<double> actual = elements_of(tested);
  const std::vector<double> expected = elements_of(reference);
  double sum_of_squares = 0;
  for (const double value : expected) sum_of_squares += std::isfinite(value) ? value * value : 0;
  const double floor = tolerance.floor * std::sqrt(sum_of_squares / static_cast<double>(expected.size()));
  double ties_left = tolerance.share_of_ties * static_cast<double>(expected.size());
  for (size_t index = 0; index < expected.size(); ++index) {
    const double got = actual[index];
    const double wanted = expected[index];
    const double slack = tolerance.slack.empty() ? 0 : tolerance.slack[index];
    const double most_error = tolerance.relative * std::abs(wanted) + floor + slack;
    const bool right = std::isfinite(wanted) ? std::abs(got - wanted) <= most_error
                                             : got == wanted || (std::isnan(got) && std::isnan(wanted));
    const bool is_tie = !right && (std::abs(got - wanted) == 1 || std::abs(got - wanted) == 255) && --ties_left >= 0;
    if (!right && !is_tie) {
      return fmt::format("element {} of {} [{}] is {:.9g}, and should be {:.9g}", index, tested.name,
                         to_string(tested.view.shape()), got, wanted);
    }
  }
  return std::nullopt;
}

std::optional<std::string> find_stray_write(Buffer after, const Buffer& before) {
  if (before.is_result) {
    for (const int64_t position : element_positions(before)) {
      std::copy_n(&before.bytes[position], element_bytes(before.view.dtype), &after.bytes[position]);
    }
  }
  if (after.bytes == before.bytes) return std::nullopt;
  const int64_t position = std::ranges::mismatch(after.bytes, before.bytes).in1 - after.bytes.begin();
  return fmt::format("byte {} of {} is no result, but was changed", position - before.start_bytes, before.name);
}

}  // namespace

std::optional<std::string> check_kernel(Device& tested, Device& reference, const KernelCase& test) {
  const std::vector<Buffer> before = starting_buffers(reference, test);
  const std::vector<Buffer> expected = run(reference, test, before);
  const std::vector<Buffer> actual = run(tested, test, before);
  if (actual.back().bytes != Bytes(kGuardBytes, kPoison)) return test.name + ": it wrote past its workspace";
  std::vector<std::vector<double>> slack = slack_of(test, tested.target().backend, before);
  for (size_t index = 0; index < before.size(); ++index) {
    std::optional<std::string> fault = find_stray_write(actual[index], before[index]);
    if (!fault && before[index].is_result) {
      Tolerance tolerance = tolerance_of(test.call, before[index].view.dtype);
      tolerance.slack = std::move(slack[index]);
      fault = find_wrong_element(actual[index], expected[index], tolerance);
    }
    if (fault) return test.name + ": " + *fault;
  }
  return std::nullopt;
}

bool repeats_exactly(Device& tested, const KernelCase& test, Launching second) {
  const std::vector<Buffer> before = starting_buffers(tested, test);
  const std::vector<Buffer> first = run(tested, test, before);
  return std::ranges::equal(first, run(tested, test, before, second), {}, &Buffer::bytes, &Buffer::bytes);
}

}  // namespace redco
