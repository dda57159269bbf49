#include "tests/cuda/doubles/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "core/base/units.h"

namespace redco::fake {
namespace {

constexpr int64_t kReservedBytes = 64 * kGiB;
constexpr int64_t kPage = 64 * kKiB;  // the largest that Linux has
constexpr int64_t kDeviceAlignment = 256;
constexpr int kRubbish = 0xff;

void protect(std::byte* start, int64_t size, bool open) {
  if (mprotect(start, size, open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0) throw std::logic_error("mprotect failed");
}

}  // namespace

Allocations::Allocations()
    : base_(static_cast<std::byte*>(
          mmap(nullptr, kReservedBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (base_ == MAP_FAILED) throw std::logic_error("there are no addresses for the fake GPUs' memory");
}

Allocations::~Allocations() {
  __asan_unpoison_memory_region(base_, top_);
  munmap(base_, kReservedBytes);
}

void* Allocations::allocate(int owner, int64_t size) {
  std::byte* data = nullptr;
  if (owner == kPinned) {
    data = new std::byte[size];
    std::memset(data, kRubbish, size);
  } else {
    const int64_t with_gaps = round_up(size + 2 * kDeviceAlignment, kPage);
    if (top_ + with_gaps > kReservedBytes) throw std::logic_error("the fake GPUs have run out of addresses");
    std::byte* start = base_ + top_;
    top_ += with_gaps;
    data = start + kDeviceAlignment;
    __asan_poison_memory_region(start, with_gaps);
    __asan_unpoison_memory_region(data, size);
    protect(start, with_gaps, true);
    std::memset(data, kRubbish, size);
    protect(start, with_gaps, false);
  }
  allocations_[data] = {owner, bytes_at(data, size)};
  return data;
}

void Allocations::free(int owner, void* data) {
  auto* start = static_cast<std::byte*>(data);
  const auto entry = allocations_.find(start);
  if (entry == allocations_.end() || entry->second.owner != owner)
    throw std::logic_error("a free of the wrong pointer");
  const size_t size = entry->second.bytes.size();
  allocations_.erase(entry);
  if (owner == kPinned) {
    delete[] start;
    return;
  }
  __asan_poison_memory_region(start, size);
  if (std::ranges::all_of(allocations_, [](const auto& each) { return each.second.owner == kPinned; })) {
    __asan_unpoison_memory_region(base_, top_);
    madvise(base_, top_, MADV_DONTNEED);
    top_ = 0;
  }
}

int64_t Allocations::used_bytes(int owner) const {
  int64_t total = 0;
  for (const auto& [start, allocation] : allocations_)
    total += allocation.owner == owner ? std::ssize(allocation.bytes) : 0;
  return total;
}

const Allocations::Allocation* Allocations::containing(const std::byte* address) const {
  const auto after = allocations_.upper_bound(address);
  return after == allocations_.begin() ? nullptr : &std::prev(after)->second;
}

bool Allocations::holds(int owner, Bytes bytes) const {
  const Allocation* found = containing(bytes.data());
  return found != nullptr && found->owner == owner &&
         bytes.data() + bytes.size() <= found->bytes.data() + found->bytes.size();
}

void Allocations::require(int owner, Bytes bytes, const char* what) const {
  if (bytes.empty() || holds(owner, bytes)) return;
  throw std::logic_error(std::string(what) + " is not within one allocation of " +
                         (owner == kPinned ? "pinned memory" : "this GPU's memory"));
}

void Allocations::set_open(bool open) { protect(base_, top_, open); }

void Allocations::set_fenced(const std::vector<Bytes>& operands, bool fenced) const {
  constexpr int64_t kFenceBytes = 4096;
  for (const Bytes operand : operands) {
    const Bytes whole = containing(operand.data())->bytes;
    const std::byte* first = std::max(whole.data(), operand.data() - kFenceBytes);
    const std::byte* end = std::min(whole.data() + whole.size(), operand.data() + operand.size() + kFenceBytes);
    (fenced ? __asan_poison_memory_region : __asan_unpoison_memory_region)(first, end - first);
  }
  for (const Bytes operand : operands) __asan_unpoison_memory_region(operand.data(), operand.size());
}

}  // namespace redco::fake
