#include "app/payload.h"

#include "core/base/hash.h"
#include "core/base/serialize.h"
#include "core/run/agreement.h"
#include "core/store/model_folder.h"

namespace redco {

RankPlan rank_plan_of(const LoadedJob& job, const Plan& plan, int64_t snapshot_bytes) {
  return {to_json(plan, job.spec.precision.value_or(DType::f32), job.data.size), plan.steps, snapshot_bytes};
}

std::string to_bytes(const JobPayload& payload) { return serialize(payload); }

JobPayload payload_from(std::string_view bytes) { return deserialize<JobPayload>(bytes); }

LoadedJob load_sent_job(const JobPayload& payload, World& world) {
  if (!payload.lock_token.empty()) require_shared_folder(world, payload.job.spec.output_dir, payload.lock_token);
  LoadedJob job = load_job(payload.job, hub_settings_from_environment());
  const Path config_folder = job.sources.folder_with(kConfigName);
  const uint64_t digest = job.dataset ? digest_of(*job.dataset) : 0;
  require_agreement(world, {{"model config", config_folder.empty() ? "" : read_file(config_folder / kConfigName)},
                            {"dataset", digest_text(digest)}});
  if (digest != job.data.digest) {
    fail_input("{}: the data changed while the job was starting; run again when it is complete",
               job.spec.dataset.sources()[0].paths[0].string());
  }
  return job;
}

}  // namespace redco
