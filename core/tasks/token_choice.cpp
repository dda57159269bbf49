#include "core/tasks/token_choice.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/error.h"
#include "core/base/random.h"

namespace redco {
namespace {

bool must_go_on(const DecodingRules& rules, const Sequence& sequence) {
  return std::ssize(sequence.tokens) < rules.min_length || sequence.generated < rules.min_new_tokens;
}

std::span<const int32_t> forced_tokens(const DecodingRules& rules, const Sequence& sequence) {
  const bool is_last = sequence.generated + 1 == rules.max_new_tokens;
  if (is_last && !rules.forced_last_tokens.empty()) return rules.forced_last_tokens;
  if (sequence.tokens.size() == 1) return rules.forced_first_tokens;
  return {};
}

void ban(int32_t token, std::span<float> scores) {
  if (token < std::ssize(scores)) scores[token] = -INFINITY;
}

// Once for each token, however often it has come.
void penalize_repeats(const std::vector<int32_t>& tokens, float penalty, std::span<float> scores) {
  std::vector<bool> is_penalized(scores.size());
  for (const int32_t token : tokens) {
    if (token >= std::ssize(scores) || is_penalized[token]) continue;
    scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
    is_penalized[token] = true;
  }
}

void ban_repeated_ngrams(const std::vector<int32_t>& tokens, int64_t size, std::span<float> scores) {
  for (auto first = tokens.begin(); tokens.end() - first >= size; ++first) {
    if (std::equal(tokens.end() - (size - 1), tokens.end(), first)) ban(first[size - 1], scores);
  }
}

constexpr auto kIsBetter = [](const ScoredToken& a, const ScoredToken& b) {
  return a.score > b.score || (a.score == b.score && a.token < b.token);
};

// Those of the top_k, with any that tie with the last. Their scores are weights, proportional to their probabilities.
std::vector<ScoredToken> weigh_tokens(const DecodingRules& rules, std::span<const float> scores) {
  const bool keeps_all = rules.top_k == 0 || rules.top_k >= std::ssize(scores);
  std::vector<ScoredToken> best = best_tokens(scores, keeps_all ? 1 : rules.top_k);
  if (best.empty() || best[0].score == INFINITY) return best;
  const float least = keeps_all ? std::numeric_limits<float>::lowest() : best.back().score;
  const auto temperature = static_cast<float>(rules.temperature);
  std::vector<ScoredToken> weighed;
  weighed.reserve(keeps_all ? scores.size() : best.size());
  for (int32_t token = 0; token < std::ssize(scores); ++token) {
    if (scores[token] >= least) weighed.push_back({std::exp((scores[token] - best[0].score) / temperature), token});
  }
  return weighed;
}

// Keeps the fewest tokens that have this share of the weight. Halving the range in doubt finds them without a sort.
void keep_nucleus(std::vector<ScoredToken>& weighed, double share) {
  const auto weight_of = [](auto first, auto last) {
    return std::accumulate(first, last, 0.0, [](double sum, const ScoredToken& each) { return sum + each.score; });
  };
  auto first = weighed.begin();
  auto last = weighed.end();
  double missing = share * weight_of(first, last);
  while (last - first > 1) {
    const auto middle = first + (last - first) / 2;
    std::nth_element(first, middle, last, kIsBetter);
    if (const double weight = weight_of(first, middle); weight >= missing) {
      last = middle;
    } else {
      missing -= weight;
      first = middle;
    }
  }
  weighed.erase(last, weighed.end());
}

}  // namespace

bool is_constrained(const DecodingRules& rules, const Sequence& sequence) {
  return rules.repetition_penalty != 1 || rules.no_repeat_ngram_size > 0 || must_go_on(rules, sequence) ||
         !forced_tokens(rules, sequence).empty();
}

void constrain(const DecodingRules& rules, const Sequence& sequence, std::span<float> scores) {
  if (const std::span<const int32_t> forced = forced_tokens(rules, sequence); !forced.empty()) {
    std::ranges::fill(scores, -INFINITY);
    for (const int32_t token : forced) {
      if (token >= std::ssize(scores)) {
        fail_input("{}: it forces token {}, but the model has {} tokens", rules.file, token, scores.size());
      }
      scores[token] = 0;
    }
    return;
  }
  if (rules.repetition_penalty != 1) {
    penalize_repeats(sequence.tokens, static_cast<float>(rules.repetition_penalty), scores);
  }
  if (rules.no_repeat_ngram_size > 0) ban_repeated_ngrams(sequence.tokens, rules.no_repeat_ngram_size, scores);
  if (must_go_on(rules, sequence)) {
    for (const int32_t token : rules.end_tokens) ban(token, scores);
  }
}

std::vector<ScoredToken> best_tokens(std::span<const float> scores, int64_t count) {
  // A heap with the worst on top. Nearly every token costs one comparison with it.
  std::vector<ScoredToken> best;
  float bar = -INFINITY;
  for (int32_t token = 0; token < std::ssize(scores); ++token) {
    if (!(scores[token] > bar)) continue;
    if (std::ssize(best) == count) {
      std::ranges::pop_heap(best, kIsBetter);
      best.pop_back();
    }
    best.push_back({scores[token], token});
    std::ranges::push_heap(best, kIsBetter);
    if (std::ssize(best) == count) bar = best.front().score;
  }
  std::ranges::sort_heap(best, kIsBetter);
  return best;
}

int32_t sample_token(const DecodingRules& rules, std::span<const float> scores, uint64_t random_key) {
  std::vector<ScoredToken> weighed = weigh_tokens(rules, scores);
  if (rules.top_p < 1) keep_nucleus(weighed, rules.top_p);
  // Each token waits an exponential time of its own, at a rate of its weight, and the first wins. Unlike a walk along
  // the cumulative weights, this depends on no order, so a plan's rounding changes the winner only in a near tie.
  int32_t winner = 0;
  double least_wait = INFINITY;
  for (const ScoredToken& each : weighed) {
    const double uniform = (static_cast<double>(fold(random_key, each.token) >> 12) + 0.5) * 0x1p-52;
    const double wait = -std::log(uniform) / each.score;
    if (wait < least_wait) {
      least_wait = wait;
      winner = each.token;
    }
  }
  return winner;
}

}  // namespace redco
