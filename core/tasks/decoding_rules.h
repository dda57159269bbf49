// How tokens are chosen in generation, from the job and the model's own settings.
#pragma once

#include "core/spec/spec.h"

namespace redco {

// When a beam search ends, once it has as many finished sequences as beams.
enum class BeamStop : uint8_t {
  at_once,
  when_none_is_better,      // than the worst of them, at its present length
  when_none_can_be_better,  // at any length
};

// With transformers' meanings and defaults.
struct DecodingRules {
  int64_t max_new_tokens = GenerationSpec::kDefaultNewTokens;
  int64_t num_beams = 1;
  std::vector<int32_t> end_tokens;

  int64_t min_length = 0;  // with the prompt
  int64_t min_new_tokens = 0;
  double repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;
  std::vector<int32_t> forced_first_tokens;  // if any, one of them follows a prompt of one token
  std::vector<int32_t> forced_last_tokens;   // if any, one of them ends a sequence that reaches max_new_tokens

  bool do_sample = false;
  double temperature = 1;
  int64_t top_k = 50;  // 0 keeps all
  double top_p = 1;

  double length_penalty = 1;
  BeamStop beam_stop = BeamStop::when_none_is_better;

  std::string file;  // that the token ids came from

  // Whether each token is simply the one with the highest score, or a draw from the softmax of all the scores.
  bool is_plain_greedy() const { return !do_sample && leaves_scores_alone(); }
  bool is_plain_sampling() const { return do_sample && top_k == 0 && top_p == 1 && leaves_scores_alone(); }
  bool leaves_scores_alone() const {
    return num_beams == 1 && min_length <= 1 && min_new_tokens == 0 && repetition_penalty == 1 &&
           no_repeat_ngram_size == 0 && forced_first_tokens.empty() && forced_last_tokens.empty();
  }
};

// The JSON is the model's generation_config.json, or else its config.json. The spec wins over it, and alone sets
// num_beams, do_sample and max_new_tokens. A setting that would change the tokens and is not supported is an error.
DecodingRules read_decoding_rules(const GenerationSpec& spec, std::string_view generation_config_json,
                                  const std::string& file);

}  // namespace redco
