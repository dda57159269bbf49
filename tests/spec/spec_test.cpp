#include "core/spec/spec.h"

#include <gmock/gmock.h>

#include "core/base/random.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/spec/keys.h"
#include "core/spec/task_kind.h"
#include "tests/support/errors.h"
#include "tests/support/scratch.h"

namespace redco {
namespace {

using testing::HasSubstr;
using Words = std::vector<std::string>;

constexpr std::string_view kThreeLines = "model: distilbert/distilgpt2\ndataset: notes.txt\ndevices: 2\n";

constexpr std::string_view kFullJob = R"(model:
  path: owner/name
  revision: 007
  init: random
  config: {n_layer: 2, note: "a: \"b\"\n", rope: {factor: 8.0, types: [a, 'true', null]}, 0: "", eps: 1e-5}
tokenizer: ./my tokenizer
chat_template: chat.jinja
chat_template_kwargs: {enable_thinking: false}
dataset:
  path: [a.txt, "*.jsonl", é#.txt, !!binary Y2Fm6S50eHQ=, "hf://datasets/a/b@v1/*.csv"]
  columns: {text: "null"}
  shuffle: false
  overlong: drop
  packing: true
  train_on: last_assistant
cache_dir: cache
task: causal_lm
devices: 24
backend: cpu
precision: bf16
save_dtype: float16
full_determinism: yes
memory_per_device: 1.5GiB
max_length: 128
global_batch_size: 7
num_train_epochs: 0.5
max_steps: 1e3
max_tokens: 1.5B
optim: sgd
learning_rate: 5e-5
lr_scheduler_type: warmup_stable_decay
lr_scheduler_kwargs:
  {num_decay_steps: 5, num_stable_steps: 0, warmup_type: cosine, decay_type: 1-sqrt, min_lr_ratio: .1, num_cycles: 1}
warmup_ratio: 0.03
weight_decay: 0.1
adam_beta1: 0.8
adam_beta2: 0.95
adam_epsilon: 1e-6
max_grad_norm: 0
seed: 9007199254740993
output_dir: out/
logging_steps: 0.1
parallel: {data: 1, tensor: 2, pipeline: 3, context: 4, zero: 0, sequence: true, recompute: none,
           micro_batch_size: 5, schedule: gpipe, virtual_stages: 6, offload: false, overlap: true}
)";

class Spec : public testing::Test {
 protected:
  JobSpec load(std::string_view text, const Words& overrides = {}) const {
    return load_spec(scratch.write("job.yaml", text), overrides);
  }

  JobSpec with(const Words& overrides) const { return load(kThreeLines, overrides); }

  // Without the scratch folder's name.
  std::string refusal(std::string_view text, const Words& overrides = {}) const {
    std::string message = error_of([&] { load(text, overrides); });
    const std::string prefix = scratch.path().string() + "/";
    for (size_t at = 0; (at = message.find(prefix)) != std::string::npos;) message.erase(at, prefix.size());
    return message;
  }

  // Each case is the lines that follow `model: m`, and a part of the error.
  void expect_refusals(std::initializer_list<std::pair<std::string, std::string>> cases) const {
    for (const auto& [lines, part] : cases) {
      SCOPED_TRACE(lines);
      EXPECT_THAT(refusal("model: m\n" + lines + "\n"), HasSubstr(part));
    }
  }

