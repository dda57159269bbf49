// The architectures' parameters, their configs, and the batches that they are given.
#include <gmock/gmock.h>

#include "core/models/rope.h"
#include "core/tasks/collate.h"
#include "core/tasks/task.h"
#include "tests/support/errors.h"

namespace redco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Config config_with(std::string_view type, std::string_view members) {
  return {fmt::format(R"({{"model_type": "{}", {}}})", type, members), "config.json"};
}

Graph forward_pass(const Config& config) {
  Graph graph;
  task_of(TaskKind::causal_lm).loss(Scope(graph, /*is_training=*/true), read_model(config), {2, 8});
  return graph;
}

int64_t gpt2_parameters(int layers, int hidden, int heads) {
  return parameter_count(forward_pass(
      config_with("gpt2", fmt::format(R"("n_layer": {}, "n_embd": {}, "n_head": {})", layers, hidden, heads))));
}

int64_t llama_parameters(int layers, int hidden, int heads, int kv_heads, int ffn, int vocab, bool tied = false) {
  return parameter_count(forward_pass(
      config_with("llama", fmt::format(R"("num_hidden_layers": {}, "hidden_size": {}, "num_attention_heads": {},
                              "num_key_value_heads": {}, "intermediate_size": {}, "vocab_size": {},
                              "tie_word_embeddings": {})",
                                       layers, hidden, heads, kv_heads, ffn, vocab, tied))));
}

