// Small models and batches, trained with ranks as threads.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "core/plan/parallel.h"
#include "core/train/train.h"

namespace redco {

// By default the sizes divide by almost nothing.
struct TinyJob {
  std::string family = "llama";
  int layers = 5;
  int kv_heads = 2;
  int group = 3;
  int head_dim = 4;
  int ffn = 19;
  int vocab = 101;
  bool tied = true;
  bool biased = false;
  double dropout = 0;
  BatchShape shape{7, 11};
  int steps = 2;
  OptimizerKind optimizer = OptimizerKind::sgd;
  double learning_rate = 0.1;
  DType precision = DType::f32;
  uint64_t seed = 1;
  std::optional<TaskKind> task;  // unset: the family's first
  int lora_rank = 0;
  bool is_quantized = false;
  bool has_dora = false;
  bool has_bf16_weights = false;
  bool shrinks = false;  // each step runs in the least shape that holds its batch
  int beams = 0;         // unless it is 0, the trained model is also evaluated, and predicts
};

constexpr auto kFamilies = std::to_array<const char*>(
    {"gpt2",        "llama",       "mistral",      "qwen2",   "qwen3",      "gptj",        "opt",
     "bert",        "roberta",     "t5",           "bart",    "vit",        "xlm-roberta", "distilbert",
     "modernbert",  "phi3",        "granite",      "smollm3", "olmo3",      "ministral3",  "gemma2",
     "gemma3_text", "gemma4_text", "qwen3_5_text", "mixtral", "granitemoe", "qwen3_moe",   "qwen3_5_moe_text",
     "gpt_oss",     "glm4_moe",    "deepseek_v3"});

Model model_of(const TinyJob& job);

// Those of its tasks that tiny rows suit, which have one text and its tokens or its class.
std::vector<TaskKind> tiny_tasks_of(const TinyJob& job);
std::string config_of(const TinyJob& job);
Graph step_of(const TinyJob& job);

// Rows differ in length and in trained tokens, and every second batch is short.
Batch batch_of(const TinyJob& job, int step);

struct Outcome {
  std::vector<float> losses;
  std::vector<float> gradient_norms;
  std::vector<float> forward;  // the evaluation's loss, and the scores of each pass of a prediction
  std::map<std::string, std::vector<float>> first_weights;
  std::map<std::string, std::vector<float>> last_weights;
};

// Calls `body` on each of `ranks` ranks.
using RankStarter = std::function<void(int ranks, const std::function<void(const Rank&)>& body)>;

void start_cpu_ranks(int ranks, const std::function<void(const Rank&)>& body);

// `tamper` may change each rank's program after it has been verified.
Outcome train_tiny(const TinyJob& job, const Strategy& strategy, const RankStarter& start = start_cpu_ranks,
                   const std::function<void(Program&)>& tamper = {});

// In its full shape, with no rows shared.
Outcome train_on_one_device(TinyJob job);

// The first way in which they differ, or nothing. A weight's error is measured against its change.
std::string difference(const Outcome& found, const Outcome& expected, double tolerance);

}  // namespace redco
