#include "core/plan/footprint.h"

#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "core/base/units.h"
#include "core/device/cuda_memory.h"
#include "core/device/geometry.h"
#include "core/device/workspace.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/sources.h"

namespace redco {
namespace {

// Measured, and rounded up; scripts/checks/memory.py tests them. The heap keeps what the compiler's passes have freed.
constexpr int64_t kProcessBytes = 6 * kMiB;  // the libraries' data, the stacks and the job
constexpr int64_t kBytesPerNode = 1600;      // of the graph, through all the passes
constexpr int64_t kBytesPerOperand = 350;    // of an instruction

constexpr int64_t kOutputCopies = 6;  // on the way from each rank's pieces to a prediction

// The loss's weights depend on every row, so each rank makes the targets, the picks and the weights for all of them.
constexpr int64_t kWholeGrids = 3;

// A GPU's states pass through each thread's buffers for the file, the floats and the piece, and then a pinned one.
constexpr int64_t kGpuStagingBytes = (3 * kGpuLoadingThreads + 1) * kStateStagingBytes;

// The batches that a rank holds on its host for a program. One that only runs forward is given a whole batch. In
// training, a rank builds only its own rows, but for two steps at once.
int64_t batch_bytes(const Graph& graph, const Program& program) {
  struct InputBytes {
    int64_t whole = 0;
    int64_t own = 0;  // counts a row again if it is fed again
  };
  std::map<std::string_view, InputBytes> inputs;
  for (const Segment& segment : program.segments) {
    for (const Instruction& instruction : segment.instructions) {
      const auto* feed = std::get_if<Feed>(&instruction.work);
      if (feed == nullptr) continue;
      InputBytes& input = inputs[feed->input.text()];
      input.whole = element_count(feed->shape) * element_bytes(DType::i32);
      const int dim = find_dim(feed->shape, kBatchDim);
      input.own += dim < 0 ? input.whole : input.whole / feed->shape[dim].size * feed->box[dim].size * segment.repeats;
    }
  }
  bool trains = false;
  int64_t token_grid_bytes = 0;
  for (const Node& node : graph.nodes) {
    trains = trains || node.site.phase == Phase::update;
    if (!node.op.is<Input>() || graph.type(node.outputs[0]).dtype != DType::i32) continue;
    token_grid_bytes =
        std::max(token_grid_bytes, element_count(graph.shape(node.outputs[0])) * element_bytes(DType::i32));
  }
  int64_t bytes = trains ? kWholeGrids * token_grid_bytes : 0;
  for (const auto& [name, input] : inputs) bytes += trains ? 2 * std::min(input.own, input.whole) : input.whole;
  return bytes;
}

int64_t program_bytes(const CompiledStep& step, const Program& program) {
  int64_t bytes = kBytesPerNode * std::ssize(step.sharded.graph.nodes) + batch_bytes(step.sharded.graph, program);
  std::map<std::string_view, int64_t> output_bytes;
  for (const Segment& segment : program.segments) {
    for (const Instruction& instruction : segment.instructions) {
      for_each_operand(instruction, [&](const Ref&, Access) { bytes += kBytesPerOperand; });
      if (const auto* feed = std::get_if<Feed>(&instruction.work)) bytes += feed->target.bytes * segment.repeats;
      if (const auto* fetch = std::get_if<Fetch>(&instruction.work)) {
        output_bytes[fetch->result.text()] = kOutputCopies * element_count(fetch->shape) * element_bytes(DType::f32);
      }
    }
  }
  for (const auto& [name, whole] : output_bytes) bytes += whole;
  return bytes;
}

// oneDNN keeps code for each different product, and `library_bytes` covers only so many.
constexpr int64_t kCoveredProducts = 128;
constexpr int64_t kBytesPerProduct = 96 * kKiB;

int64_t count_products(std::span<const Program> programs) {
  std::set<std::array<int64_t, 7>> products;
  for (const Program& program : programs) {
    for (const Segment& segment : program.segments) {
      for (const Instruction& instruction : segment.instructions) {
        const auto* launch = std::get_if<Launch>(&instruction.work);
        if (launch == nullptr || !launch->call->op.is<Contract>()) continue;
        const Product p = product_of(*launch->call);
        products.insert({p.m, p.n, p.k, p.a_transposed, p.b_transposed, p.has_bias, p.accumulate || p.has_residual});
      }
    }
  }
  return std::ssize(products);
}

int64_t more_code_bytes(std::span<const Program> programs) {
  return std::max<int64_t>(0, count_products(programs) - kCoveredProducts) * kBytesPerProduct;
}

// A dimension's size, the axes of devices that split it, and its ramp.
using DimCut = std::tuple<int64_t, AxisList, int64_t>;

// Adds those that are missing. A dimension that is split in time has a cut for each size of its pieces.
void add_cuts(const ShardedGraph& sharded, std::vector<DimCut>& all) {
  const auto add = [](std::vector<DimCut>& cuts, const DimCut& cut) {
    if (std::ranges::count(cuts, cut) == 0) cuts.push_back(cut);
  };
  std::vector<DimCut> cuts;
  for (size_t value = 0; value < sharded.layouts.size(); ++value) {
    for (size_t dim = 0; dim < sharded.layouts[value].splits.size(); ++dim) {
      const AxisList& axes = sharded.layouts[value].splits[dim];
      if (!axes.empty())
        add(cuts, {sharded.graph.values[value].type.shape[dim].size, axes.without({kChunkAxis}),
                   sharded.layouts[value].ramp_of(dim)});
    }
  }
  for (const Axis time : {kMicroBatchAxis, kLaneAxis}) {
    for (const auto& [size, axes, ramp] : std::exchange(cuts, {})) {
      const int pieces = axes.set().has(time) ? sharded.mesh.axes[time].size : 1;
      for (int piece = 0; piece < pieces; ++piece)
        add(cuts, {piece_of({0, size}, pieces, piece).size, axes.without({time}), ramp});
    }
  }
  for (const DimCut& cut : cuts) add(all, cut);
}

}  // namespace

int64_t Footprint::peak_bytes() const { return std::reduce(bytes_by_use.begin(), bytes_by_use.end(), reserved_bytes); }

void Footprint::add_host_bytes(int64_t bytes, const Cluster& cluster) {
  (cluster.target.backend == Backend::cpu ? reserved_bytes : host_bytes) += bytes;
}

Footprint footprint_of(const CompiledStep& step, const Program& program, const Cluster& cluster) {
  const Target target = cluster.target;
  const int devices = step.strategy.mesh.devices();
  const int64_t on_host =
      kProcessBytes + (devices > 1 ? cluster.mpi_bytes : 0) + program_bytes(step, program) + program.host_bytes;
  if (target.backend == Backend::cpu)
    return {program.peak_bytes_by_use, on_host + library_bytes(target) + more_code_bytes({&program, 1})};
  return {program.peak_bytes_by_use, gpu_reserved_bytes({&program, 1}, target, devices, cluster.devices_per_host),
          on_host + kGpuStagingBytes};
}

Footprint footprint_of(const CompiledStep& step, std::span<const CompiledStep> later, std::span<const Program> programs,
                       const Cluster& cluster) {
  Footprint footprint = footprint_of(step, programs[0], cluster);
  for (size_t index = 0; index < later.size(); ++index) {
    footprint.add_host_bytes(program_bytes(later[index], programs[index + 1]), cluster);
  }
  if (cluster.target.backend == Backend::cpu) {
    footprint.reserved_bytes += more_code_bytes(programs) - more_code_bytes(programs.first(1));
  } else {
    footprint.reserved_bytes =
        gpu_reserved_bytes(programs, cluster.target, step.strategy.mesh.devices(), cluster.devices_per_host);
  }
  return footprint;
}

int64_t bytes_of_another_step(const CompiledStep& step, const Cluster& cluster) {
  const Program program = compile_instructions(step, cluster.target, step.strategy.mesh.devices() - 1);
  return program_bytes(step, program) + count_products({&program, 1}) * kBytesPerProduct;
}

std::vector<int> peers_of(std::span<const Program> programs) {
  std::set<int> peers;
  for (const Program& program : programs) {
    for (const Segment& segment : program.segments) {
      for (const Instruction& instruction : segment.instructions) {
        const auto* exchange = std::get_if<Exchange>(&instruction.work);
        if (exchange == nullptr) continue;
        for (const Exchange::Part& send : exchange->sends) peers.insert(send.peer);
        for (const Exchange::Part& receive : exchange->receives) peers.insert(receive.peer);
      }
    }
  }
  return {peers.begin(), peers.end()};
}

int64_t gpu_reserved_bytes(std::span<const Program> programs, const Target& gpu, int devices, int gpus_in_host) {
  if (devices == 1) return library_bytes(gpu);
  // The whole world, in the order of its ranks, always has a communicator, which carries the messages.
  std::set<std::vector<int>> others;
  for (const std::vector<int>& members : programs[0].groups) {
    if (members.size() > 1 && (std::ssize(members) < devices || !std::ranges::is_sorted(members)))
      others.insert(members);
  }
  const auto peers = static_cast<int>(peers_of(programs).size());
  return library_bytes(gpu) + nccl_bytes(gpu, 1 + static_cast<int>(others.size()), peers, gpus_in_host);
}

std::vector<int> find_like_ranks(const CompiledStep& step, std::span<const CompiledStep> later) {
  std::vector<DimCut> cuts;
  add_cuts(step.sharded, cuts);
  for (const CompiledStep& each : later) add_cuts(each.sharded, cuts);

  const Mesh& mesh = step.sharded.mesh;
  std::map<std::vector<int64_t>, int> first_with_sizes;
  std::vector<int> like_ranks;
  for (int rank = 0; rank < mesh.devices(); ++rank) {
    const Place place = mesh.place_of(rank);
    std::vector<int64_t> sizes{place.stage};
    for (const auto& [size, axes, ramp] : cuts) sizes.push_back(range_at(mesh, size, axes, place, ramp).size);
    like_ranks.push_back(first_with_sizes.try_emplace(std::move(sizes), rank).first->second);
  }
  return like_ranks;
}

}  // namespace redco