  const ScratchFolder scratch;
  const Path folder = std::filesystem::canonical(scratch.path());
  const Path here = std::filesystem::current_path();
};

TEST_F(Spec, ThreeLinesAreAJob) {
  const JobSpec expected{.model = {.path = "distilbert/distilgpt2"},
                         .dataset = {.paths = {folder / "notes.txt"}},
                         .cache_dir = user_cache_folder() / "redco",
                         .devices = 2,
                         .output_dir = here / "runs/job"};
  EXPECT_TRUE(load(kThreeLines) == expected) << to_yaml(load(kThreeLines));
}

TEST_F(Spec, EveryKeyReachesItsField) {
  const JobSpec expected{
      .model =
          {"owner/name", "007", WeightInit::random,
           R"({"n_layer":2,"note":"a: \"b\"\u000a","rope":{"factor":8.0,"types":["a","true",null]},"0":"","eps":1e-05})"},
      .tokenizer = folder / "my tokenizer",
      .chat_template = folder / "chat.jinja",
      .chat_template_kwargs_json = R"({"enable_thinking":false})",
      .dataset = {.paths = {folder / "a.txt", folder / "*.jsonl", folder / "é#.txt", folder / "caf\xe9.txt",
                            "hf://datasets/a/b@v1/*.csv"},
                  .columns = {{"text", "null"}},
                  .shuffle = false,
                  .overlong = OverlongRule::drop,
                  .packing = true,
                  .train_on = TrainedTurns::last_assistant},
      .cache_dir = folder / "cache",
      .task = TaskKind::causal_lm,
      .devices = 24,
      .backend = BackendKind::cpu,
      .precision = DType::bf16,
      .save_dtype = DType::f16,
      .full_determinism = true,
      .memory_per_device_bytes = 1536 * kMiB,
      .max_length = 128,
      .global_batch_size = 7,
      .num_train_epochs = 0.5,
      .max_steps = 1000,
      .max_tokens = 1'500'000'000,
      .optim = OptimizerKind::sgd,
      .learning_rate = 5e-5,
      .lr_scheduler_type = SchedulerKind::warmup_stable_decay,
      .lr_scheduler_kwargs = {1, {}, {}, 5, 0, RampShape::cosine, RampShape::one_minus_sqrt, 0.1},
      .warmup_steps = 0.03,
      .weight_decay = 0.1,
      .adam_beta1 = 0.8,
      .adam_beta2 = 0.95,
      .adam_epsilon = 1e-6,
      .max_grad_norm = 0,
      .seed = 9007199254740993,
      .output_dir = folder / "out",
      .logging_steps = 0.1,
      .parallel = {1, 2, 3, 4, 0, true, Recompute::none, 5, PipelineSchedule::gpipe, 6, false, true}};
  EXPECT_EQ(to_yaml(load(kFullJob)), to_yaml(expected));
  EXPECT_TRUE(load(kFullJob) == expected);
}

TEST_F(Spec, WhatIsWrittenLoadsBackFromAnyFolder) {
  for (const std::string_view text :
       {kThreeLines, kFullJob, std::string_view("model.config: {model_type: llama}\nlr_scheduler_type: constant"),
        std::string_view("model: ./m\nlr_scheduler_type: cosine_with_min_lr\nlr_scheduler_kwargs: {min_lr: 1e-7}\n"
                         "memory_per_device: 1234567\nmax_tokens: 1001\nlearning_rate: 0.30000000000000004")}) {
    const JobSpec spec = load(text);
    EXPECT_TRUE(load_spec(scratch.write("run/spec.yaml", to_yaml(spec)), {}) == spec) << to_yaml(spec);
  }
}

TEST_F(Spec, ReadsTacticsInEachOfTheirForms) {
  const JobSpec spec = load(R"(model: m
tactics:
  - data
  - tensor:
  - zero: {stage: 3, over: [d1, x], blocks: 0-3}
  - recompute: {mode: full, blocks: 2}
  - split:
      values: "*.mlp.*"
      dim: ffn
      over: t
  - whole: {values: lm_head.weight}
)");
  using enum TacticKind;
  const std::vector<TacticSpec> expected{{data},
                                         {tensor},
                                         {zero, "d1,x", "0-3", 3},
                                         {.kind = recompute, .blocks = "2", .mode = Recompute::full},
                                         {.kind = split, .over = "t", .values = "*.mlp.*", .dim = "ffn"},
                                         {.kind = whole, .values = "lm_head.weight"}};
  EXPECT_TRUE(spec.tactics == expected) << to_yaml(spec);
  EXPECT_TRUE(spec_from_yaml(to_yaml(spec)) == spec) << to_yaml(spec);
  EXPECT_THAT(spec.where("tactics.2"), testing::EndsWith("job.yaml:5"));
}

TEST_F(Spec, RefusesBrokenTactics) {
  expect_refusals({
      {"tactics: data", "job.yaml:2: 'tactics' must be a list"},
      {"tactics:\n- data\n- tensr", "job.yaml:4: 'tactic' must be"},
      {"tactics:\n- zero", "job.yaml:3: the zero tactic needs 'stage'"},
      {"tactics:\n- zero: 3", "a map of its options, which are stage, over, blocks"},
      {"tactics:\n- zero:\n  stage: 3", "job.yaml:3: a tactic is a name, or one name with its options"},
      {"tactics:\n- zero: {stage: 4}", "from 1 to 3"},
      {"tactics:\n- data: {axis: d}", "the data tactic has no option 'axis'; it takes over, blocks"},
      {"tactics:\n- data: {over: []}", "one or more axes"},
      {"tactics:\n- split: {values: a, dim: b}", "the split tactic needs 'over'"},
  });
}

TEST_F(Spec, ReadsAClusterAndASavedPlan) {
  const JobSpec spec = load(
      "model: m\nplan: plan.json\ncluster: {gpu: rtx4090, gpus_per_node: 2, network_gbps: 2.5, host_memory: 1GiB}");
  EXPECT_EQ(spec.plan, folder / "plan.json");
  EXPECT_TRUE(spec.cluster == (ClusterSpec{"", "rtx4090", 2, 2.5, kGiB}));
  EXPECT_TRUE(spec_from_yaml(to_yaml(spec)) == spec) << to_yaml(spec);
  expect_refusals({
      {"cluster: {gpus_per_node: 4}", "job.yaml:2: the cluster needs a 'gpu'"},
      {"cluster: {gpu: h200, host_memory: 256}", "with its unit"},
      {"plan: p.json\nparallel: {zero: 1}",
       "job.yaml:2: a saved plan is run as it is, so it cannot go with 'parallel'"},
      {"plan: p.json\ntactics: [data]", "cannot go with 'tactics'"},
      {"parallel: {schedule: interleaved, virtual_stages: 1}", "needs 2 or more virtual stages"},
      {"parallel: {virtual_stages: 100000}", "job.yaml:2: a model can be cut into at most 1024 stages"},
      {"parallel: {schedule: 1f1b, virtual_stages: 2}", "write parallel.schedule: interleaved"},
  });
}

TEST_F(Spec, KnowsWhereEachKeyCameFrom) {
  const JobSpec spec = load("dataset: a\nmodel:\n  path: m\n  config:\n    n_head: 2\nwarmup_ratio: .1\n",
                            {"parallel.tensor=2", "model.config.n_layer=1"});
  const std::string file = (scratch.path() / "job.yaml").string();
  EXPECT_EQ(spec.where("dataset"), file + ":1");
  EXPECT_EQ(spec.where("model"), file + ":3");
  EXPECT_EQ(spec.where("model.config.n_head"), file + ":5");
  EXPECT_EQ(spec.where("warmup_steps"), file + ":6");
  EXPECT_EQ(spec.where("model.config.n_layer"), "command line");
  EXPECT_EQ(spec.at("parallel.tensor"), "command line: ");
  EXPECT_EQ(spec.at("seed"), "");
}

TEST_F(Spec, DottedOverridesReachBelowAScalar) {
  const JobSpec spec = with({"dataset.shuffle=false", "model.init=random", "model.config.n_layer=2",
                             "model.config.rope.theta=5e5", "model.config.id='007'", "dataset.columns.text=body"});
  EXPECT_EQ(load(kThreeLines, {"dataset.columns.image=file"}).dataset.columns.at("image"), "file");
  EXPECT_EQ(spec.model.path, "distilbert/distilgpt2");
  EXPECT_EQ(spec.model.init, WeightInit::random);
  EXPECT_EQ(spec.model.config_json, R"({"n_layer":2,"rope":{"theta":500000.0},"id":"007"})");
  EXPECT_TRUE(spec.dataset ==
              (DatasetSpec{.paths = {folder / "notes.txt"}, .columns = {{"text", "body"}}, .shuffle = false}));
}

TEST_F(Spec, AnOverrideReplacesAllThatTheFileSaysOfItsKey) {
  EXPECT_TRUE(load(kFullJob, {"model=gpt2"}).model == ModelSpec{"gpt2"});
  EXPECT_EQ(load(kFullJob, {"model.path=gpt2"}).model.revision, "007");
  EXPECT_TRUE(load(kFullJob, {"parallel={tensor: 3}"}).parallel == ParallelPins{.tensor = 3});
  EXPECT_EQ(load(kFullJob, {"warmup_steps=4"}).warmup_steps, 4);
  EXPECT_FALSE(with({"dataset.shuffle=false", "dataset=b.txt"}).dataset.shuffle);
  EXPECT_EQ(with({"devices=3", "devices=4"}).devices, 4);
}

TEST_F(Spec, NullAndAutoBringBackTheDefault) {
  const JobSpec spec = load(kFullJob, {"devices=auto", "parallel=null", "max_steps=-1", "seed=null", "dataset=null"});
  EXPECT_FALSE(spec.devices || spec.max_steps || spec.parallel.tensor);
  EXPECT_EQ(spec.seed, 42);
  EXPECT_TRUE(spec.dataset == DatasetSpec{});
}

TEST_F(Spec, PathsStartWhereTheyWereWritten) {
  EXPECT_EQ(with({"dataset=**/*.txt"}).dataset.paths.at(0), here / "**/*.txt");
  EXPECT_EQ(with({"dataset=[a, /b]"}).dataset.paths, (std::vector<Path>{here / "a", "/b"}));
  EXPECT_EQ(with({"output_dir=run #2"}).output_dir, here / "run #2");
  EXPECT_EQ(load("model: m\ndataset: ../x.txt").dataset.paths.at(0), folder.parent_path() / "x.txt");
  EXPECT_EQ(load_spec(scratch.write("my.job.yml", "model: m"), {}).output_dir, here / "runs/my.job");
  EXPECT_EQ(load_spec(std::nullopt, Words{"model=tests/spec"}).model.path, here / "tests/spec");
}

TEST_F(Spec, TellsFoldersFromHubNames) {
  scratch.write("owner/local/config.json", "{}");
  scratch.write("bytes/tokenizer.json", "{}");
  EXPECT_EQ(load("model: owner/local").model.path, folder / "owner/local");
  EXPECT_EQ(load("model: owner/Remote-3.1").model.path, "owner/Remote-3.1");
  EXPECT_EQ(load("model: ./absent").model.path, folder / "absent");
  EXPECT_EQ(load("model: a/b/c").model.path, folder / "a/b/c");
  EXPECT_EQ(load("model: m\ntokenizer: bytes").tokenizer, "bytes");
}

TEST_F(Spec, ReadsFilesAsPeopleSaveThem) {
  std::string utf16 = "\xff\xfe";
  for (const char letter : kThreeLines) utf16 += {letter, '\0'};
  const JobSpec expected = load(kThreeLines);
  for (const std::string& text : Words{
           utf16,
           "\xef\xbb\xbfmodel: distilbert/distilgpt2\r\ndataset: notes.txt\r\ndevices: 2\r\n",
           "---\n# it's a job\nmodel:\tdistilbert/distilgpt2  # a=b\n\t\ndataset: notes.txt\ndevices: 2\n...\n",
           "model: distilbert/distilgpt2\ndataset:\n- 'notes.txt'\ndevices: '2'\nseed:\n",
           "{\n\t\"model\": \"distilbert/distilgpt2\",\n\t\"dataset\": \"notes.txt\",\n\t\"devices\": 2\n}",
           "model: distilbert/distilgpt2\ndataset.path: notes.txt\ndevices: 2\noptim: adamw_torch_fused",
       }) {
    EXPECT_TRUE(load(text) == expected) << text;
  }
}

TEST_F(Spec, RefusesUnknownAndRepeatedKeys) {
  expect_refusals({
      {"learning_rte: 1", "job.yaml:2: unknown key 'learning_rte'; did you mean 'learning_rate'?"},
      {"parallel:\n  tensr: 2", "job.yaml:3: unknown key 'parallel.tensr'; did you mean 'parallel.tensor'?"},
      {"paralel:\n  tensor: 2", "did you mean 'parallel'?"},
      {"shuffle: false", "did you mean 'dataset.shuffle'?"},
      {"dataset:\n  seed: 1", "did you mean 'seed'?"},
      {"dataset: {path: a, columns: {body: text}}", "our name goes on the left"},
      {"dataset: {path: a, columns: {txet: body}}", "did you mean 'text'?"},
      {"dataset: {subset: main}", "dataset has path, name, split"},
      {"zzzzzz: 1", "docs/spec.md"},
      {"seed: 1\nseed: 2", "job.yaml:3: repeated key 'seed' (first at job.yaml:2)"},
      {"parallel: {data: 1}\nparallel.data: 2", "job.yaml:3: 'parallel.data' repeats"},
      {"warmup_steps: 1\nwarmup_ratio: 0.1", "'warmup_ratio' repeats 'warmup_steps' (job.yaml:2)"},
  });
}

TEST_F(Spec, TranslatesOtherTrainersKeys) {
  expect_refusals({
      {"per_device_train_batch_size: 4",
       "job.yaml:2: 'per_device_train_batch_size' is another trainer's key; write global_batch_size"},
      {"gradient_accumulation_steps: 4", "write global_batch_size"},
      {"bf16: true", "write precision: bf16"},
      {"tensor-model-parallel-size: 2", "write parallel.tensor"},
      {"zero_optimization.stage: 2", "write parallel.zero"},
      {"logging_dir: logs", "remove it"},
      {"rl: dpo", "write task"},
      {"lora_r: 8", "write lora.r"},
  });
}

TEST_F(Spec, ListsAllMistakesAtOnce) {
  const std::string message =
      refusal("model: m\nlearning_rte: 1\nmax_length: long\nparallel: {tensr: 2}\nbf16: true\n", {"seed=x"});
  for (const char* part : {"5 mistakes", "job.yaml:2: unknown key", "job.yaml:3: ", "job.yaml:4: unknown key",
                           "job.yaml:5: 'bf16'", "seed"})
    EXPECT_THAT(message, HasSubstr(part));
}

TEST_F(Spec, RewritesAnotherTrainersJob) {
  const auto ported = [&](std::string_view text) {
    const std::string message = refusal(text);
    const size_t begin = message.find("\n    ");
    return load(message.substr(begin, message.find("\n\n", begin) - begin));
  };
  const JobSpec expected = load(R"(
model: {path: owner/name, quantize: nf4}
dataset: {path: owner/pairs, split: "train[:500]"}
task: dpo
lora: {r: 4, lora_alpha: 8, lora_dropout: 0, target_modules: [q_proj, v_proj]}
max_length: 96
global_batch_size: 6
num_train_epochs: 2
)");
  const std::string axolotl = R"(base_model: owner/name
load_in_4bit: true
adapter: qlora
rl: dpo
datasets: [{path: owner/pairs, split: "train[:500]", type: chatml.intel}]
lora_r: 4
lora_alpha: 8
lora_dropout: 0
lora_target_modules: [q_proj, v_proj]
sequence_len: 96
micro_batch_size: 2
gradient_accumulation_steps: 3
num_epochs: 2
wandb_project:
neftune_noise_alpha: 5
)";
  EXPECT_EQ(ported(axolotl), expected);
  EXPECT_THAT(refusal(axolotl), HasSubstr("job.yaml:15: 'neftune_noise_alpha': left out"));
  const std::string common = R"(model_name_or_path: owner/name
per_device_train_batch_size: 3
gradient_accumulation_steps: 2
num_train_epochs: 2
)";
  EXPECT_EQ(ported(common + R"(stage: dpo
finetuning_type: lora
quantization_bit: 4
lora_rank: 4
lora_alpha: 8
lora_dropout: 0
lora_target: q_proj,v_proj
dataset: owner/pairs
max_samples: 500
cutoff_len: 96
)"),
            expected)
      << "LLaMA-Factory";
  EXPECT_EQ(ported(common + R"(task: dpo
use_peft: true
load_in_4bit: true
lora_r: 4
lora_alpha: 8
lora_dropout: 0
lora_target_modules: [q_proj, v_proj]
dataset_name: owner/pairs
dataset_train_split: train[:500]
max_length: 96
)"),
            expected)
      << "TRL";

  const std::string sparse = R"(model_name_or_path: owner/name
