#include "core/job/job_plan.h"

#include "core/base/units.h"
#include "core/job/module_job.h"
#include "core/job/resolve.h"
#include "core/plan/planner.h"

namespace redco {
namespace {

int64_t bytes_of(const Queries& queries) {
  constexpr size_t kBytesPerQuery = 3 * sizeof(Query) + 64;  // with the growth of their list, and the heap's own
  size_t bytes = 0;
  for (const Query& query : queries.queries) {
    bytes += kBytesPerQuery + query.record_json.capacity() + query.image.capacity() +
             query.input_ids.capacity() * sizeof(int32_t);
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace

Plan plan_job(const LoadedJob& job, const Cluster& cluster) {
  return choose_plan(job.workload, job.spec, cluster, job.spec.devices.value_or(1), job.data.size.steps);
}

PlannedJob plan_module_prediction(LoadedJob job, int64_t rows, const Cluster& cluster) {
  std::vector<PredictionShape> shapes;
  for (const int64_t size : batch_sizes_of(rows, job.spec.global_batch_size))
    shapes.push_back({{size, 1}, shapes.empty() ? 1.0 : 0});
  job = with_prediction_shapes(std::move(job), std::move(shapes));
  Plan plan = plan_job(job, cluster);
  return {std::move(job), std::move(plan)};
}

PlannedJob plan_prediction(LoadedJob job, const Queries& queries, const Cluster& cluster) {
  std::vector<PredictionShape> shapes = shapes_for_queries(job, queries);
  // The shape with the most tokens gives up half of its rows, until all fit.
  const auto spare_tokens = [](const PredictionShape& each) {
    return (each.shape.rows - 1) * (each.shape.length + each.shape.target_length);
  };
  while (true) {
    job = with_prediction_shapes(std::move(job), shapes);
    job.workload.host_bytes += bytes_of(queries);
    Plan plan = plan_job(job, cluster);
    PredictionShape& fullest = *std::ranges::max_element(shapes, {}, spare_tokens);
    if (plan.fits() || fullest.shape.rows == 1) return {std::move(job), std::move(plan)};
    fullest.shape.rows = ceil_div(fullest.shape.rows, 2);
    fullest.share *= 2;
  }
}

PlannedJob plan_chat(LoadedJob job, const Cluster& cluster) {
  constexpr int64_t kUsualLength = 4096;
  constexpr int64_t kLeastLength = 256;
  const int64_t positions = job.model.max_positions;
  const int64_t new_tokens = job.spec.generation.max_new_tokens.value_or(GenerationSpec::kDefaultNewTokens);
  const int64_t wanted = std::max(job.spec.max_length.value_or(0), kUsualLength);
  for (int64_t length = std::min(wanted, positions - std::min(new_tokens, positions / 2));; length /= 2) {
    std::vector<PredictionShape> shapes = shapes_for_chat(job, length);
    job = with_prediction_shapes(std::move(job), std::move(shapes));
    Plan plan = plan_job(job, cluster);
    if (plan.fits() || length <= kLeastLength) return {std::move(job), std::move(plan)};
  }
}

}  // namespace redco
