// ATen's convolutions, pooling and resampling.
#include <algorithm>
#include <cmath>

#include "core/base/units.h"
#include "core/import/aten.h"

namespace redco::pt2 {
namespace {

// The number in conv2d or max_pool1d.
int spatial_axes_of(Args args) {
  const size_t digit = args.call.op.find_first_of("123");
  const int axes = digit == std::string::npos ? args.self().rank() - 2 : args.call.op[digit] - '0';
  require(axes > 0 && axes <= 3 && args.self().rank() > axes && std::ssize(args.result().sizes) == args.self().rank());
  return axes;
}

std::vector<Taps> taps_in(Args args, int axes, const Sizes& usual_strides) {
  const Sizes strides = args.integers("stride", usual_strides);
  const Sizes dilations = args.integers("dilation", Sizes(axes, 1));
  const Sizes paddings = args.text("padding").empty() ? args.integers("padding", Sizes(axes, 0)) : Sizes(axes, 0);
  std::vector<Taps> taps;
  for (int axis = 0; axis < axes; ++axis) {
    require(strides[axis] > 0 && dilations[axis] > 0 && paddings[axis] >= 0 &&
            !counts_rows(std::max({strides[axis], dilations[axis], paddings[axis]})));
    taps.push_back({strides[axis], dilations[axis], paddings[axis]});
  }
  return taps;
}

// [position, tap]
Tensor tapped_places(Trace& trace, int64_t count, int64_t width, const Taps& taps) {
  return along(arange(trace, count), 0, 2) * taps.stride + (arange(trace, width) * taps.dilation - taps.padding);
}

// x is [rows, group, in, places...], and the weight [group, out, in, taps...].
Tensor convolve_by_windows(Tensor x, Tensor weight, const std::vector<Taps>& taps, const Sizes& counts) {
  Product letters{"rgi", "goi", "rgo"};
  for (int axis = 0; axis < std::ssize(taps); ++axis) {
    const int64_t width = weight.size(3 + axis);
    x = width == 1
            ? join_axes(slice(x, 3 + 2 * axis, -taps[axis].padding, counts[axis], taps[axis].stride), 4 + 2 * axis, 0)
            : take(x, 3 + 2 * axis, tapped_places(*x.trace, counts[axis], width, taps[axis]));
    letters = {letters.a + "xyz"[axis] + "XYZ"[axis], letters.b + "XYZ"[axis], letters.result + "xyz"[axis]};
  }
  return product(x, weight, letters);
}

Tensor convolve_with_kernel(Tensor x, Tensor weight, std::vector<Taps> taps, Sizes counts, bool is_transposed) {
  if (taps.size() == 1) {
    x = join_axes(x, 3, 0);
    weight = join_axes(weight, 3, 0);
    taps.insert(taps.begin(), Taps{});
    counts.insert(counts.begin(), 1);
  }
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t wide = is_transposed ? counts[axis] : x.size(3 + axis);
    const int64_t reach = wide + 2 * taps[axis].padding - taps[axis].dilation * (weight.size(3 + axis) - 1) - 1;
    require(reach >= 0 && !counts_rows(wide) &&
            reach / taps[axis].stride + 1 == (is_transposed ? x.size(3 + axis) : counts[axis]));
  }
  require(x.size(2) == weight.size(is_transposed ? 1 : 2));
  const Tensor images = permute(to_real(x), {0, 3, 4, 1, 2});
  const Tensor filters = permute(to_real(weight), {0, 1, 3, 4, 2});
  const Convolution op{is_transposed ? Convolution::Makes::input : Convolution::Makes::output, taps[0], taps[1]};
  const Sizes sizes{x.size(0), counts[0], counts[1], x.size(1), weight.size(is_transposed ? 2 : 1)};
  return permute(add_step(op, sizes, is_transposed ? Tensors{filters, images} : Tensors{images, filters}),
                 {0, 3, 4, 1, 2});
}

Tensor convolved(Args args) {
  const int axes = spatial_axes_of(args);
  const bool is_transposed = args.flag("transposed", args.call.op.starts_with("conv_transpose"));
  const int64_t groups = std::max<int64_t>(args.integer("groups", 1), 1);
  const Tensor whole = with_rank(args.self(), axes + 2);
  Tensor x = split_axis(whole, 1, {groups, whole.size(1) / groups});
  const Tensor weight = split_axis(args.tensor("weight"), 0, {groups, args.tensor("weight").size(0) / groups});
  require(weight.rank() == x.rank() && product_of(weight.sizes()) > 0);
  std::vector<Taps> taps = taps_in(args, axes, Sizes(axes, 1));
  const Sizes counts(args.result().sizes.end() - axes, args.result().sizes.end());
  for (int axis = 0; axis < axes && args.text("padding") == "same"; ++axis) {
    const int64_t reach = taps[axis].dilation * (weight.size(3 + axis) - 1);
    taps[axis].padding = reach / 2;
    x = pad(x, 3 + axis, 0, reach % 2);
  }
  // The kernel has one dimension of rows, and a product serves better where each position reads only itself.
  const bool has_one_tap = product_of(weight.sizes()) == Wide{groups} * weight.size(1) * weight.size(2);
  const bool suits_kernel = axes < 3 && (x.size(0) == kRows || !counts_rows(x.size(0))) && !has_one_tap;
  require(!is_transposed || axes < 3, "redco has it only for one and two dimensions");
  const Tensor y = suits_kernel || is_transposed ? convolve_with_kernel(x, weight, taps, counts, is_transposed)
                                                 : convolve_by_windows(x, weight, taps, counts);
  const Tensor joined = with_rank(reshape(y, args.result().sizes), axes + 2);
  return args.has("bias") ? joined + along(args.tensor("bias"), 1, axes + 2) : joined;
}

// The last axis goes first, so that of equal elements the first in row-major order gets the gradient.
Tensor max_pooled(Args args) {
  const int axes = spatial_axes_of(args);
  const Sizes widths = args.integers("kernel_size", Sizes(axes, 1));
  const std::vector<Taps> taps = taps_in(args, axes, widths);
  Tensor x = args.self();
  for (int index = axes; index-- > 0;) {
    const int axis = x.rank() - axes + index;
    const int64_t spacing = taps[index].dilation;
    // A tap that falls on the padding reads the window's nearest element instead.
    const Tensor places = tapped_places(args.trace, args.result().sizes[axis], widths[index], taps[index]);
    const Tensor shift =
        minimum(floor_divide(x.size(axis) - 1 - places, spacing), 0) - minimum(floor_divide(places, spacing), 0);
    x = join_axes(amax(take(x, axis, places + shift * spacing), {axis + 1}), axis, 2);
  }
  return x;
}

// What one position of a result takes from its operand: so much of each element from `first` on. It reads the nearest
// element in the place of one that lies outside.
struct Blend {
  int64_t first = 0;
  std::vector<double> weights;
};

using BlendAt = std::function<Blend(int index, int64_t position, int64_t from, int64_t to)>;

Tensor blended(Args args, const BlendAt& blend_at, bool takes_largest = false) {
  constexpr int64_t kMostTaps = int64_t{1} << 24;
  const int axes = spatial_axes_of(args);
  Tensor x = args.self();
  for (int index = axes; index-- > 0;) {
    const int axis = x.rank() - axes + index;
    const int64_t from = x.size(axis);
    const int64_t to = args.result().sizes[axis];
    require(from > 0 && to > 0 && std::max(from, to) < kMostTaps);
    std::vector<Blend> blends;
    int64_t width = 1;
    for (int64_t position = 0; position < to && width * to < kMostTaps; ++position)
      width = std::max(width, std::ssize(blends.emplace_back(blend_at(index, position, from, to)).weights));
    require(width * to < kMostTaps, "its windows are too large");
    std::vector<double> places;
    std::vector<double> weights;
    for (const Blend& blend : blends) {
      for (int64_t tap = 0, own = std::ssize(blend.weights); tap < width; ++tap) {
        places.push_back(static_cast<double>(std::clamp<int64_t>(blend.first + std::min(tap, own - 1), 0, from - 1)));
        weights.push_back(tap < own ? blend.weights[tap] : 0);
      }
    }
    const Tensor ids = literal(args.trace, {to, width}, places, /*is_integer=*/true);
    const Tensor windows = to * width == from && is_arange(ids) ? split_axis(x, axis, {to, width}) : take(x, axis, ids);
    const Tensor shares = literal(args.trace, with_size(with_size(Sizes(windows.rank(), 1), axis, to), axis + 1, width),
                                  weights, /*is_integer=*/false);
    const Tensor total =
        constant_in(shares) ? sum(windows, {axis + 1}) * compact(shares) : sum(windows * shares, {axis + 1});
    x = join_axes(takes_largest ? amax(windows, {axis + 1}) : total, axis, 2);
  }
  return x;
}

Blend even_blend(int64_t first, int64_t end, int64_t divisor) {
  return {first, std::vector<double>(std::max<int64_t>(end - first, 0), 1.0 / static_cast<double>(divisor))};
}

Tensor mean_pooled(Args args) {
  const int axes = spatial_axes_of(args);
  const Sizes widths = args.integers("kernel_size", Sizes(axes, 1));
  const std::vector<Taps> taps = taps_in(args, axes, widths);
  const Tensor pooled = blended(args, [&](int index, int64_t position, int64_t from, int64_t /*to*/) {
    require(!counts_rows(widths[index]));
    const int64_t start = position * taps[index].stride - taps[index].padding;
    const int64_t padded_end = std::min(start + widths[index], from + taps[index].padding);
    const int64_t first = std::max<int64_t>(start, 0);
    const int64_t end = std::min(padded_end, from);
    return even_blend(
        first, end,
        args.has("divisor_override") ? 1 : (args.flag("count_include_pad", true) ? padded_end - start : end - first));
  });
  return pooled / args.tensor("divisor_override", 1);
}

Blend adaptive_window(int /*index*/, int64_t position, int64_t from, int64_t to) {
  const int64_t first = position * from / to;
  const int64_t end = ceil_div((position + 1) * from, to);
  return even_blend(first, end, end - first);
}

// Keys' kernel.
double cubic_weight(double distance, double a) {
  const double x = std::abs(distance);
  return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : (x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0);
}

Blend interpolation(const std::string& op, double position, double step, bool aligns_corners, int64_t from) {
  const auto is = [&](const char* word) { return op.find(word) != std::string::npos; };
  // PyTorch finds the nearest in floats, and a double would round some the other way.
  if (is("nearest"))
    return {static_cast<int64_t>(static_cast<float>(position + (is("exact") ? 0.5 : 0)) * static_cast<float>(step)),
            {1}};
  const bool is_cubic = is("cubic");
  const double centre = aligns_corners && !is("_aa") ? position * step : (position + 0.5) * step - 0.5;
  const double stretch = is("_aa") ? std::max(step, 1.0) : 1;
  const double reach = (is_cubic ? 2 : 1) * stretch;
  Blend blend{static_cast<int64_t>(std::floor(centre - reach)) + 1};
  double total = 0;
  for (int64_t place = blend.first; static_cast<double>(place) <= centre + reach; ++place) {
    const double distance = (static_cast<double>(place) - centre) / stretch;
    const double weight = is_cubic ? cubic_weight(distance, is("_aa") ? -0.5 : -0.75) : 1 - std::abs(distance);
    total += blend.weights.emplace_back(is("_aa") && (place < 0 || place >= from) ? 0 : weight);
  }
  for (double& weight : blend.weights) weight /= total;
  return blend;
}

Tensor resampled(Args args) {
  const std::vector<double> factors = args.reals("scale_factors");
  const bool aligns_corners = args.flag("align_corners");
  return blended(args, [&](int index, int64_t position, int64_t from, int64_t to) {
    const auto ratio = [](int64_t a, int64_t b) {
      return b == 0 ? 0 : static_cast<double>(a) / static_cast<double>(b);
    };
    const double step =
        aligns_corners ? ratio(from - 1, to - 1) : (index < std::ssize(factors) ? 1 / factors[index] : ratio(from, to));
    require(step >= 0 && step <= static_cast<double>(from));
    return interpolation(args.call.op, static_cast<double>(position), step, aligns_corners, from);
  });
}

Tensor shuffled_pixels(Args args) {
  const int64_t factor =
      std::clamp<int64_t>(args.integer("upscale_factor", args.integer("downscale_factor")), 1, 1 << 14);
  const Tensor x = join_axes(args.self(), 0, args.self().rank() - 3);
  if (args.has("upscale_factor"))
    return permute(split_axis(x, 1, {x.size(1) / factor / factor, factor, factor}), {0, 1, 4, 2, 5, 3});
  return permute(split_axis(split_axis(x, 3, {x.size(3) / factor, factor}), 2, {x.size(2) / factor, factor}),
                 {0, 1, 3, 5, 2, 4});
}

Tensor unfolded_patches(Args args) {
  const Sizes widths = args.integers("kernel_size", {1, 1});
  const std::vector<Taps> taps = taps_in(args, 2, {1, 1});
  Tensor x = with_rank(args.self(), 4);
  for (int index = 2; index-- > 0;) {
    require(!counts_rows(widths[index]));
    const int64_t reach = x.size(2 + index) + 2 * taps[index].padding - taps[index].dilation * (widths[index] - 1) - 1;
    x = take(x, 2 + index, tapped_places(args.trace, reach / taps[index].stride + 1, widths[index], taps[index]));
  }
  return permute(x, {0, 1, 3, 5, 2, 4});
}

}  // namespace

AtenOps image_ops() {
  return {

      {"conv1d conv2d conv3d conv_transpose1d conv_transpose2d convolution", convolved},
      {"max_pool1d max_pool2d max_pool3d max_pool2d_with_indices", max_pooled},
      {"avg_pool1d avg_pool2d avg_pool3d", mean_pooled},
      {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d",
       [](Args a) { return blended(a, adaptive_window); }},
      {"adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
       [](Args a) { return blended(a, adaptive_window, /*takes_largest=*/true); }},
      {"upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d",
       resampled},
      {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa "
       "_upsample_bicubic2d_aa",
       resampled},
      {"pixel_shuffle pixel_unshuffle", shuffled_pixels},
      {"im2col", unfolded_patches},
  };
}

}  // namespace redco::pt2
