#include "core/plan/plan_json.h"

#include "core/base/json.h"
#include "core/plan/tensor_plans.h"

namespace redco {
namespace {

using Json = nlohmann::ordered_json;

Json parallel_json(const Parallel& parallel) {
  return {{"data", parallel.block.data},
          {"tensor", parallel.block.tensor},
          {"pipeline", parallel.pipeline},
          {"context", parallel.context},
          {"expert", parallel.block.expert},
          {"zero", parallel.block.zero},
          {"sequence", parallel.block.sequence},
          {"recompute", name_of(parallel.block.recompute)},
          {"micro_batch_size", parallel.micro_batch_size},
          {"schedule", name_of(parallel.schedule)},
          {"virtual_stages", parallel.virtual_stages},
          {"offload", parallel.offload},
          {"overlap", parallel.overlap}};
}

Json blocks_json(const CompiledStep& step) {
  const Graph& graph = step.sharded.graph;
  Json blocks = Json::array();
  for (int block = 0; block < std::ssize(graph.blocks); ++block) {
    const BlockParallel parallel = parallel_of_block(graph, step.strategy, block);
    blocks.push_back({{"name", graph.blocks[block].name},
                      {"stage", step.strategy.stage_of(block)},
                      {"data", parallel.data},
                      {"tensor", parallel.tensor},
                      {"zero", parallel.zero},
                      {"sequence", parallel.sequence},
                      {"recompute", name_of(parallel.recompute)},
                      {"offload", parallel.offload.words()}});
  }
  return blocks;
}

Json memory_json(const Plan& plan) {
  Json ranks = Json::array();
  for (const Footprint& footprint : plan.footprints) {
    ranks.push_back({{"rank", ranks.size()},
                     {"peak_bytes", footprint.peak_bytes()},
                     {"parameters", footprint.bytes(Use::parameters)},
                     {"gradients", footprint.bytes(Use::gradients)},
                     {"optimizer", footprint.bytes(Use::optimizer)},
                     {"activations", footprint.bytes(Use::activations)},
                     {"buffers", footprint.bytes(Use::buffers)},
                     {"reserved", footprint.reserved_bytes},
                     {"host_bytes", footprint.host_bytes}});
  }
  return {{"limit_bytes", plan.cluster.device_memory_bytes},
          {"peak_bytes", plan.peak_bytes()},
          {"host_limit_bytes", plan.cluster.host_memory_bytes},
          {"host_peak_bytes", plan.peak_host_bytes()},
          {"ranks", ranks}};
}

}  // namespace

std::string to_json(const Plan& plan, DType precision, const RunSize& size, std::optional<double> price) {
  const Graph& graph = plan.step.sharded.graph;
  Json json{{"format", kPlanFormat},
            {"fits", plan.fits()},
            {"devices", plan.devices()},
            {"backend", name_of(plan.cluster.target.backend)},
            {"parameters", parameter_count(graph)},
            {"parallel", parallel_json(plan.parallel)},
            {"blocks", blocks_json(plan.step)},
            {"tensors", Json::array()},
            {"collectives", Json::array()},
            {"step_seconds", plan.step_seconds},
            {"communication_seconds", plan.traffic_seconds},
            {"exposed_communication_seconds", plan.exposed_seconds},
            {"mfu", model_flops_utilization(plan, precision)},
            {"padding_share", plan.padding_share},
            {"tokens_per_second", size.tokens_per_step / plan.step_seconds},
            {"steps", nullptr},
            {"total_seconds", nullptr},
            {"device_hours", nullptr},
            {"totals_are_estimates", size.is_estimated},
            {"memory", memory_json(plan)},
            {"alternatives", Json::array()},
            {"strategy", strategy_json(plan.step.strategy, graph.blocks)}};
  for (const auto& [name, layout, shards, reason] : tensor_plans(plan.step)) {
    json["tensors"].push_back({{"name", name}, {"layout", layout}, {"shards", shards}, {"reason", reason}});
  }
  for (const auto& [kind, count, bytes] : plan.traffic) {
    json["collectives"].push_back({{"kind", kind}, {"count", count}, {"bytes", bytes}});
  }
  if (size.steps) {
    const double seconds = static_cast<double>(*size.steps) * plan.step_seconds;
    json["steps"] = *size.steps;
    json["total_seconds"] = seconds;
    json["device_hours"] = seconds * plan.devices() / 3600;
    if (price) json["cost"] = *price * seconds * plan.devices() / 3600;
  }
  if (plan.least_step_seconds) json["least_step_seconds"] = *plan.least_step_seconds;
  if (const std::optional<Offer>& offer = plan.faster_on_fewer)
    json["faster_on_fewer"] = {{"devices", offer->devices}, {"step_seconds", offer->step_seconds}};
  for (const auto& [parallel, step_seconds, peak_bytes, fits] : plan.alternatives) {
    json["alternatives"].push_back({{"parallel", parallel_json(parallel)},
                                    {"step_seconds", step_seconds},
                                    {"peak_bytes", peak_bytes},
                                    {"fits", fits}});
  }
  for (const auto& [devices, step_seconds] : plan.device_counts) {
    const double seconds = static_cast<double>(size.steps.value_or(0)) * step_seconds;
    json["device_counts"].push_back({{"devices", devices},
                                     {"step_seconds", step_seconds},
                                     {"total_seconds", size.steps ? Json(seconds) : Json()},
                                     {"device_hours", size.steps ? Json(seconds * devices / 3600) : Json()}});
    if (price && size.steps) json["device_counts"].back()["cost"] = *price * seconds * devices / 3600;
  }
  return dump_json(json, 2) + "\n";
}

Predictions read_predictions(std::string_view json) {
  const Json plan = parse_ordered_json(json);
  return {plan.at("step_seconds").get<double>(), plan.at("memory").at("peak_bytes").get<int64_t>()};
}

}  // namespace redco