// The counts are those of transformers, with tied weights counted once.
TEST(Models, HaveThePublishedParameterCounts) {
  EXPECT_EQ(gpt2_parameters(6, 768, 12), 81'912'576);                               // distilgpt2
  EXPECT_EQ(gpt2_parameters(36, 1280, 20), 774'030'080);                            // gpt2-large
  EXPECT_EQ(gpt2_parameters(48, 1600, 25), 1'557'611'200);                          // gpt2-xl
  EXPECT_EQ(llama_parameters(30, 576, 9, 3, 1536, 49152, true), 134'515'008);       // SmolLM2 135M
  EXPECT_EQ(llama_parameters(32, 4096, 32, 32, 11008, 32000), 6'738'415'616);       // LLaMA 7B
  EXPECT_EQ(llama_parameters(32, 4096, 32, 8, 14336, 128256), 8'030'261'248);       // Llama 3.1 8B
  EXPECT_EQ(llama_parameters(80, 8192, 64, 8, 28672, 128256), 70'553'706'496);      // 70B
  EXPECT_EQ(llama_parameters(126, 16384, 128, 8, 53248, 128256), 405'853'388'800);  // 405B
}

TEST(Models, HaveABlockForEachLayerAndThreeMore) {
  std::vector<std::string> names;
  for (const Block& block : forward_pass(config_with("gpt2", R"("n_layer": 2)")).blocks) names.push_back(block.name);
  EXPECT_THAT(names,
              ElementsAre("transformer.wte", "transformer.h.0", "transformer.h.1", "transformer.ln_f", "lm_head"));
}

TEST(Models, Gpt2KeepsQueriesKeysAndValuesSideBySideInOneTensor) {
  const Graph graph = forward_pass(config_with("gpt2", R"("n_layer": 1, "n_embd": 6, "n_head": 2)"));
  const auto keys = std::ranges::find(graph.states, "transformer.h.0.attn.c_attn.weight:k", &StateInfo::name);
  ASSERT_NE(keys, graph.states.end());
  const StoredAs stored = keys->stored.value_or(StoredAs{});
  EXPECT_EQ(stored.tensor, "transformer.h.0.attn.c_attn.weight");
  EXPECT_THAT(stored.tensor_sizes, ElementsAre(6, 18));
  EXPECT_EQ(stored.offset, 6);
  EXPECT_THAT(stored.strides, ElementsAre(18, 3, 1));  // hidden, kv, head_dim
}

TEST(Models, DecayEveryWeightButBiasesAndNorms) {
  for (const Config& config : {config_with("gpt2", R"("n_layer": 1)"),
                               config_with("llama", R"("num_hidden_layers": 1, "attention_bias": true)")}) {
    for (const StateInfo& state : forward_pass(config).states) {
      const bool is_exempt = testing::Value(
          state.name, testing::AnyOf(HasSubstr("bias"), HasSubstr("ln_"), HasSubstr("norm"), HasSubstr("rotary")));
      EXPECT_EQ(state.decays, !is_exempt) << state.name;
    }
  }
}

TEST(Rope, BothSpellingsGiveTheSameAngles) {
  const std::string scaling = R"("rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
                                 "original_max_position_embeddings": 8192)";
  const auto angles = [](const std::string& members) {
    return read_rope(config_with("llama", members), 128, {}).frequencies;
  };
  const std::vector<float> plain = angles(R"("rope_theta": 500000, "rope_scaling": null)");
  const std::vector<float> scaled = angles(R"("rope_theta": 500000, "rope_scaling": {)" + scaling + "}");
  EXPECT_EQ(angles(R"("rope_parameters": {"rope_theta": 500000})"), plain);
  EXPECT_EQ(angles(R"("rope_parameters": {"rope_theta": 500000, )" + scaling + "}"), scaled);
  EXPECT_EQ(scaled.front(), plain.front());
  EXPECT_FLOAT_EQ(scaled.back(), plain.back() / 8);
}

TEST(Config, AValueThatCannotBeUsedIsRefusedByName) {
  const std::vector<std::array<std::string_view, 3>> cases{
      {"mamba", R"("x": 1)", R"(config.json: 'model_type' is "mamba", which is not an architecture that redco has)"},
      {"gpt2", R"("n_head": 7)", "'n_head' is 7, and the number of heads must divide the hidden size"},
      {"gpt2", R"("n_layer": 0)", "'n_layer' is 0, and must be a whole number"},
      {"gpt2", R"("n_embd": "768")", "must be a whole number"},
      {"gpt2", R"("resid_pdrop": 1)", "must be less than 1"},
      {"gpt2", R"("add_cross_attention": true)", "only false is supported"},
      {"gpt2", R"("activation_function": "mish")", "These are: gelu, gelu_new"},
      {"llama", R"("num_key_value_heads": 5)", "must divide num_attention_heads"},
      {"llama", R"("head_dim": 7)", "rotary needs pairs"},
      {"llama", R"("hidden_size": 16, "head_dim": 8)", "must divide the hidden size"},
      {"gptj", R"("rotary_dim": 3)", "must be even"},
      {"opt", R"("layerdrop": 0.1)", "only 0 is supported"},
      {"bert", R"("position_embedding_type": "relative_key")", "only absolute is supported"},
      {"t5", R"("feed_forward_proj": "gated-mish")", "These are: relu"},
      {"vit", R"("num_channels": 1)", "only 3 is supported"},
      {"llama", R"("pad_token_id": 32000)", "outside the vocabulary"},
      {"llama", R"("tie_word_embeddings": 1)", "must be true or false"},
      {"llama", R"("rope_scaling": {"type": "mrope"})", R"('rope_scaling.type' is "mrope", which is not supported)"},
      {"llama", R"("rope_parameters": {"rope_type": "llama3"})", "'rope_parameters.factor' is not set"},
      {"llama", R"("rope_scaling": 2)", "must be a map"},
      {"llama", R"("partial_rotary_factor": 0.5)", "only 1 is supported"},
      {"llama", R"("quantization_config": {"bits": 4})", "redco reads only MXFP4, FP8 and"},
      {"phi3", R"("rope_scaling": {"type": "longrope", "long_factor": [1]})", "a positive factor for each pair"},
      {"mixtral", R"("num_experts_per_tok": 9)", "more than there are experts"},
      {"deepseek_v3", R"("n_group": 7)", "equal groups of two or more"},
      {"gemma3", R"("x": 1)", "'text_config' is not set"},
      {"gemma3", R"("text_config": {"head_dim": 7})", "'text_config.head_dim' is 7"},
      {"gemma4_text", R"("num_kv_shared_layers": 28)", "no keys to reuse"},
      {"gemma4_text", R"("vocab_size": 262145)", "cannot take new tokens"},
      {"qwen3_5_text", R"("linear_key_head_dim": 512)", "at most 256"},
      {"llama", "\n\"hidden_size\": ", "config.json:2: this is not valid JSON"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT(error_of([&] { read_model(config_with(each[0], each[1])); }), HasSubstr(each[2]));
  }
}

Config overridden(std::string_view text, std::string_view overrides) {
  return {text, "config.json", overrides, [](std::string_view) { return "job.yaml:4"; }};
}

TEST(Config, AnErrorInAnOverrideNamesTheJobsLine) {
  EXPECT_THAT(error_of([] { read_model(overridden(R"({"model_type": "gpt2", "n_head": 12})", R"({"n_head": 7})")); }),
              HasSubstr("job.yaml:4: 'n_head' is 7"));
  const Config misspelt = overridden(R"({"model_type": "gpt2"})", R"({"n_layers": 2})");
  read_model(misspelt);
  EXPECT_THAT(error_of([&] { misspelt.refuse_misspelt_overrides(); }),
              HasSubstr("job.yaml:4: this model has no setting 'n_layers'; did you mean 'n_layer'?"));
}

TEST(Config, AnOverrideOfTheOlderSpellingIsNotSilentlyLost) {
  const std::string_view text = R"({"model_type": "llama", "rope_parameters": {"rope_theta": 500000}})";
  EXPECT_THAT(error_of([&] { read_model(overridden(text, R"({"rope_theta": 1000000})")); }),
              HasSubstr("job.yaml:4: 'rope_theta' is 1000000, but rope_parameters has another"));
}

TEST(CausalLm, TargetsAreTheNextLabelsAndTheirWeightsAddUpToOne) {
  const std::vector<int32_t> ids{5, 6, 7, 8};
  const std::vector<int32_t> labels{kIgnoredLabel, kIgnoredLabel, 7, 8};
  const std::vector<int32_t> pair{1, 2};
  const Batch batch = collate(task_of(TaskKind::causal_lm), std::vector<Row>{{ids, labels}, {pair, pair}}, {{3, 4}});
  const int32_t no = kIgnoredLabel;
  const int32_t third = word_of(1.0F / 3);
  EXPECT_THAT(batch.inputs.at("input_ids"), ElementsAre(5, 6, 7, 8, 1, 2, 0, 0, 0, 0, 0, 0));
  EXPECT_THAT(batch.inputs.at("targets"), ElementsAre(no, 7, 8, no, 2, no, no, no, no, no, no, no));
  EXPECT_THAT(batch.inputs.at("loss_weights"), ElementsAre(0, third, third, 0, third, 0, 0, 0, 0, 0, 0, 0));
  EXPECT_EQ(batch.tokens, 6);
  EXPECT_EQ(batch.trained_tokens, 3);
}

}  // namespace
}  // namespace redco
