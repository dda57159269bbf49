#include "core/runtime/initial_states.h"

#include <algorithm>

#include "core/job/source_weights.h"
#include "core/runtime/state_pieces.h"
#include "core/store/region.h"

namespace redco {

namespace {

// All the shards of one tensor share the work of finding its scales, so the first loads the others.
void load_quantized(const SourceWeights& weights, const std::string& tensor, const std::vector<StateInfo>& states,
                    Executor& executor, const StateShard& visited) {
  std::optional<Nf4Weight> weight;
  for (const StateShard& shard : executor.program().states) {
    const std::optional<StoredAs>& stored = states[shard.state].stored;
    const std::optional<Nf4State>& nf4 = states[shard.state].nf4;
    if (!nf4 || !stored || stored->tensor != tensor) continue;
    if (!weight && &shard != &visited) return;
    if (!weight) weight.emplace(weights.quantized(tensor).value());
    load_shard_bytes(executor, shard, std::bind_front(&Nf4Weight::read_state, &*weight, *stored, *nf4, shard.shape));
  }
}

void fill_states(const LoadedJob& job, const std::vector<StateInfo>& states, Executor& executor, int threads,
                 const std::function<bool(const StateInfo&)>& is_wanted) {
  const auto is_read = [&](const StateInfo& state) { return state.stored && is_wanted(state); };
  std::optional<SourceWeights> weights;
  if (job.spec.model.init == WeightInit::pretrained && std::ranges::any_of(states, is_read))
    weights.emplace(job, job.workload.states());
  for_each_shard(executor, threads, [&](const StateShard& shard) {
    const StateInfo& state = states[shard.state];
    if (!is_wanted(state)) return;
    if (weights && state.stored && state.nf4) {
      load_quantized(*weights, state.stored->tensor, states, executor, shard);
    } else if (weights && state.stored && weights->has(state.stored->tensor)) {
      load_shard(executor, shard, [&](const Box& piece, std::span<float> values) {
        weights->read_for_device(state.stored->tensor, region_of(*state.stored, piece), values);
      });
    } else {
      initialize_shard(executor, shard, state, job.spec.seed);
    }
  });
}

// In the places of the role's states, the table that is filled has them as `source` knows them, and elsewhere nothing.
void fill_role(const LoadedJob& source, const std::string& role, const std::vector<StateInfo>& states,
               Executor& executor, int threads) {
  std::map<std::string, const StateInfo*> own;
  for (const StateInfo& state : source.workload.states()) own[fmt::format("{}.{}", role, state.name)] = &state;
  std::vector<StateInfo> table;
  for (const StateInfo& state : states) table.push_back(state.role == role ? *own.at(state.name) : StateInfo{});
  fill_states(source, table, executor, threads, [](const StateInfo& state) { return !state.name.empty(); });
}

}  // namespace

void initialize_states(const LoadedJob& job, const std::vector<StateInfo>& states, Executor& executor, int threads,
                       const std::function<bool(const StateInfo&)>& is_wanted) {
  fill_states(job, states, executor, threads,
              [&](const StateInfo& state) { return state.role.empty() && is_wanted(state); });
  if (job.shapes.reference) fill_role(job, kReferenceRole, states, executor, threads);
  for (size_t index = 0; index < job.frozen_jobs.size(); ++index) {
    fetch_checked_weights(job.frozen_jobs[index]);
    fill_role(job.frozen_jobs[index], role_of(job, index), states, executor, threads);
  }
}

}  // namespace redco
