// The update of a large table.
#include <cmath>
#include <map>

#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/reference/numbers.h"

namespace redco::reference {

void run(const DistinctIds& op, const KernelCall& call) {
  const Numbers ids = read(call.inputs[0]);
  Numbers first(ids.size(), -1);
  Numbers distinct = first;
  std::map<double, size_t> slots;
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    if (ids[slot] < 0 || ids[slot] >= static_cast<double>(op.table_rows)) continue;
    const auto [earliest, is_new] = slots.emplace(ids[slot], slot);
    first[slot] = static_cast<double>(earliest->second);
    if (is_new) distinct[slot] = ids[slot];
  }
  write(call.outputs[0], first);
  write(call.outputs[1], distinct);
}

void run(const SparseUpdate& /*op*/, const KernelCall& call) {
  const double rate = read(call.inputs[0])[0];
  const double factor = read(call.inputs[1])[0];
  const Numbers gradients = read(call.inputs[2]);
  const Numbers ids = read(call.inputs[3]);
  Numbers table = read(call.inputs[4]);
  Numbers sums = read_or(call, 5, 0, 0);
  const Extent& rows = call.inputs[4].extents[0];
  const size_t width = table.size() / rows.size;
  for (size_t at = 0; at < gradients.size() && !std::isnan(factor); ++at) {
    const int64_t row = static_cast<int64_t>(ids[at / width]) - rows.origin;
    if (row < 0 || row >= rows.size) continue;
    const size_t place = row * width + at % width;
    const double gradient = gradients[at] * factor;
    if (!sums.empty()) sums[place] += gradient * gradient;
    table[place] -= rate * gradient / (sums.empty() ? 1 : std::sqrt(sums[place]) + SparseUpdate::kAdagradEpsilon);
  }
  write(call.inputs[4], table);
  if (!sums.empty()) write(call.inputs[5], sums);
}

}  // namespace redco::reference
