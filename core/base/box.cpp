#include "core/base/box.h"

#include <algorithm>
#include <cmath>

#include "core/base/units.h"

namespace redco {
namespace {

constexpr int64_t kGranule = 8;

bool is_cut_in_granules(Range whole, int ways) { return whole.size >= kGranule * kGranule * ways; }

}  // namespace

Range piece_of(Range whole, int ways, int index) {
  const bool is_long = is_cut_in_granules(whole, ways);
  const int64_t granules = is_long ? ceil_div(whole.size, kGranule) : whole.size;
  // Most axes have two ways, and division is slow.
  const int64_t each = ways <= 2 ? granules >> (ways - 1) : granules / ways;
  const auto start = [&](int64_t piece) {
    return std::min(whole.size, (is_long ? kGranule : 1) * (piece * each + std::min(piece, granules - each * ways)));
  };
  return {whole.begin + start(index), start(index + 1) - start(index)};
}

Range piece_of_ramp(Range whole, int ways, int index, int64_t ramp) {
  const auto top = static_cast<double>(ramp);
  const auto weight_before = [&](int64_t place) {
    const auto at = static_cast<double>(place);
    return place <= ramp ? at * at / 2 : top * (at - top / 2);
  };
  const int64_t granule = is_cut_in_granules(whole, ways) ? kGranule : 1;
  const auto start = [&](int piece) {
    if (piece == ways) return whole.end();
    const double weight =
        std::lerp(weight_before(whole.begin), weight_before(whole.end()), static_cast<double>(piece) / ways);
    const double place = weight <= top * top / 2 ? std::sqrt(2 * weight) : weight / top + top / 2;
    const int64_t granules = std::llround((place - static_cast<double>(whole.begin)) / static_cast<double>(granule));
    return std::min(whole.begin + granule * granules, whole.end());
  };
  return {start(index), start(index + 1) - start(index)};
}

Box whole_box(std::span<const int64_t> sizes) {
  Box box;
  for (const int64_t size : sizes) box.push_back({0, size});
  return box;
}

std::vector<int64_t> sizes_of(const Box& box) {
  std::vector<int64_t> sizes;
  for (const Range& range : box) sizes.push_back(range.size);
  return sizes;
}

int64_t element_count(const Box& box) {
  int64_t count = 1;
  for (const Range& range : box) count *= range.size;
  return count;
}

Box intersect(Box box, const Box& other) {
  for (size_t dim = 0; dim < box.size(); ++dim) {
    const int64_t begin = std::max(box[dim].begin, other[dim].begin);
    box[dim] = {begin, std::max<int64_t>(0, std::min(box[dim].end(), other[dim].end()) - begin)};
  }
  return box;
}

int64_t offset_within(const Box& part, const Box& whole) {
  int64_t offset = 0;
  for (size_t dim = 0; dim < part.size(); ++dim) offset = offset * whole[dim].size + part[dim].begin - whole[dim].begin;
  return offset;
}

bool is_contiguous_within(const Box& part, const Box& whole) {
  bool has_several_rows = false;
  for (size_t dim = 0; dim < part.size(); ++dim) {
    if (has_several_rows && part[dim].size != whole[dim].size) return false;
    has_several_rows = has_several_rows || part[dim].size > 1;
  }
  return true;
}

void for_each_run(Box box, int64_t most_elements, const std::function<void(const Box& run)>& visit) {
  const int64_t count = element_count(box);
  if (count == 0) return;
  if (count <= most_elements) return visit(box);
  Range& outermost = *std::ranges::find_if(box, [](Range range) { return range.size > 1; });
  const Range whole = outermost;
  const int64_t step = std::max<int64_t>(1, most_elements / (count / whole.size));
  for (int64_t begin = whole.begin; begin < whole.end(); begin += step) {
    outermost = {begin, std::min(step, whole.end() - begin)};
    for_each_run(box, most_elements, visit);
  }
}

}  // namespace redco
