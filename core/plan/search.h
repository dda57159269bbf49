// Branch and bound over a SearchSpace. It hands out the plans that may be the best, for the planner to compile.
//
// The tree leads from meshes through sketches to outlines, and from there through every way to pin ZeRO, sequence
// parallelism and recomputation. Each of those last nodes proposes a plan. So a search under pins visits a part of the
// nodes that the free one does, and whatever the free one skips is ruled out by a bound.
#pragma once

#include <memory>

#include "core/plan/propose.h"

namespace redco {

struct Candidate {
  Arrangement arrangement;
  Strategy strategy;
  LeastCost least;
  double expected_seconds = 0;
};

// What compiling a candidate showed.
struct Verdict {
  double seconds = 0;
  bool fits = false;
  std::vector<int64_t> stage_bytes;
};

// Of two plans that are about as fast, the one with fewer techniques is the safer. Each costs this share of the time.
constexpr double kTechniqueShare = 0.002;

// What the planner has so far, and so what it asks of the next candidate.
struct Standing {
  double seconds_to_beat = kInfinity;  // it never rises
  bool has_plan = false;               // if not, those seconds are a deadline's
  bool wants_runner_up = false;        // a slower one will do, as long as the search has been cheap
};

class Search {
 public:
  // Both outlive this. A hasty search comes to its first candidate sooner, and gives up sooner on a deadline.
  Search(CostModel& model, const SearchSpace& space, bool is_hasty = false);

  // The most promising candidate whose bounds say that it may fit, and may be fast enough.
  std::optional<Candidate> next(const Standing& standing);

  // Of the last candidate. If it overflowed, a leaner one from its node takes its place.
  void learn(const Verdict& verdict);

  // A search is limited by its work, which counts roughly the microseconds of one core, the same on every machine.
  void add_work(int64_t work) { work_ += work; }
  int64_t work() const { return work_; }

  // The least of the bounds by which plans were passed over.
  double least_unseen_seconds() const { return least_unseen_seconds_; }

  // For when nothing fits: a few plans that may come nearest.
  std::vector<Strategy> leanest();

 private:
  enum class Level : uint8_t { mesh, listed_sketch, rough_sketch, sketch, outline, branch, proposal, sub_branches };

  // A node of the tree, whose forecast is from all that its level knows.
  struct Node {
    Level level = Level::mesh;
    Outline outline;
    Forecast forecast;
    MeshWork work;  // of a mesh
    // From Level::branch on.
    std::shared_ptr<const OutlineCosts> costs;
    BlockPins pins;
    std::vector<int64_t> unseen_bytes;   // on each stage, that its own or a like plan needed beyond its bound
    std::vector<int64_t> assumed_bytes;  // for its last proposal: those, or else a guess
    int verdicts = 0;
    double overflowed_seconds = 0;  // of its last proposal, if that did not fit
    std::optional<Proposal> proposal;
  };

  struct Compiled {
    Arrangement arrangement;
    double seconds = 0;
    double expected_seconds = 0;
    std::vector<int64_t> unseen_bytes;
  };

  // Of equals, the earlier comes first, which is the simpler.
  struct Entry {
    double priority = 0;
    int64_t number = 0;
    std::unique_ptr<Node> node;

    bool operator<(const Entry& other) const {
      return std::pair(priority, number) > std::pair(other.priority, other.number);
    }
  };

  double least_surprise(const Node& node) const;
  double priority_of(const Node& node) const;
  void push(Node node);
  void reorder();
  bool is_worth_work(const Entry& entry, const Standing& standing) const;
  void expand(Node node);
  void refine(Node node, Detail detail, Level level);
  void add_branches(const Node& parent);
  std::vector<int64_t> usual_unseen_bytes(const Outline& outline) const;
  double excess_share(const Proposal& proposal, std::span<const int64_t> unseen_bytes) const;
  void add_proposal(Node node);
  bool foresees_overflow(Node& node) const;
  double known_least_seconds(const Arrangement& arrangement) const;

  CostModel& model_;
  const SearchSpace& space_;
  std::vector<Entry> queue_;  // a heap
  int64_t pushed_ = 0;
  int64_t work_ = 0;
  int64_t proof_work_;
  bool is_hasty_;
  int haste_ = 0;  // how often the work has doubled since the time for proofs ran out
  double least_unseen_seconds_ = kInfinity;
  std::set<std::array<int, 5>> probed_;  // for counting work, whatever the model remembers of other searches
  std::optional<Node> pending_;          // of the last candidate
  std::vector<Compiled> compiled_;
};

}  // namespace redco
