// Messages of any length through MPI.
#pragma once

#include <span>
#include <vector>

#include "backends/mpi/calls.h"
#include "core/device/communicator.h"

namespace redco {

// A message travels in chunks, a few at a time. That keeps within MPI's 32-bit counts, bounds what it buffers for a
// receiver that is late, and lets a wait tell slow progress from none.
class Wire {
 public:
  explicit Wire(const Comm& comm) : comm_(comm) {}

  // As `Communicator::exchange`.
  void exchange(std::span<const Message> sends, std::span<const Message> receives);

 private:
  // The messages to one peer, or from it.
  struct Lane {
    bool sending = false;
    int peer = 0;
    std::span<const Message> rest;  // with other lanes' among them
    int64_t offset = 0;             // in the first of `rest`
  };

  void add_lanes(bool sending, std::span<const Message> messages);
  void start_next_chunk(int slot);
  void finish_chunk(int slot, const MPI_Status& status) const;

  const Comm& comm_;
  std::vector<Lane> lanes_;
  // One for each slot, of which each lane has a few. They are members so that a step allocates nothing.
  std::vector<MPI_Request> requests_;
  std::vector<MPI_Status> statuses_;
  std::vector<int> chunk_bytes_, finished_;
};

}  // namespace redco
