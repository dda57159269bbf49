// The names of all that a run keeps in its output_dir.
#pragma once

#include <string_view>

namespace redco {

constexpr std::string_view kSpecName = "spec.yaml";  // each checkpoint has one too
constexpr std::string_view kPlanName = "plan.json";
constexpr std::string_view kOriginName = "resumed_from.txt";  // the checkpoint of --resume-from
constexpr std::string_view kLockName = ".lock";
constexpr std::string_view kMetricsName = "metrics.jsonl";
constexpr std::string_view kCompletionsName = "completions.jsonl";
constexpr std::string_view kMlflowName = "mlflow.txt";  // the server and its id for this run
constexpr std::string_view kTensorBoardName = "tensorboard";
constexpr std::string_view kReferenceName = "reference.safetensors";  // a cache
constexpr std::string_view kSummaryName = "summary.json";             // only a finished run has it

constexpr std::string_view kModelFolderName = "model";
constexpr std::string_view kBestStepName = "best_step.json";  // in model/, with load_best_model_at_end

constexpr std::string_view kCheckpointsName = "checkpoints";  // holds a folder step-N for each
constexpr std::string_view kManifestName = "manifest.json";   // in a checkpoint
constexpr std::string_view kKeepName = "keep";                // in a checkpoint that is never pruned

}  // namespace redco
