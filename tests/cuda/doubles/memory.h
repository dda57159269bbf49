// The fake GPUs' memory, which the host cannot touch, and the pinned memory that it can.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace redco::fake {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_at(const void* data, int64_t size) {
  return {static_cast<const std::byte*>(data), static_cast<size_t>(size)};
}

constexpr int kPinned = -1;  // in place of a GPU's number

// Misuse throws a std::logic_error.
class Allocations {
 public:
  Allocations();
  Allocations(const Allocations&) = delete;
  Allocations& operator=(const Allocations&) = delete;
  ~Allocations();

  // Full of rubbish, and no better aligned than CUDA promises.
  void* allocate(int owner, int64_t size);
  void free(int owner, void* data);
  int64_t used_bytes(int owner) const;

  // Whether all of `bytes` lie in one allocation of that owner's.
  bool holds(int owner, Bytes bytes) const;
  void require(int owner, Bytes bytes, const char* what) const;

  // Device memory is open only while the GPUs run.
  void set_open(bool open);

  // While they are fenced, AddressSanitizer reports an access just outside any of `operands`.
  void set_fenced(const std::vector<Bytes>& operands, bool fenced) const;

 private:
  struct Allocation {
    int owner;
    Bytes bytes;
  };
  const Allocation* containing(const std::byte* address) const;

  std::byte* base_;
  int64_t top_ = 0;  // of the part of the reserved addresses that is in use
  std::map<const std::byte*, Allocation> allocations_;
};

}  // namespace redco::fake
