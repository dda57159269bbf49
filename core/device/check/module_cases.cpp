#include "core/device/check/module_cases.h"

#include <cmath>

#include "core/ir/ops/fused/convolution.h"
#include "core/ir/ops/fused/sparse_update.h"

namespace redco {
namespace {

void add_convolutions(KernelCaseList& list) {
  const auto add = [&](const std::string& name, int64_t groups, int64_t in, int64_t out, int64_t taps, Taps down,
                       Taps across) {
    const auto dim = [](const char* own, int64_t size) { return KernelCaseList::dim(own, size); };
    const auto outputs = [&](const Extent& inputs, const Taps& along) {
      return (inputs.size + 2 * along.padding - along.dilation * (taps - 1) - 1) / along.stride + 1;
    };
    const Extent rows = list.dim("batch", 2, 2, 3);
    const Extent height = list.dim("height", 7, 8, 14);
    const Extent width = list.dim("width", 6, 8, 13);
    const std::vector<Extents> all{
        {rows, height, width, dim("group", groups), dim("in", in)},
        {dim("group", groups), dim("out", out), dim("tap", taps), dim("tap_2", taps), dim("in", in)},
        {rows, dim("height_2", outputs(height, down)), dim("width_2", outputs(width, across)), dim("group", groups),
         dim("out", out)}};
    for (const auto& [made, suffix] : {std::pair{2, ""}, {0, "_to_input"}, {1, "_to_weight"}}) {
      const Extent* own = &all[made][made == 1 ? 2 : 1];
      list.add(name + suffix, Convolution{static_cast<Convolution::Makes>(made),
                                          down,
                                          across,
                                          {{own[0].name, own[0].size}, {own[1].name, own[1].size}}});
      for (int other = 0; other < 3; ++other) {
        if (other != made) list.in(all[other]);
      }
      list.out(all[made]);
    }
  };
  add("same", 1, list.dim("in", 3, 8, 16).size, list.dim("out", 5, 16, 24).size, 3, {1, 1, 1}, {1, 1, 1});
  add("strided_groups", 2, 3, 2, 2, {2, 1, 0}, {1, 2, 2});
  add("depthwise", list.dim("group", 5, 8, 32).size, 1, 1, 3, {2, 1, 1}, {2, 1, 1});
}

void add_sparse_updates(KernelCaseList& list) {
  using enum DType;
  const Extent batch = list.dim("batch", 13, 16, 9000);
  const Extent bag = KernelCaseList::dim("bag", 3);
  const Extent slots = KernelCaseList::dim("slot", batch.size * bag.size);
  list.add("repeated", DistinctIds{batch.size})
      .in(i32, {batch, bag})
      .between(-2, static_cast<double>(batch.size + 2))
      .out(i32, {batch, bag})
      .out(i32, {slots});

  const Extent slot = list.dim("slot", 11, 16, 700);
  const Extent feature = list.dim("out", 7, 16, 33);
  const Extents table{{"vocab", 2 * slot.size, 0, 5}, feature};
  for (const auto& [name, factor] : {std::pair{"adagrad", 0.5}, {"sgd", 0.5}, {"skipped", NAN}}) {
    list.add(name, SparseUpdate{}).in(f32, {}).equal_to(0.25).in(f32, {}).equal_to(factor).in(f32, {slot, feature});
    list.in(i32, {slot})
        .holding([](int64_t index) { return index % 4 == 3 ? -1.0 : 3.0 * static_cast<double>(index); })
        .in(f32, table);
    if (name != std::string_view("sgd")) list.in(f32, table).between(0.1, 1);
  }
}

}  // namespace

void add_module_cases(KernelCaseList& list) {
  add_convolutions(list);
  add_sparse_updates(list);
}

}  // namespace redco
