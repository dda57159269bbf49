#include "backends/mpi/transport.h"

#include <algorithm>
#include <exception>

#include "backends/processes/route.h"
#include "core/base/error.h"
#include "core/base/units.h"

namespace redco {
namespace {

constexpr int64_t kChunkBytes = 512 * kKiB;
constexpr int64_t kBytesInFlight = 2 * kMiB;  // to one peer, or from it

// MPI sends so much over TCP without waiting for the receiver. The kernel then keeps the link busy by itself, while the
// thread that polls sleeps beside the computation.
constexpr int64_t kEagerChunkBytes = 60 * kKiB;

}  // namespace

void MpiTransport::exchange(std::span<const Message> sends, std::span<const Message> receives) {
  queues_.clear();
  add_queues(false, receives);
  add_queues(true, sends);
  add_slots();
  const int slots = static_cast<int>(queue_of_slot_.size());
  if (slots == 0) return;
  requests_.assign(slots, MPI_REQUEST_NULL);
  statuses_.resize(slots);
  chunk_bytes_.resize(slots);
  finished_.resize(slots);
  for (int slot = 0; slot < slots; ++slot) start_next_chunk(slot);

  for (Backoff backoff;;) {
    int count = 0;
    const int code = MPI_Testsome(slots, requests_.data(), &count, finished_.data(), statuses_.data());
    if (code == MPI_ERR_IN_STATUS) {
      for (int i = 0; i < count; ++i) check_mpi(statuses_[i].MPI_ERROR);
    }
    check_mpi(code);
    if (count == MPI_UNDEFINED) return;
    for (int i = 0; i < count; ++i) {
      finish_chunk(finished_[i], statuses_[i]);
      start_next_chunk(finished_[i]);
    }
    if (count > 0) {
      backoff.reset();
    } else {
      backoff.pause();
    }
  }
}

void MpiTransport::flush() {
  int found = 0;
  check_mpi(MPI_Iprobe(rank(), MPI_ANY_TAG, comm_.get(), &found, MPI_STATUS_IGNORE));
}

std::shared_ptr<std::byte> MpiTransport::share_memory(int64_t part_bytes) {
  // MPI promises no alignment. The parts are contiguous, and the mapping starts on a page in every process.
  const MPI_Aint bytes = part_bytes + (rank() == size() - 1 ? kCacheLineBytes : 0);
  void* mine = nullptr;
  MPI_Win handle = MPI_WIN_NULL;
  if (MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, comm_.get(), &mine, &handle) != MPI_SUCCESS) {
    fail_run("cannot get {} of shared memory; make room in /dev/shm, or set REDCO_SHM_DISABLE=1",
             format_bytes(size() * part_bytes));
  }
  size_t room = part_bytes + kCacheLineBytes;
  std::align(kCacheLineBytes, part_bytes, mine, room);
  return {static_cast<std::byte*>(mine) - rank() * part_bytes, [this, handle](std::byte* /*start*/) mutable {
            if (std::uncaught_exceptions() > 0) return;
            // Freeing waits for the other ranks too, but by spinning.
            comm_.barrier();
            MPI_Win_free(&handle);
          }};
}

void MpiTransport::add_queues(bool sending, std::span<const Message> messages) {
  for (size_t index = 0; index < messages.size(); ++index) {
    const Message& message = messages[index];
    ensure(message.peer >= 0 && message.peer < comm_.size() && message.peer != comm_.rank() && message.bytes > 0,
           "rank {} has a message of {} bytes with rank {}", comm_.rank(), message.bytes, message.peer);
    const auto is_its_queue = [&](const PeerQueue& queue) {
      return queue.sending == sending && queue.peer == message.peer;
    };
    if (std::ranges::none_of(queues_, is_its_queue))
      queues_.push_back({sending, message.peer, messages.subspan(index)});
  }
}

// What a receiver has not asked for takes its memory. So chunks are eager only in a small swap, after which each side
// waits for the other, and cannot run ahead.
void MpiTransport::add_slots() {
  const auto bytes_of = [](const PeerQueue& queue) {
    int64_t bytes = 0;
    for (const Message& message : queue.rest) bytes += message.peer == queue.peer ? message.bytes : 0;
    return bytes;
  };
  queue_of_slot_.clear();
  for (int index = 0; index < std::ssize(queues_); ++index) {
    PeerQueue& queue = queues_[index];
    const auto small_directions = std::ranges::count_if(
        queues_, [&](const PeerQueue& each) { return each.peer == queue.peer && bytes_of(each) <= kBytesInFlight; });
    queue.chunk_bytes = small_directions == 2 ? kEagerChunkBytes : kChunkBytes;
    constexpr int64_t kFewestSlots = 4;
    const int64_t slots = ceil_div(std::min(bytes_of(queue), kBytesInFlight), queue.chunk_bytes);
    queue_of_slot_.insert(queue_of_slot_.end(), std::max(slots, kFewestSlots), index);
  }
}

void MpiTransport::start_next_chunk(int slot) {
  PeerQueue& queue = queues_[queue_of_slot_[slot]];
  while (!queue.rest.empty() && (queue.rest.front().peer != queue.peer || queue.offset == queue.rest.front().bytes)) {
    queue.rest = queue.rest.subspan(1);
    queue.offset = 0;
  }
  if (queue.rest.empty()) return;
  std::byte* data = queue.rest.front().data + queue.offset;
  const int bytes = static_cast<int>(std::min(queue.chunk_bytes, queue.rest.front().bytes - queue.offset));
  queue.offset += bytes;
  chunk_bytes_[slot] = bytes;
  check_mpi(queue.sending ? MPI_Isend(data, bytes, MPI_BYTE, queue.peer, 0, comm_.get(), &requests_[slot])
                          : MPI_Irecv(data, bytes, MPI_BYTE, queue.peer, 0, comm_.get(), &requests_[slot]));
}

void MpiTransport::finish_chunk(int slot, const MPI_Status& status) const {
  const PeerQueue& queue = queues_[queue_of_slot_[slot]];
  if (queue.sending) return;
  int bytes = 0;
  check_mpi(MPI_Get_count(&status, MPI_BYTE, &bytes));
  ensure(bytes == chunk_bytes_[slot], "rank {} sends {} bytes, but rank {} expects {}", queue.peer, bytes, comm_.rank(),
         chunk_bytes_[slot]);
}

}  // namespace redco
