#include "core/shard/mesh.h"

#include "core/base/error.h"

namespace redco {

AxisList Mesh::add(std::string_view name, int size) {
  AxisList added;
  std::vector<int> factors = prime_factors(size);
  // Hosts hold a power of two devices, so the odd factors go outside.
  std::ranges::reverse(factors);
  for (const int factor : factors) {
    ensure(axes.size() < kMaxAxes, "a mesh of more than {} axes", kMaxAxes);
    added.push_back(static_cast<Axis>(axes.size()));
    axes.push_back({std::string(name), factor});
  }
  return added;
}

AxisList Mesh::named(std::string_view name) const {
  AxisList found;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].name == name) found.push_back(static_cast<Axis>(axis));
  }
  return found;
}

AxisSet Mesh::device_axes() const {
  AxisSet set;
  for (size_t axis = kFirstDeviceAxis; axis < axes.size(); ++axis) set.add(static_cast<Axis>(axis));
  return set;
}

int Mesh::size(AxisSet set) const {
  int product = 1;
  for (const Axis axis : AxisList(set)) product *= axes[axis].size;
  return product;
}

AxisSet Mesh::axes_within(int devices_per_host) const {
  AxisSet set;
  for (size_t axis = axes.size(); axis-- > kFirstDeviceAxis && devices_per_host % axes[axis].size == 0;) {
    devices_per_host /= axes[axis].size;
    set.add(static_cast<Axis>(axis));
  }
  return set;
}

Place Mesh::place_of(int rank) const {
  Place place;
  for (size_t axis = axes.size(); axis-- > kFirstDeviceAxis;) {
    place.index[axis] = rank % axes[axis].size;
    rank /= axes[axis].size;
  }
  place.stage = rank;
  return place;
}

int Mesh::rank_of(const Place& place) const {
  int rank = place.stage;
  for (size_t axis = kFirstDeviceAxis; axis < axes.size(); ++axis) rank = rank * axes[axis].size + place.index[axis];
  return rank;
}

std::vector<Place> Mesh::group(const Place& place, AxisSet set) const {
  const AxisList varied(set);
  std::vector<Place> members(size(set), place);
  for (int member = 0; member < std::ssize(members); ++member) {
    int rest = member;
    for (size_t position = varied.size(); position-- > 0;) {
      members[member].index[varied[position]] = rest % axes[varied[position]].size;
      rest /= axes[varied[position]].size;
    }
  }
  return members;
}

std::string to_string(const Mesh& mesh, const AxisList& axes) {
  std::string text;
  for (const Axis* at = axes.begin(); at != axes.end();) {
    const std::string& name = mesh.axes[*at].name;
    const AxisList all = mesh.named(name);
    const bool is_whole_run = std::mismatch(all.begin(), all.end(), at, axes.end()).first == all.end();
    text += (text.empty() ? "" : ",") + name + (is_whole_run ? "" : std::to_string(*at - all[0]));
    at += is_whole_run ? all.size() : 1;
  }
  return text;
}

std::vector<int> prime_factors(int number) {
  std::vector<int> factors;
  for (int factor = 2; factor * factor <= number; ++factor) {
    for (; number % factor == 0; number /= factor) factors.push_back(factor);
  }
  if (number > 1) factors.push_back(number);
  return factors;
}

}  // namespace redco
