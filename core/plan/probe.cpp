#include "core/plan/probe.h"

#include <numeric>
#include <utility>

#include "core/base/units.h"
#include "core/base/workers.h"
#include "core/cost/times.h"
#include "core/ir/ops/movement.h"
#include "core/plan/footprint.h"
#include "core/plan/repeats.h"
#include "core/plan/simulate.h"
#include "core/schedule/emit.h"
#include "core/schedule/events.h"
#include "core/schedule/memory_plan.h"
#include "core/schedule/offload.h"

namespace redco {
namespace {

// Rank 0's program for one micro-batch, with what its instructions and buffers belong to. An instruction is named by
// its time: its place in the program.
class Probe {
 public:
  Probe(const Graph& folded, const Parallel& parallel, const Cluster& cluster, int host_size) : timed_(cluster) {
    const Graph graph = with_rows(folded, parallel.micro_batch_size * parallel.block.data);
    Strategy strategy = uniform_strategy(graph, parallel, cluster.target.backend);
    strategy.host_axes = choose_host_axes(strategy.mesh, cluster);
    strategy.host_size = host_size_for_streams(strategy.mesh, cluster);
    step = compile_step(graph, std::move(strategy));
    keep_blocks_apart();
    program = emit_program(step.sharded, step.agenda, step.storage, step.strategy, cluster.target, 0);
    offload(program, step.sharded.graph, step.strategy, step.host_states);
    lives = find_lifetimes(program);

    timed_.devices_per_host = host_size;
    leaves_host_ = find_traffic_leaving_host(step.sharded, 0, step.strategy.host_size);
    passes_.assign(step.sharded.graph.nodes.size(), Pass::update);
    for (const Unit& unit : step.agenda.units) {
      for (const Bundle& bundle : unit.bundles) {
        for (const NodeId id : bundle) passes_[id] = unit.pass;
      }
    }
  }

  const std::vector<Instruction>& instructions() const { return program.segments[0].instructions; }
  int64_t length() const { return std::ssize(instructions()); }
  size_t block_count() const { return step.sharded.graph.blocks.size(); }
  const Node& node_at(int64_t time) const { return step.sharded.graph.nodes[instructions()[time].node]; }
  int block_at(int64_t time) const { return node_at(time).site.block; }
  Pass pass_at(int64_t time) const { return passes_[instructions()[time].node]; }

  // Whether it runs for each micro-batch. If not, it runs before the first or waits for the last.
  bool is_in_loop(int64_t time) const {
    return step.sharded.placements[instructions()[time].node].loops.has(kMicroBatchAxis);
  }
  bool awaits_loop(int64_t time) const {
    return step.agenda.awaited_loops[instructions()[time].node].has(kMicroBatchAxis);
  }

  bool completes_gradient(int64_t time) const {
    const Node& node = node_at(time);
    return follows_producer(node) && step.agenda.is_gradient[node.outputs[0]];
  }

  bool is_for_weights(int64_t time) const {
    const Node& node = node_at(time);
    return pass_at(time) == Pass::update || std::holds_alternative<Move>(instructions()[time].work) ||
           (!node.outputs.empty() && step.agenda.is_weight[node.outputs[0]]) || completes_gradient(time);
  }

  // A source is made once for all the layers, so none of them may be charged for it.
  bool is_for_activations(int64_t time) const {
    const bool is_layer = step.sharded.graph.blocks[block_at(time)].kind == Block::Kind::layer;
    return !is_for_weights(time) && is_in_loop(time) && !(is_layer && node_at(time).inputs.empty());
  }

  // Whether the zero-bubble schedule puts it off.
  bool makes_weight_gradient(int64_t time) const {
    return pass_at(time) == Pass::backward && step.agenda.is_for_after_loop[instructions()[time].node];
  }

