// A Transport over MPI's point-to-point messages.
#pragma once

#include <span>
#include <vector>

#include "backends/mpi/calls.h"
#include "backends/processes/transport.h"

namespace redco {

// A message travels in chunks, a few at a time. That keeps within MPI's 32-bit counts, bounds what it buffers for a
// receiver that is late, and lets a wait tell slow progress from none.
class MpiTransport final : public Transport {
 public:
  // All ranks construct one together.
  explicit MpiTransport(TransportScope scope)
      : comm_(scope == TransportScope::job ? Comm::of_world() : Comm::of_host()) {}

  const Comm& comm() const { return comm_; }

  int rank() const override { return comm_.rank(); }
  int size() const override { return comm_.size(); }
  void exchange(std::span<const Message> sends, std::span<const Message> receives) override;
  void all_gather(const void* mine, void* all, int bytes) override { comm_.all_gather(mine, all, bytes); }
  void flush() override;
  std::shared_ptr<std::byte> share_memory(int64_t part_bytes) override;

 private:
  // The messages to one peer, or from it.
  struct PeerQueue {
    bool sending = false;
    int peer = 0;
    std::span<const Message> rest;  // not yet started; those of other peers are skipped
    int64_t offset = 0;             // in the first of `rest`
    int64_t chunk_bytes = 0;
  };

  void add_queues(bool sending, std::span<const Message> messages);
  void add_slots();
  void start_next_chunk(int slot);
  void finish_chunk(int slot, const MPI_Status& status) const;

  Comm comm_;
  std::vector<PeerQueue> queues_;
  // By slot. A slot is one chunk in flight, and each queue has a few. They are members so that a step allocates
  // nothing.
  std::vector<MPI_Request> requests_;
  std::vector<MPI_Status> statuses_;
  std::vector<int> queue_of_slot_, chunk_bytes_, finished_;
};

}  // namespace redco
