// Sets and lists of mesh axes, small enough to copy freely.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>

namespace redco {

// An index into Mesh::axes.
using Axis = uint8_t;

// Three axes are time: their pieces run one after another on one device. The rest are devices.
constexpr Axis kMicroBatchAxis = 0;
constexpr Axis kLaneAxis = 1;   // the parts of a micro-batch, of which one computes while another communicates
constexpr Axis kChunkAxis = 2;  // runs of tokens, in the loss and in chunked layers
constexpr Axis kFirstDeviceAxis = 3;
constexpr int kMaxAxes = 20;

class AxisSet {
 public:
  constexpr AxisSet() = default;
  constexpr AxisSet(std::initializer_list<Axis> axes) {
    for (const Axis axis : axes) add(axis);
  }

  constexpr void add(Axis axis) { bits_ |= 1U << axis; }
  constexpr bool has(Axis axis) const { return ((bits_ >> axis) & 1U) != 0; }
  constexpr bool empty() const { return bits_ == 0; }

  constexpr AxisSet operator|(AxisSet other) const { return of_bits(bits_ | other.bits_); }
  constexpr AxisSet operator&(AxisSet other) const { return of_bits(bits_ & other.bits_); }
  constexpr AxisSet operator-(AxisSet other) const { return of_bits(bits_ & ~other.bits_); }
  constexpr bool operator==(const AxisSet&) const = default;
  constexpr bool operator<(AxisSet other) const { return bits_ < other.bits_; }

 private:
  static constexpr AxisSet of_bits(uint32_t bits) {
    AxisSet set;
    set.bits_ = bits;
    return set;
  }

  uint32_t bits_ = 0;
};

constexpr AxisSet kTimeAxes{kMicroBatchAxis, kLaneAxis, kChunkAxis};

// Outermost first.
class AxisList {
 public:
  AxisList() = default;
  AxisList(std::initializer_list<Axis> axes) {
    for (const Axis axis : axes) push_back(axis);
  }
  explicit AxisList(AxisSet axes) {
    for (Axis axis = 0; axis < kMaxAxes; ++axis) {
      if (axes.has(axis)) push_back(axis);
    }
  }

  void push_back(Axis axis) { axes_.at(size_++) = axis; }
  const Axis* begin() const { return axes_.data(); }
  const Axis* end() const { return axes_.data() + size_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Axis operator[](size_t index) const { return axes_[index]; }

  // The axes from position `first` on.
  AxisSet set(size_t first = 0) const {
    AxisSet axes;
    for (size_t index = first; index < size_; ++index) axes.add(axes_[index]);
    return axes;
  }

  AxisList without(AxisSet removed) const {
    AxisList kept;
    for (const Axis axis : *this) {
      if (!removed.has(axis)) kept.push_back(axis);
    }
    return kept;
  }

  size_t common_prefix(const AxisList& other) const {
    return std::mismatch(begin(), end(), other.begin(), other.end()).first - begin();
  }

  bool operator==(const AxisList&) const = default;

 private:
  std::array<Axis, kMaxAxes> axes_{};
  uint8_t size_ = 0;
};

}  // namespace redco