  // With overlap, whatever serves a collective runs on its stream, and a kernel there holds up the computation.
  Busy busy_at(int64_t time) const {
    const Instruction& instruction = instructions()[time];
    const Node& node = node_at(time);
    double seconds = instruction_seconds(timed_, program, instruction);
    const bool is_kernel = std::holds_alternative<Launch>(instruction.work);
    // Later micro-batches add to a gradient, which for a table is much quicker than to write all of it.
    if (is_kernel && !node.op.has_flops() && makes_weight_gradient(time)) {
      KernelCall adding = *std::get<Launch>(instruction.work).call;
      adding.outputs[0].accumulate = true;
      seconds = std::min(seconds, kernel_seconds(timed_, adding));
    }
    if (communicates(node) || (reshard_kind(node) == Reshard::Kind::accumulate &&
                               communicates(step.sharded.graph.producer(node.inputs[0])))) {
      return {.traffic = seconds,
              .interference = seconds * (is_kernel ? 1 : interference_of(timed_, program, instruction)),
              .between_hosts = leaves_host_[instruction.node] ? seconds : 0};
    }
    if (instruction.stream == Stream::copy_back) return {.copies_back = seconds};
    return is_kernel ? Busy{.compute = seconds} : Busy{.copies = seconds};
  }

  // For each block, the most that these buffers hold while it runs.
  std::vector<int64_t> peaks_of(const std::vector<BufferId>& buffers) const {
    std::vector<int64_t> held(instructions().size() + 1);
    for (const BufferId id : buffers) {
      held[lives[id].begin] += program.buffers[id].bytes;
      held[lives[id].end()] -= program.buffers[id].bytes;
    }
    std::partial_sum(held.begin(), held.end(), held.begin());
    std::vector<int64_t> peaks(block_count());
    for (int64_t time = 0; time < length(); ++time) {
      peaks[block_at(time)] = std::max(peaks[block_at(time)], held[time]);
    }
    return peaks;
  }

  CompiledStep step;
  Program program;
  std::vector<Range> lives;

 private:
  // The update merges the tensors of all blocks, and each block must be charged for its own.
  void keep_blocks_apart() {
    for (Unit& unit : step.agenda.units) {
      if (unit.pass != Pass::update) continue;
      for (const Bundle& bundle : std::exchange(unit.bundles, {})) {
        for (const NodeId id : bundle) unit.bundles.push_back({id});
      }
    }
  }