dataset_name: owner/pairs
dataset_train_split: train_sft
max_train_samples: 100
gradient_accumulation_steps: 4
lora_r: 64
)";
  const JobSpec by_defaults = ported(sparse);
  EXPECT_EQ(std::tuple(by_defaults.global_batch_size, by_defaults.num_train_epochs, by_defaults.lora.is_on()),
            std::tuple(32, 3, false));
  EXPECT_EQ(by_defaults.dataset.split, "train_sft[:100]");
  EXPECT_EQ(ported(sparse + "use_peft: true").lora.scale(), 0.5);
  for (const char* lost : {"quantization_bit: 8", "dataset_dir: data", "special_tokens: {bos_token: a}",
                           "datasets: [{path: a.jsonl, roles: {user: [gpt]}}]"})
    EXPECT_THAT(refusal(sparse + lost), HasSubstr("': left out")) << lost;
}

TEST_F(Spec, AnEmptySectionAsksForItsDefaults) {
  EXPECT_FALSE(load(kThreeLines).lora.is_on());
  EXPECT_EQ(load(kThreeLines, {"lora={}"}).lora.r, 8);
  EXPECT_TRUE(load(kThreeLines, {"generation={}"}).generation.is_set());
  EXPECT_FALSE(load(std::string(kThreeLines) + "lora: {r: 4}\n", {"lora=null"}).lora.is_on());
}

