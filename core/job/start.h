// Decides how a training job starts: afresh, from a checkpoint, not at all since it is finished, or not at all since it
// is refused. It goes by plain facts, touches no file, and serves the dry run and training alike.
#pragma once

#include <variant>

#include "core/base/hash.h"
#include "core/plan/plan_json.h"
#include "core/spec/changes.h"
#include "core/store/checkpoint.h"

namespace redco {

// What a run was begun on, by content, so that an edit is seen and a move is not. Each may be empty, for unknown.
struct RunInputs {
  std::string data_digest;
  std::string held_out_digest;
  std::string model_digest;         // of a model that is a folder
  std::string guides_digest;        // of such a teacher, or such reward models
  int64_t held_out_after_step = 0;  // evaluations up to this step were on other data
};

// What a folder says of the run in it.
struct EarlierRun {
  JobSpec spec;
  std::string plan_json;                  // may be empty
  Path origin;                            // the checkpoint of its --resume-from, or empty
  std::optional<int64_t> finished_steps;  // if it has ended, and its model is there
  int format = 0;
  RunInputs inputs;
};

struct FoundCheckpoint {
  Path path;
  Manifest manifest;
  bool is_own = false;  // it is the run's, and not the one that --resume-from names
};

struct FolderFacts {
  std::optional<EarlierRun> run;              // none for a new run, and with --restart
  std::optional<FoundCheckpoint> checkpoint;  // the run's newest that can be read, or else that of --resume-from
  std::string checkpoint_error;               // why the one to start from cannot be read
  bool has_checkpoints = false;               // of its own, be they damaged
  bool has_best_model = false;                // which load_best_model_at_end would keep
};

// What the decision needs of a resolved job.
struct JobOutline {
  JobSpec spec;
  std::vector<SavedState> states;
  int64_t rows = 0;
  RunSize size;
  std::optional<uint64_t> data_digest;  // a dry run does not know these two
  std::optional<uint64_t> held_out_digest;
};

struct RunStart {
  Path checkpoint;  // empty at step 0
  Manifest manifest;
  RunProgress progress;  // with the length that the job now asks for
};

struct FreshStart {
  int64_t total_steps = 0;
};

struct ResumedStart {
  RunStart start;
};

struct AlreadyFinished {
  int64_t steps = 0;
  bool has_other_held_out_rows = false;
};

struct RefusedStart {
  std::string reason;               // a whole message, with its remedy
  std::vector<SpecChange> changes;  // if the reason is that the job differs from the run
};

using StartDecision = std::variant<FreshStart, ResumedStart, AlreadyFinished, RefusedStart>;

StartDecision decide_start(const JobOutline& job, const FolderFacts& folder);

// The part of it that judges one checkpoint. The ranks need it if the newest turns out to be damaged.
StartDecision decide_start_at(const JobOutline& job, const FoundCheckpoint& checkpoint);

// The part that can be decided before the model and the data are read, from the keys that the user wrote.
std::optional<RefusedStart> refuse_written_changes(const JobSpec& spec, const EarlierRun& run);

// A refusal is thrown, as bad input. The run must not be finished.
RunStart start_of(const StartDecision& decision);

}  // namespace redco
