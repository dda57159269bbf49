#include "core/runtime/runner.h"

#include <algorithm>

#include "core/device/share.h"

namespace redco {
namespace {

// A box of an output, on its way to rank 0.
struct SentPiece {
  std::string name;
  Box whole;
  Box box;
  std::vector<float> values;
};

Box all_of_shape(const Shape& shape) {
  Box box;
  for (const Dim& dim : shape) box.push_back({0, dim.size});
  return box;
}

void place_piece(const Box& shape, const Box& box, const float* values, std::vector<float>& whole) {
  whole.resize(element_count(shape));
  const int64_t run = box.back().size;
  for (int64_t row = 0; row < element_count(box) / run; ++row) {
    int64_t offset = box.back().begin;
    int64_t stride = shape.back().size;
    for (int64_t dim = std::ssize(box) - 2, rest = row; dim >= 0; rest /= box[dim].size, stride *= shape[dim--].size) {
      offset += (box[dim].begin + rest % box[dim].size) * stride;
    }
    std::copy_n(values + row * run, run, &whole[offset]);
  }
}

}  // namespace

Runner::Runner(const Workload& workload, std::vector<Program> programs, const Rank& rank)
    : workload_(workload),
      world_(rank.world),
      executor_(std::move(programs), rank.device, rank.communicator, workload.runs()) {}

const BatchPart& Runner::part_for(ProgramName program) const { return executor_.part_for(workload_.index_of(program)); }

StepResults Runner::run(ProgramName program, const Batch& batch) {
  return executor_.run(batch, workload_.index_of(program));
}

NamedOutputs Runner::gather_output() {
  NamedOutputs outputs;
  std::vector<SentPiece> to_send;
  for (const auto& [fetch, box, values] : executor_.outputs()) {
    if (world_.rank() == 0) {
      place_piece(all_of_shape(fetch->shape), box, values, outputs[std::string(fetch->result.text())]);
    } else {
      to_send.push_back(
          {std::string(fetch->result.text()), all_of_shape(fetch->shape), box, {values, values + element_count(box)}});
    }
  }
  for (const std::vector<SentPiece>& pieces : gather_values(world_, to_send)) {
    for (const SentPiece& piece : pieces) place_piece(piece.whole, piece.box, piece.values.data(), outputs[piece.name]);
  }
  return outputs;
}

// Rank 0 broadcasts a program's name and then its batch, or no name when it is done.
void Runner::lead(const std::function<void(const RunForward&)>& work) {
  if (world_.rank() != 0) return follow();
  std::string failure;
  try {
    work([&](ProgramName program, const Batch& batch) {
      if (world_.size() > 1) {
        broadcast_value(world_, std::optional(program));
        world_.broadcast(serialize(batch.inputs));
      }
      return ForwardResults{run(program, batch), gather_output()};
    });
  } catch (const OutsideFailure& error) {
    failure = error.what();
  }
  broadcast_value(world_, std::optional<ProgramName>());
  agree_on_failure(failure);
}

void Runner::agree_on_failure(const std::string& message) {
  if (const std::string agreed = broadcast_value(world_, message); !agreed.empty()) throw OutsideFailure(agreed);
}

void Runner::follow() {
  while (const std::optional<ProgramName> program = broadcast_value(world_, std::optional<ProgramName>())) {
    Batch batch;
    batch.inputs = deserialize<decltype(batch.inputs)>(world_.broadcast(""));
    run(*program, batch);
    gather_output();
  }
  agree_on_failure("");
}

}  // namespace redco
