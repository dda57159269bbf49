// The host's side of generation for one example: it is given logits, and says which tokens to feed the decoder next.
#pragma once

#include "core/tasks/token_choice.h"

namespace redco {

// Greedy and beam search give the tokens of transformers' `generate`. A sample depends only on the logits, the key and
// the step.
class Decoding {
 public:
  // `prompt` is what the decoder has seen: for an encoder-decoder, the start token alone.
  Decoding(const DecodingRules& rules, std::vector<int32_t> prompt, uint64_t random_key);

  // One row of logits the first time, and after that one for each beam.
  void advance(std::span<const float> logits);
  // For a search with one beam, whose token was chosen elsewhere.
  void take(int32_t token);
  bool is_done() const { return is_done_; }

  // For each beam, the token to feed it, and the row of the latest logits that it continues. Both stay valid when done.
  std::span<const int32_t> next_tokens() const { return next_tokens_; }
  std::span<const int32_t> parents() const { return parents_; }

  // The best sequence's new tokens, with its end token if it has one.
  std::vector<int32_t> result() const;

 private:
  struct Beam {
    Sequence sequence;
    float score = 0;  // the sum of its log probabilities; for a finished one, under the length penalty
  };

  struct Continuation {
    float score;
    int32_t parent, token;
  };

  bool ends(int32_t token, int64_t generated) const;
  void advance_alone(std::span<const float> logits);
  void advance_beams(std::span<const float> logits);
  std::vector<Continuation> best_continuations(std::span<const float> logits) const;
  float penalized(float score, int64_t generated) const;
  void finish(Beam beam);
  bool can_improve() const;

  DecodingRules rules_;
  uint64_t random_key_;
  std::vector<Beam> running_;   // best first; fewer than num_beams when the rules leave no more
  std::vector<Beam> finished_;  // the best num_beams, best first
  std::vector<int32_t> next_tokens_, parents_;
  bool is_done_ = false;
};

}  // namespace redco
