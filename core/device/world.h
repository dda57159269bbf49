// The ranks of a job, and the small messages between their hosts that start and end it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace redco {

// Every rank makes the same calls, which block.
class World {
 public:
  virtual ~World() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Among the ranks on this host.
  virtual int host_rank() const = 0;
  virtual int host_size() const = 0;

  // Rank 0's bytes.
  virtual std::string broadcast(std::string_view bytes) = 0;

  // Each rank's bytes on rank 0, and nothing on the others.
  virtual std::vector<std::string> gather(std::string_view bytes) = 0;

  virtual void barrier() = 0;
};

}  // namespace redco