  Cluster timed_;
  std::vector<Pass> passes_;  // these two are for each node
  std::vector<bool> leaves_host_;
};

void add_output_bytes(const ShardedGraph& sharded, std::vector<ActivationCost>& costs) {
  const Graph& graph = sharded.graph;
  for (const NodeId id : sharded.order) {
    for (const ValueId input : graph.nodes[id].inputs) {
      const Node& producer = graph.producer(input);
      if (producer.site.block >= graph.nodes[id].site.block || !has_dim(graph.shape(input), kBatchDim)) continue;
      const Box box = box_at(sharded.mesh, graph.shape(input), sharded.layouts[input], {});
      int64_t& bytes = costs[producer.site.block].output_bytes;
      bytes = std::max(bytes, element_count(box) * element_bytes(graph.type(input).dtype));
    }
  }
}

// Plays the instructions on two streams. A wait is charged to the block whose traffic is awaited.
void add_activation_times(const Probe& probe, std::vector<ActivationCost>& costs) {
  struct Arrival {
    double seconds = 0;
    double* account = nullptr;
  };
  std::vector<Arrival> arrivals(probe.program.buffers.size());
  double compute_clock = 0;
  std::array<double, 2> traffic_clocks{};
  const auto advance = [&](double seconds, double& account) {
    compute_clock += seconds;
    account += seconds;
  };
  for (int64_t time = 0; time < probe.length(); ++time) {
    if (!probe.is_for_activations(time)) continue;
    ActivationCost& cost = costs[probe.block_at(time)];
    const Busy busy = probe.busy_at(time);
    if (probe.makes_weight_gradient(time)) {
      cost.weight_gradients = cost.weight_gradients + busy;
      continue;
    }
    const bool is_forward = probe.pass_at(time) == Pass::forward;
    Busy& total = is_forward ? cost.forward : cost.backward;
    double& account = is_forward ? cost.overlapped_forward_seconds : cost.overlapped_backward_seconds;
    total = total + busy;
    double& traffic_clock = traffic_clocks[busy.between_hosts > 0 ? 1 : 0];
    if (busy.traffic > 0) traffic_clock = std::max(traffic_clock, compute_clock) + busy.traffic;
    for_each_operand(probe.instructions()[time], [&](const Ref& ref, Access access) {
      Arrival& arrival = arrivals[ref.buffer];
      if (busy.traffic > 0 && access != Access::read) arrival = {traffic_clock, &account};
      if (busy.traffic == 0 && arrival.seconds > compute_clock)
        advance(arrival.seconds - compute_clock, *arrival.account);
    });
    advance(busy.compute + busy.interference, account);
  }
}

void add_activation_bytes(const Probe& probe, std::vector<ActivationCost>& costs) {
  const std::vector<Buffer>& buffers = probe.program.buffers;
  std::vector<bool> is_counted(buffers.size());
  std::vector<BufferId> counted;
  std::vector<int64_t> handed_on(costs.size());
  for (BufferId id = 0; id < std::ssize(buffers); ++id) {
    const Buffer& buffer = buffers[id];
    const Range life = probe.lives[id];
    if (life.size == 0 || buffer.persists || (buffer.use != Use::activations && buffer.use != Use::buffers) ||
        !probe.is_for_activations(life.begin)) {
      continue;
    }
    is_counted[counted.emplace_back(id)] = true;
    if (probe.pass_at(life.begin) != Pass::forward || probe.pass_at(life.end() - 1) != Pass::backward) continue;
    const int maker = probe.block_at(life.begin);
    costs[maker].saved_bytes += buffer.bytes;
    if (probe.block_at(life.end() - 1) == maker + 1) handed_on[maker] = std::max(handed_on[maker], buffer.bytes);
  }
  // A block's input is saved for it, though the block before makes it. Anything smaller may serve all the layers.
  for (size_t block = 0; block + 1 < costs.size(); ++block) {
    costs[block].saved_bytes -= handed_on[block];
    costs[block + 1].saved_bytes += handed_on[block];
  }
  const std::vector<int64_t> peaks = probe.peaks_of(counted);
  int64_t saved_so_far = 0;
  for (size_t block = 0; block < costs.size(); ++block) {
    saved_so_far += costs[block].saved_bytes;
    costs[block].working_bytes = std::max<int64_t>(0, peaks[block] - saved_so_far);
  }

  for (int64_t time = 0; time < probe.length(); ++time) {
    if (!probe.is_for_activations(time) || !probe.makes_weight_gradient(time)) continue;
    const int block = probe.block_at(time);
    for_each_operand(probe.instructions()[time], [&](const Ref& ref, Access access) {
      if (access != Access::read || !is_counted[ref.buffer]) return;
      if (std::abs(probe.block_at(probe.lives[ref.buffer].begin) - block) > 1) return;
      is_counted[ref.buffer] = false;
      costs[block].deferred_bytes += buffers[ref.buffer].bytes;
    });
  }
}

std::vector<ActivationCost> read_activation_costs(const Probe& probe) {
  std::vector<ActivationCost> costs(probe.block_count());
  add_activation_times(probe, costs);
  add_activation_bytes(probe, costs);
  add_output_bytes(probe.step.sharded, costs);
  return costs;
}

void add_weight_times(const Probe& probe, const Cluster& cluster, std::vector<WeightCost>& costs) {
  std::set<BufferId> stored;
  for (int64_t time = 0; time < probe.length(); ++time) {
    if (!probe.is_for_weights(time)) continue;
    WeightCost& cost = costs[probe.block_at(time)];
    Busy busy = probe.busy_at(time);
    const auto add_to = [&](Busy& total) { total = total + busy; };
    const auto* move = std::get_if<Move>(&probe.instructions()[time].work);
    if (probe.pass_at(time) == Pass::update) {
      // The real update shares its launches among all the blocks, unless it is offloaded.
      if (busy.compute > 0 && !probe.step.strategy.offloaded().state) busy.compute -= cluster.launch_seconds;
      add_to(cost.update);
    } else if (!probe.is_in_loop(time)) {
      add_to(probe.awaits_loop(time) ? cost.closing : cost.opening);
    } else if (probe.completes_gradient(time) ||
               (move != nullptr && probe.program.buffers[move->target.buffer].use == Use::gradients)) {
      add_to(cost.gradients);
      const bool stores = move != nullptr && probe.program.buffers[move->target.buffer].on_host;
      if (stores && stored.insert(move->target.buffer).second)
        cost.reloads = cost.reloads + Busy{.copies = busy.copies_back};
    } else {
      add_to(probe.pass_at(time) == Pass::forward ? cost.forward : cost.backward);
    }
  }
}

// Where the pieces are uneven, rank 0 has the largest. This is an average rank's share of its elements.
double mean_share_of_states(const ShardedGraph& sharded) {
  double mean = 0;
  double first = 0;
  for (const Node& node : sharded.graph.nodes) {
    const StateInfo* state = sharded.graph.state_of(node);
    if (state == nullptr || !state->is_trained()) continue;
    const Shape& shape = sharded.graph.shape(node.outputs[0]);
    const Layout& layout = sharded.layouts[node.outputs[0]];
    mean += static_cast<double>(element_count(shape)) / sharded.mesh.size(layout.split_axes());
    first += static_cast<double>(element_count(box_at(sharded.mesh, shape, layout, {})));
  }
  return first > 0 ? mean / first : 1;
}

// A block that uses a lasting buffer of another's, in each micro-batch, needs its own when they are on different
// stages.
void add_borrowed_bytes(const Probe& probe, const std::vector<bool>& is_lasting, std::vector<WeightCost>& costs) {
  std::set<std::pair<BufferId, int>> borrowed;
  for (int64_t time = 0; time < probe.length(); ++time) {
    if (!probe.is_in_loop(time)) continue;
    const int block = probe.block_at(time);
    for_each_operand(probe.instructions()[time], [&](const Ref& ref, Access) {
      const bool is_anothers = is_lasting[ref.buffer] && probe.block_at(probe.lives[ref.buffer].begin) != block;
      if (is_anothers && borrowed.emplace(ref.buffer, block).second)
        costs[block].bytes.borrowed += probe.program.buffers[ref.buffer].bytes;
    });
  }
}

void add_weight_bytes(const Probe& probe, std::vector<WeightCost>& costs) {
  const std::vector<Buffer>& buffers = probe.program.buffers;
  const double mean_share = mean_share_of_states(probe.step.sharded);
  std::vector<BufferId> passing;
  std::vector<BufferId> updating;
  std::vector<bool> is_lasting(buffers.size());
  for (BufferId id = 0; id < std::ssize(buffers); ++id) {
    const Buffer& buffer = buffers[id];
    if (probe.lives[id].size == 0) continue;
    const int64_t first = probe.lives[id].begin;
    const int64_t last = probe.lives[id].end() - 1;
    const bool is_activation = buffer.use == Use::activations || buffer.use == Use::buffers;
    if (is_activation && !buffer.persists && !probe.is_for_weights(first)) continue;
    WeightBytes& bytes = costs[probe.block_at(first)].bytes;
    if (buffer.on_host) {
      bytes.host += static_cast<int64_t>(mean_share * static_cast<double>(buffer.bytes));
    } else if (buffer.persists) {
      // What all the layers share, such as a table of constants, is left out.
      if (buffer.use == Use::parameters || buffer.use == Use::optimizer) bytes.state += buffer.bytes;
      is_lasting[id] = buffer.use == Use::parameters;
    } else if (probe.pass_at(first) == Pass::update) {
      updating.push_back(id);
    } else if (probe.is_in_loop(first) && probe.is_in_loop(last)) {
      passing.push_back(id);
      if (buffer.use == Use::gradients && !probe.is_for_weights(first) && communicates(probe.node_at(last)))
        bytes.unreduced += buffer.bytes;
      const bool is_for_backward = probe.pass_at(first) == Pass::backward;
      if (is_for_backward && buffer.use == Use::parameters && communicates(probe.node_at(first)) &&
          !probe.is_for_weights(last)) {
        bytes.gathered += buffer.bytes;
      }
    } else if (probe.is_in_loop(last)) {
      (probe.pass_at(last) == Pass::forward ? bytes.forward_copies : bytes.copies) += buffer.bytes;
      is_lasting[id] = true;
    } else {
      if (probe.is_in_loop(first)) bytes.accumulators += buffer.bytes;
      if (probe.pass_at(last) == Pass::update) bytes.gradients += buffer.bytes;
      is_lasting[id] = probe.is_in_loop(first);
    }
  }
  const std::vector<int64_t> passing_peaks = probe.peaks_of(passing);
  const std::vector<int64_t> update_peaks = probe.peaks_of(updating);
  for (size_t block = 0; block < costs.size(); ++block) {
    costs[block].bytes.passing = passing_peaks[block];
    costs[block].bytes.update = update_peaks[block];
  }
  add_borrowed_bytes(probe, is_lasting, costs);
}

WeightProbe read_weight_costs(const Probe& probe, const Cluster& cluster) {
  WeightProbe costs{std::vector<WeightCost>(probe.block_count()),
                    footprint_of(probe.step, probe.program, cluster).reserved_bytes};
  const int devices = probe.step.sharded.mesh.devices();
  costs.has_group_of_all = std::ranges::any_of(probe.program.groups, [&](const std::vector<int>& members) {
    return std::ssize(members) == devices && std::ranges::is_sorted(members);
  });
  add_weight_times(probe, cluster, costs.blocks);
  add_weight_bytes(probe, costs.blocks);
  return costs;
}

}  // namespace

void Prober::prepare(const std::set<ActivationSetting>& activations, const std::set<WeightSetting>& weights) {
  std::vector<std::function<void()>> jobs;
  for (const ActivationSetting& setting : activations) {
    if (activations_.contains(setting)) continue;
    jobs.emplace_back([&, &costs = activations_[setting]] {
      const int data = setting.expert / std::gcd(setting.expert, setting.tensor);
      const Parallel parallel{.block = {data, setting.tensor, 0, setting.sequence, setting.recompute, setting.expert},
                              .context = setting.context,
                              .micro_batch_size = setting.rows};
      costs = read_activation_costs(Probe(folded_, parallel, cluster_, setting.host_size));
    });
  }
  for (const WeightSetting& setting : weights) {
    if (weights_.contains(setting)) continue;
    jobs.emplace_back([&, &costs = weights_[setting]] {
      const Parallel parallel{.block = {.data = setting.data,
                                        .tensor = setting.tensor,
                                        .zero = setting.zero,
                                        .expert = setting.expert,
                                        .offload = setting.offload},
                              .context = setting.context};
      costs = read_weight_costs(Probe(folded_, parallel, cluster_, setting.host_size), cluster_);
    });
  }
  for_each_in_parallel(static_cast<int>(jobs.size()), [&](int index) { jobs[index](); });
}

const std::vector<ActivationCost>& Prober::activations(const ActivationSetting& setting) {
  if (!activations_.contains(setting)) prepare({setting}, {});
  return activations_.at(setting);
}

const WeightProbe& Prober::weights(const WeightSetting& setting) {
  if (!weights_.contains(setting)) prepare({}, {setting});
  return weights_.at(setting);
}

int host_size_for_streams(const Mesh& mesh, const Cluster& cluster) {
  return cluster.target.backend == Backend::cuda && mesh.devices() > cluster.devices_per_host ? cluster.devices_per_host
                                                                                              : 0;
}

AxisSet choose_host_axes(const Mesh& mesh, const Cluster& cluster) {
  constexpr int64_t kUsualBytes = 64 * kMiB;
  const AxisSet inner = mesh.axes_within(cluster.devices_per_host);
  const AxisSet replicas = mesh.device_axes() - mesh.named(kTensorAxis).set();
  // Each level takes a communicator's memory, which on one host buys nothing.
  const bool crosses_hosts = mesh.size(mesh.device_axes()) > cluster.devices_per_host;
  if (!crosses_hosts || (replicas & inner).empty() || (replicas - inner).empty()) return {};
  const auto seconds = [&](AxisSet axes, int64_t bytes) {
    std::vector<int> members;
    for (const Place& place : mesh.group({}, axes)) members.push_back(mesh.rank_of(place));
    return collective_seconds(cluster, CollectiveKind::reduce_scatter, members, bytes);
  };
  const double in_two =
      seconds(replicas & inner, kUsualBytes) + seconds(replicas - inner, kUsualBytes / mesh.size(replicas & inner));
  return in_two < seconds(replicas, kUsualBytes) ? inner : AxisSet{};
}

}  // namespace redco
