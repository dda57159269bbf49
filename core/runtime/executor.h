// Runs one rank's programs on a device.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <span>

#include "core/runtime/feeds.h"
#include "core/schedule/program.h"
#include "core/tasks/batch.h"

namespace redco {

// A program's scalars, such as the loss. Empty on the ranks that are not in the first stage.
using StepResults = std::map<std::string, float, std::less<>>;

// What this rank has of an output. It lasts until the next run.
struct OutputPiece {
  const Fetch* fetch;
  Box box;
  const float* values;
};

// How many of the first instructions a device is asked to replay as one, or 0. They are kernels of one stream, so
// events, copies and traffic stay where the verifiers saw them, and no rank depends on what another has captured.
size_t replayable_count(std::span<const Instruction> instructions);

class Executor {
 public:
  // All ranks construct theirs together. This takes all the memory that the run will ever need.
  Executor(Program program, Device& device, Communicator& communicator);
  // `runs` says how often each program runs, if that is known.
  Executor(std::vector<Program> linked, Device& device, Communicator& communicator, std::span<const double> runs = {});

  const Program& program() const { return programs_[0]; }

  // The rows of a batch that a program reads on this rank. Any thread may ask.
  const BatchPart& part_for(size_t program) const { return feeds_[program].part(); }

  // Returns once the program has ended. The batch is whole, or holds only this rank's part.
  StepResults run(const Batch& batch, size_t program = 0);
  std::span<const OutputPiece> outputs() const { return fetched_; }

  // For the watchdog's thread: how many instructions have been issued, and the latest, which is null once a program
  // has issued all.
  int64_t issued() const { return issued_.load(std::memory_order_relaxed); }
  const Program& current_program() const { return *running_.load(std::memory_order_relaxed); }
  const Instruction* current() const { return current_.load(std::memory_order_relaxed); }

  // A shard's elements, row-major and in its dtype. Null if they are in a GPU's memory.
  std::byte* state_on_host(const StateShard& shard) const;

  // For the shards on a GPU. `first` and `count` are in elements. The bytes pass through one pinned buffer of
  // kStateStagingBytes. Several threads may upload at once, and what is downloaded lasts until the next call.
  void upload_state(const StateShard& shard, int64_t first, std::span<const std::byte> bytes);
  std::span<const std::byte> download_state(const StateShard& shard, int64_t first, int64_t count);

 private:
  std::byte* address_of(const Ref& ref) const;
  std::byte* address_of(const StateShard& shard, int64_t first) const;
  void bind(Launch& launch) const;
  void issue_round(std::span<Instruction> instructions, int64_t first_row, bool may_replay);
  void replay(std::span<Instruction> launches, int64_t first_row);
  void begin(const Instruction& instruction);
  void issue(Instruction& instruction, int64_t first_row);
  void launch(Stream stream, Launch& launch, int64_t first_row);
  void collect(Stream stream, const Collect& collect);
  void exchange(Stream stream, const Exchange& exchange);
  std::byte* take_transfer_bytes(int64_t bytes);

  std::vector<Program> programs_;
  std::vector<Feeds> feeds_;  // for each program
  Device& device_;
  Communicator& communicator_;
  Memory arena_;
  Memory host_arena_;
  Memory staging_;  // for states
  std::mutex staging_mutex_;

  // Pinned memory with a place for each Feed and Fetch of a run, since their copies are asynchronous.
  Memory transfers_;
  int64_t transfers_used_bytes_ = 0;
  std::vector<OutputPiece> fetched_;

  // A program's first run is plain, so that libraries do their first-time work outside a capture.
  std::vector<bool> has_run_ = std::vector<bool>(programs_.size());
  std::map<std::pair<const Instruction*, int64_t>, Replay> replays_;  // by first instruction and first row

  std::atomic<const Program*> running_ = nullptr;
  std::atomic<int64_t> issued_ = 0;
  std::atomic<const Instruction*> current_ = nullptr;
};

}  // namespace redco
