#include "backends/threads/hub.h"

#include <algorithm>

#include "core/base/error.h"

namespace redco {

void Hub::meet(int rank, const Meeting& meeting, const Action& action) {
  std::unique_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  std::vector<const void*> arguments;
  for (const int member : meeting.members) {
    const Meeting* theirs = member == rank ? &meeting : seats_[member].meeting;
    if (theirs == nullptr || theirs->group != meeting.group) continue;
    ensure(theirs->description == meeting.description, "rank {} calls {}, but rank {} calls {}", member,
           theirs->description, rank, meeting.description);
    arguments.push_back(theirs->arguments);
  }
  if (arguments.size() < meeting.members.size()) {
    seats_[rank].meeting = &meeting;
    wait(lock, rank);
    return;
  }
  action(arguments);
  for (const int member : meeting.members) {
    seats_[member].meeting = nullptr;
    seats_[member].changed.notify_one();
  }
}

void Hub::exchange(int rank, std::span<const Message> sends, std::span<const Message> receives) {
  for (const auto messages : {sends, receives}) {
    for (const Message& message : messages) {
      ensure(message.peer >= 0 && message.peer < std::ssize(seats_) && message.peer != rank && message.bytes > 0,
             "rank {} has a message of {} bytes with rank {}", rank, message.bytes, message.peer);
    }
  }
  std::unique_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  seats_[rank].sends.assign(sends.begin(), sends.end());
  seats_[rank].receives.assign(receives.begin(), receives.end());
  try {
    for (const Message& message : sends) deliver(rank, message.peer);
    for (const Message& message : receives) deliver(message.peer, rank);
  } catch (const Error&) {
    // Before the lock is released, or a peer could still match this rank's other buffers.
    fail(std::current_exception());
    throw;
  }
  wait(lock, rank);
}

void Hub::leave(int rank, const std::exception_ptr& failure) {
  const std::lock_guard lock(mutex_);
  seats_[rank].left = true;
  if (failure) fail(failure);
  check_for_deadlock();
}

void Hub::rethrow_first_failure() const {
  if (failure_) std::rethrow_exception(failure_);
}

// Moves the oldest message between two ranks, if both have asked for it.
void Hub::deliver(int sender, int receiver) {
  Seat& from = seats_[sender];
  Seat& to = seats_[receiver];
  const auto send = std::ranges::find(from.sends, receiver, &Message::peer);
  const auto receive = std::ranges::find(to.receives, sender, &Message::peer);
  if (send == from.sends.end() || receive == to.receives.end()) return;
  ensure(send->bytes == receive->bytes, "rank {} sends {} bytes, but rank {} expects {}", sender, send->bytes, receiver,
         receive->bytes);
  std::copy_n(send->data, send->bytes, receive->data);
  from.sends.erase(send);
  to.receives.erase(receive);
  from.changed.notify_one();
  to.changed.notify_one();
}

void Hub::wait(std::unique_lock<std::mutex>& lock, int rank) {
  Seat& seat = seats_[rank];
  check_for_deadlock();
  seat.changed.wait(lock, [&] { return failure_ || !seat.waiting(); });
  if (failure_) std::rethrow_exception(failure_);
}

void Hub::check_for_deadlock() {
  const auto is_running = [](const Seat& seat) { return !seat.left && !seat.waiting(); };
  if (failure_ || std::ranges::any_of(seats_, is_running) || std::ranges::all_of(seats_, &Seat::left)) return;
  std::string states;
  for (size_t rank = 0; rank < seats_.size(); ++rank) {
    const Seat& seat = seats_[rank];
    states += fmt::format("\n  rank {}:", rank);
    if (seat.left) states += " has ended";
    if (seat.meeting != nullptr) states += " " + seat.meeting->description;
    for (const Message& send : seat.sends) states += fmt::format(" (send {} bytes to {})", send.bytes, send.peer);
    for (const Message& receive : seat.receives) {
      states += fmt::format(" (receive {} bytes from {})", receive.bytes, receive.peer);
    }
  }
  try {
    fail_internal("the ranks are in a deadlock:{}", states);
  } catch (const Error&) {
    fail(std::current_exception());
  }
}

void Hub::fail(const std::exception_ptr& failure) {
  if (!failure_) failure_ = failure;
  for (Seat& seat : seats_) seat.changed.notify_one();
}

}  // namespace redco