TEST_F(Spec, RefusesKeysThatWouldDoNothing) {
  EXPECT_THAT(refusal(kThreeLines, {"eval_steps=5"}), testing::HasSubstr("add dataset.eval_path"));
  EXPECT_THAT(refusal(kThreeLines, {"load_best_model_at_end=true"}), testing::HasSubstr("add dataset.eval_path"));
  EXPECT_THAT(refusal(kThreeLines, {"dataset.eval_path=a", "dataset.eval_fraction=0.1"}),
              testing::HasSubstr("not both"));
  EXPECT_THAT(refusal(kThreeLines, {"generation.top_p=0.9"}), testing::HasSubstr("add generation.do_sample"));
}

TEST_F(Spec, RefusesBadValues) {
  expect_refusals({
      {"devices: 0", "job.yaml:2: 'devices' must be a whole number, 1 or more, not '0'"},
      {"devices: [0, 1]", "not a list"},
      {"max_steps: 1.5", "whole number"},
      {"max_steps: 99999999999", "from 1 to"},
      {"learning_rate: 0,001", "not '0,001'"},
      {"learning_rate: nan", "a number"},
      {"adam_beta2: 1", "below 1"},
      {"logging_steps: 2.5", "whole steps"},
      {"memory_per_device: 24", "with its unit"},
      {"max_tokens: 1e30", "a count"},
      {"precision: fp16", "fp32, bf16 or bf16_true, not 'fp16'"},
      {"full_determinism: maybe", "true or false"},
      {"parallel: 2", "a map of keys"},
      {"parallel: {zero: 4}", "from 0 to 3"},
      {"dataset: []", "not an empty list"},
      {"dataset:\n- a\n- path: b", "job.yaml:4: 'dataset.path' must be a list of paths"},
      {"tokenizer: https://example.invalid/a/b", "not a URL"},
  });
}

