// What the comparison with transformers, in tests/oracle/test_decoding.py, does not show.
#include "core/tasks/decoding.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "tests/support/errors.h"

namespace redco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Floats = std::vector<float>;

DecodingRules read(std::string_view json, const GenerationSpec& spec = {}) {
  return read_decoding_rules(spec, json, "g.json");
}

std::string refusal(std::string_view json, const GenerationSpec& spec = {}) {
  return error_of([&] { read(json, spec); });
}

Floats logs(Floats probabilities) {
  for (float& each : probabilities) each = std::log(each);
  return probabilities;
}

std::vector<int32_t> listed(std::span<const int32_t> numbers) { return {numbers.begin(), numbers.end()}; }

TEST(DecodingRules, TheJobAloneChoosesTheSearch) {
  const DecodingRules rules = read(R"({"num_beams": 4, "do_sample": true, "max_new_tokens": 9, "max_length": 20,
                                       "eos_token_id": [7, 3], "min_length": 5, "forced_eos_token_id": null})");
  EXPECT_EQ(rules.num_beams, 1);
  EXPECT_FALSE(rules.do_sample);
  EXPECT_EQ(rules.max_new_tokens, 256);
  EXPECT_THAT(rules.end_tokens, ElementsAre(7, 3));
  EXPECT_EQ(rules.min_length, 5);
  EXPECT_THAT(read(R"({"force_bos_token_to_be_generated": true, "bos_token_id": 4})").forced_first_tokens,
              ElementsAre(4));
}

TEST(DecodingRules, AnUnsupportedSettingIsRefusedOnlyWhereItChangesTokens) {
  EXPECT_THAT(refusal(R"({"bad_words_ids": [[0]]})"), HasSubstr("g.json: 'bad_words_ids' changes the generated"));
  EXPECT_THAT(refusal(R"({"min_p": 0.1})", {.do_sample = true}), HasSubstr("'min_p'"));
  EXPECT_THAT(refusal(R"({"num_beam_groups": 2})", {.num_beams = 4}), HasSubstr("'num_beam_groups'"));
  EXPECT_NO_THROW(read(R"({"min_p": 0.1, "num_beam_groups": 2, "temperature": 0})"));
  EXPECT_NO_THROW(read(R"({"typical_p": 1.0, "suppress_tokens": [], "bad_words_ids": null, "token_healing": false,
                           "encoder_no_repeat_ngram_size": 0, "use_cache": true})",
                       {.do_sample = true}));
}

TEST(DecodingRules, AWrongValueIsNamed) {
  EXPECT_THAT(refusal("[]"), HasSubstr("g.json: it holds a list"));
  EXPECT_THAT(refusal(R"({"eos_token_id": [2, "</s>"]})"), HasSubstr("'eos_token_id' must be a token id"));
  EXPECT_THAT(refusal(R"({"min_length": 1.5})"), HasSubstr("'min_length' must be a whole number"));
  EXPECT_THAT(refusal(R"({"early_stopping": "soon"})", {.num_beams = 2}), HasSubstr("'early_stopping' must be"));
  EXPECT_THAT(refusal(R"({"temperature": 0})", {.do_sample = true}), HasSubstr("set generation.temperature"));
  EXPECT_EQ(read(R"({"temperature": 0})", {.do_sample = true, .temperature = 2}).temperature, 2);
  Decoding decoding(read(R"({"forced_bos_token_id": 2})"), {0}, 0);
  EXPECT_THAT(error_of([&] { decoding.advance(Floats{0, 1}); }), HasSubstr("g.json: it forces token 2"));
}

TEST(Decoding, GreedyTakesTheFirstOfEqualsAndKeepsTheEndToken) {
  Decoding decoding({.end_tokens = {2}}, {2, 2}, 0);
  decoding.advance(Floats{0, 3, 3});
  EXPECT_FALSE(decoding.is_done());
  EXPECT_THAT(listed(decoding.next_tokens()), ElementsAre(1));
  EXPECT_THAT(listed(decoding.parents()), ElementsAre(0));
  decoding.advance(Floats{0, 1, 3});
  EXPECT_TRUE(decoding.is_done());
  EXPECT_THAT(decoding.result(), ElementsAre(1, 2));
}

TEST(Decoding, ABeamOvertakes) {
  Decoding decoding({.max_new_tokens = 3, .num_beams = 2}, {0}, 0);
  decoding.advance(logs({0.1F, 0.4F, 0.5F}));
  EXPECT_THAT(listed(decoding.next_tokens()), ElementsAre(2, 1));
  EXPECT_THAT(listed(decoding.parents()), ElementsAre(0, 0));
  decoding.advance(logs({0.3F, 0.3F, 0.4F, 0.9F, 0.05F, 0.05F}));
  EXPECT_THAT(listed(decoding.next_tokens()), ElementsAre(0, 2));
  EXPECT_THAT(listed(decoding.parents()), ElementsAre(1, 0));
  decoding.advance(logs({0.2F, 0.7F, 0.1F, 0.9F, 0.05F, 0.05F}));
  EXPECT_TRUE(decoding.is_done());
  EXPECT_THAT(decoding.result(), ElementsAre(1, 0, 1));
}

TEST(Decoding, ADivergedModelStillEndsWithTokensOfItsVocabulary) {
  for (const float logit : {NAN, INFINITY, -INFINITY}) {
    for (const DecodingRules& rules : {DecodingRules{}, {.num_beams = 2}, {.do_sample = true, .top_p = 0.5}}) {
      Decoding decoding(rules, {0}, 0);
      for (size_t rows = 1; !decoding.is_done(); rows = rules.num_beams) {
        decoding.advance(Floats(3 * rows, logit));
        EXPECT_THAT(listed(decoding.next_tokens()), testing::Each(testing::AnyOf(0, 1, 2)));
      }
      EXPECT_LE(std::ssize(decoding.result()), rules.max_new_tokens);
    }
  }
}

TEST(Decoding, ASampleFollowsItsKeyAndNotTheRounding) {
  const auto sample = [](uint64_t key, float rounding) {
    Floats logits(1000);
    for (size_t token = 0; token < logits.size(); ++token) logits[token] = token % 3 == 0 ? rounding : 0;
    Decoding decoding({.max_new_tokens = 20, .do_sample = true, .top_k = 0}, {0}, key);
    while (!decoding.is_done()) decoding.advance(logits);
    return decoding.result();
  };
  const std::vector<int32_t> tokens = sample(1, 0);
  EXPECT_EQ(tokens, sample(1, 1e-4F));
  EXPECT_NE(tokens, sample(2, 0));
  EXPECT_GT(std::set(tokens.begin(), tokens.end()).size(), 15);
}

}  // namespace
}  // namespace redco
