// The World's letters, through MPI.
#pragma once

#include <list>
#include <mutex>

#include "backends/mpi/calls.h"
#include "core/device/world.h"

namespace redco {

class Letters {
 public:
  // They leave the communicator's tag 0 to others.
  explicit Letters(const Comm& comm) : comm_(comm) {}

  void post(int rank, Topic topic, std::string text);
  std::optional<Letter> take(Topic topic);

  // Waits until MPI has let go of all that was posted.
  void finish_sending();

 private:
  struct Posted {
    std::string text;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  const Comm& comm_;
  std::mutex mutex_;
  std::list<Posted> posted_;
};

}  // namespace redco