TEST_F(Spec, RefusesKeysThatContradictEachOther) {
  expect_refusals({
      {"lr_scheduler_type: constant\nwarmup_steps: 5", "job.yaml:3: the constant scheduler has no warm-up"},
      {"lr_scheduler_type: cosine\nlr_scheduler_kwargs:\n  min_lr: 0",
       "job.yaml:4: 'lr_scheduler_kwargs.min_lr' does not go"},
      {"lr_scheduler_type: cosine_with_min_lr", "either min_lr or min_lr_rate"},
      {"lr_scheduler_type: warmup_stable_decay", "num_decay_steps"},
      {"devices: 4\nparallel:\n  tensor: 3", "job.yaml:4: the degrees must multiply to devices=4"},
      {"devices: 4\nparallel: {data: 2, tensor: 1, pipeline: 1, context: 1}", "or write devices: 2"},
      {"dataset: {shuffle: false}", "no 'path'"},
  });
  EXPECT_THAT(refusal(""), HasSubstr("job.yaml: the job names no model"));
  EXPECT_THAT(refusal("model: {config: {n_layer: 2}}"), HasSubstr("needs a model_type"));
  EXPECT_THAT(refusal("model: {init: pretrained, config: {model_type: gpt2}}"), HasSubstr("need a model.path"));
  EXPECT_THAT(refusal("model: {path: ./m, revision: v1}"), HasSubstr("only a model on the hub"));
}

