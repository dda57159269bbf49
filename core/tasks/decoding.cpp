#include "core/tasks/decoding.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/random.h"

namespace redco {
namespace {

void write_log_softmax(std::span<const float> logits, std::span<float> scores) {
  const std::vector<ScoredToken> best = best_tokens(logits, 1);
  const float highest = best.empty() ? 0 : best[0].score;
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  const auto log_total = static_cast<float>(std::log(total));
  std::ranges::transform(logits, scores.begin(), [=](float logit) { return logit - highest - log_total; });
}

Sequence extended(Sequence sequence, int32_t token) {
  sequence.tokens.push_back(token);
  ++sequence.generated;
  return sequence;
}

}  // namespace

Decoding::Decoding(const DecodingRules& rules, std::vector<int32_t> prompt, uint64_t random_key)
    : rules_(rules), random_key_(random_key), next_tokens_(rules.num_beams), parents_(rules.num_beams) {
  ensure(rules.num_beams == 1 || !rules.do_sample, "beam search does not sample");
  running_.push_back({{std::move(prompt)}});
  is_done_ = rules.max_new_tokens <= 0;
}

void Decoding::advance(std::span<const float> logits) {
  ensure(!is_done_, "logits for a generation that has ended");
  rules_.num_beams == 1 ? advance_alone(logits) : advance_beams(logits);
}

std::vector<int32_t> Decoding::result() const {
  const Sequence& best = (finished_.empty() ? running_ : finished_).front().sequence;
  return {best.tokens.end() - best.generated, best.tokens.end()};
}

bool Decoding::ends(int32_t token, int64_t generated) const {
  return generated == rules_.max_new_tokens || std::ranges::count(rules_.end_tokens, token) > 0;
}

void Decoding::advance_alone(std::span<const float> logits) {
  const Sequence& sequence = running_[0].sequence;
  std::vector<float> constrained;
  if (is_constrained(rules_, sequence)) {
    constrained.assign(logits.begin(), logits.end());
    constrain(rules_, sequence, constrained);
    logits = constrained;
  }
  if (rules_.do_sample) return take(sample_token(rules_, logits, fold(random_key_, sequence.generated)));
  const std::vector<ScoredToken> best = best_tokens(logits, 1);
  take(best.empty() ? 0 : best[0].token);
}

void Decoding::take(int32_t token) {
  Sequence& sequence = running_[0].sequence;
  sequence = extended(std::move(sequence), next_tokens_[0] = token);
  is_done_ = ends(token, sequence.generated);
}

void Decoding::advance_beams(std::span<const float> logits) {
  const std::vector<Continuation> continuations = best_continuations(logits);
  std::vector<Beam> running;
  for (int64_t rank = 0; rank < std::ssize(continuations) && std::ssize(running) < rules_.num_beams; ++rank) {
    const auto [score, parent, token] = continuations[rank];
    Beam beam{extended(running_[parent].sequence, token), score};
    if (!ends(token, beam.sequence.generated)) {
      next_tokens_[running.size()] = token;
      parents_[running.size()] = parent;
      running.push_back(std::move(beam));
    } else if (rank < rules_.num_beams) {
      finish(std::move(beam));
    }
  }
  is_done_ = running.empty();
  if (is_done_) return;
  // The beams that are left over follow the best one, and their logits are not read.
  std::fill(next_tokens_.begin() + std::ssize(running), next_tokens_.end(), next_tokens_[0]);
  std::fill(parents_.begin() + std::ssize(running), parents_.end(), parents_[0]);
  running_ = std::move(running);
  is_done_ = !can_improve();
}

// Best first. Of each beam's there are enough to fill all beams, even if every end token is among them.
std::vector<Decoding::Continuation> Decoding::best_continuations(std::span<const float> logits) const {
  const int64_t rows = running_[0].sequence.generated == 0 ? 1 : rules_.num_beams;
  ensure(std::ssize(logits) % rows == 0, "{} logits for {} beams", logits.size(), rows);
  std::vector<float> scores(logits.size() / rows);
  std::vector<Continuation> continuations;
  for (int32_t parent = 0; parent < std::ssize(running_); ++parent) {
    const Beam& beam = running_[parent];
    write_log_softmax(logits.subspan(parent * scores.size(), scores.size()), scores);
    constrain(rules_, beam.sequence, scores);
    for (const ScoredToken& each : best_tokens(scores, rules_.num_beams + std::ssize(rules_.end_tokens))) {
      continuations.push_back({beam.score + each.score, parent, each.token});
    }
  }
  std::ranges::stable_sort(continuations, std::greater(), &Continuation::score);
  return continuations;
}

float Decoding::penalized(float score, int64_t generated) const {
  return score / static_cast<float>(std::pow(static_cast<double>(generated), rules_.length_penalty));
}

void Decoding::finish(Beam beam) {
  beam.score = penalized(beam.score, beam.sequence.generated);
  const auto place = std::ranges::upper_bound(finished_, beam.score, std::greater(), &Beam::score);
  finished_.insert(place, std::move(beam));
  if (std::ssize(finished_) > rules_.num_beams) finished_.pop_back();
}

bool Decoding::can_improve() const {
  if (std::ssize(finished_) < rules_.num_beams) return true;
  if (rules_.beam_stop == BeamStop::at_once) return false;
  const Beam& best = running_[0];
  const bool gains_by_length = rules_.beam_stop == BeamStop::when_none_can_be_better && rules_.length_penalty > 0;
  const int64_t generated = gains_by_length ? rules_.max_new_tokens : best.sequence.generated;
  return penalized(best.score, generated) > finished_.back().score;
}

}  // namespace redco