TEST_F(Spec, ExplainsBrokenYaml) {
  expect_refusals({
      {"parallel:\n\ttensor: 2", "job.yaml:3: YAML is indented with spaces"},
      {"devices:2\nseed: 1", "job.yaml:2: write 'key: value'"},
      {"devices = 2", "job.yaml:2: write 'key: value'"},
      {"parallel: {tensor:2}", "a space after the colon"},
      {"dataset: \"a.txt\nseed: 1", "job.yaml:2: the quote is not closed"},
      {"dataset: “a.txt”", "typographic quotes"},
      {"dataset: *.txt", "job.yaml:2: not valid YAML: a value that begins with * must be in quotes"},
      {"  seed: 1", "job.yaml:2: not valid YAML: a key cannot stand here"},
      {"parallel: {data: 2", "a '{' is not closed"},
      {"seed:\u00a01", "job.yaml:2: this line has a non-breaking space"},
      {"```", "job.yaml:2: this is a Markdown fence"},
      {"---\nseed: 1", "job.yaml:3: a second YAML document"},
      {"dataset: &a [*a]", "nested too deeply"},
      {"dataset: !env DATA", "tag"},
      {", seed", "job.yaml:2"},
  });
  EXPECT_THAT(refusal("{model: m},\n"), HasSubstr("job.yaml:1: not valid YAML"));
  EXPECT_THAT(refusal("  model: m\nseed: 1\n"), HasSubstr("job.yaml:2"));
  EXPECT_THAT(refusal("Some prose."), HasSubstr("lines of 'key: value'"));
  EXPECT_THAT(error_of([&] { load_spec(folder / "absent.yaml", {}); }), HasSubstr("absent.yaml: cannot read it"));
}

TEST_F(Spec, RefusesBrokenOverrides) {
  EXPECT_THAT(refusal(kThreeLines, {"devices"}), HasSubstr("command line: 'devices' is not KEY=VALUE"));
  EXPECT_THAT(refusal(kThreeLines, {"seed="}), HasSubstr("has no value"));
  EXPECT_THAT(refusal(kThreeLines, {"dataset=[a"}), HasSubstr("the value of 'dataset' is not valid YAML"));
  EXPECT_THAT(refusal(kThreeLines, {"model.config.a=1", "model.config.a.b=2"}), HasSubstr("no map above it"));
}

TEST_F(Spec, ADamagedFileLoadsBackOrIsBadInput) {
  constexpr std::string_view kLetters = " \t\n:,-[]{}'\"#&*!|>?%.~0e";
  for (uint64_t trial = 0; trial < 300; ++trial) {
    std::string text(kFullJob);
    for (uint64_t edit = 0; edit <= trial % 3; ++edit) {
      const uint64_t draw = fold(trial, edit);
      text.replace(draw % text.size(), fold(draw, 0) % 2, 1, kLetters[fold(draw, 1) % kLetters.size()]);
    }
    SCOPED_TRACE(text);
    std::optional<JobSpec> spec;
    try {
      spec = load(text);
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::bad_input);
      EXPECT_THAT(error.what(), HasSubstr("job.yaml:"));
    }
    EXPECT_TRUE(!spec || load(to_yaml(*spec)) == *spec);
  }
}

TEST(Steps, AFractionIsRoundedUp) {
  EXPECT_EQ(whole_steps(0, 30), 0);
  EXPECT_EQ(whole_steps(0.01, 30), 1);
  EXPECT_EQ(whole_steps(0.5, 31), 16);
  EXPECT_EQ(whole_steps(1, 30), 1);
}

TEST(Manual, StatesTheTrueDefaults) {
  for (const SpecKey& key : spec_keys()) {
    const std::string written = key.write(JobSpec{});
    EXPECT_TRUE(written.empty() || written == key.default_text) << key.name << " is " << written;
  }
}

TEST(Manual, HasARowForEveryKey) {
  std::string table;
  for (const SpecKey& key : spec_keys()) {
    const std::string words = key.words.empty() ? "" : ". One of `" + join(key.words, "`, `") + "`";
    table += fmt::format("| `{}` | {} | {}{} |\n", key.name, key.default_text, key.meaning, words);
  }
  const std::string manual = read_file("docs/spec.md");
  EXPECT_TRUE(manual.find("--- |\n" + table + "\n") != std::string::npos) << "docs/spec.md needs these rows:\n"
                                                                          << table;
}

TEST(Examples, AllLoad) {
  for (const auto& entry : std::filesystem::directory_iterator("configs")) {
    if (entry.path().extension() == ".yaml") load_spec(entry.path(), {});
  }
}

}  // namespace
}  // namespace redco
