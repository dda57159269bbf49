#include "backends/cpu/library_convolutions.h"

#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>

#include "backends/cpu/parallel.h"
#include "backends/cpu/thread_limit.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/device/image_convolution.h"

namespace redco::cpu {
namespace {

using Description = dnnl::memory::desc;
using Layouts = std::array<Description, 3>;  // of the input, the weight and the output

Layouts layouts_of(const ConvolutionProblem& p, DType dtype, bool is_weight_free) {
  using Tag = dnnl::memory::format_tag;
  const auto type = dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
  dnnl::memory::dims weight{p.out, p.in, p.down.taps, p.across.taps};
  if (p.groups > 1) weight.insert(weight.begin(), p.groups);
  return {Description({p.rows, p.groups * p.in, p.down.inputs, p.across.inputs}, type, Tag::nhwc),
          Description(weight, type, is_weight_free ? Tag::any : (p.groups > 1 ? Tag::gohwi : Tag::ohwi)),
          Description({p.rows, p.groups * p.out, p.down.outputs, p.across.outputs}, type, Tag::nhwc)};
}

// The description refers to what it was made from, so its implementations can be gone through only within `use`.
template <typename Use>
auto with_description(const ConvolutionProblem& p, const dnnl::engine& engine, const Use& use) {
  const auto [input, weight, output] = layouts_of(p, DType::f32, /*is_weight_free=*/true);
  const dnnl::memory::dims strides{p.down.stride, p.across.stride};
  const dnnl::memory::dims gaps{p.down.dilation - 1, p.across.dilation - 1};
  const dnnl::memory::dims padding{p.down.padding, p.across.padding};
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  constexpr auto kTraining = dnnl::prop_kind::forward_training;
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  using Forward = dnnl::convolution_forward;
  using ToInput = dnnl::convolution_backward_data;
  using ToWeight = dnnl::convolution_backward_weights;
#if DNNL_VERSION_MAJOR < 3
  const Forward::desc to_output(kTraining, kDirect, input, weight, output, strides, gaps, padding, padding);
  const ToInput::desc to_input(kDirect, input, weight, output, strides, gaps, padding, padding);
  const ToWeight::desc to_weight(kDirect, input, weight, output, strides, gaps, padding, padding);
  const Forward::primitive_desc forward(to_output, attributes, engine);
  if (p.makes == Convolution::Makes::input) return use(ToInput::primitive_desc(to_input, attributes, engine, forward));
  if (p.makes == Convolution::Makes::weight)
    return use(ToWeight::primitive_desc(to_weight, attributes, engine, forward));
#else
  const Forward::primitive_desc forward(engine, kTraining, kDirect, input, weight, output, strides, gaps, padding,
                                        padding, attributes);
  if (p.makes == Convolution::Makes::input)
    return use(ToInput::primitive_desc(engine, kDirect, input, weight, output, strides, gaps, padding, padding, forward,
                                       attributes));
  if (p.makes == Convolution::Makes::weight)
    return use(ToWeight::primitive_desc(engine, kDirect, input, weight, output, strides, gaps, padding, padding,
                                        forward, attributes));
#endif
  return use(forward);
}

}  // namespace

class LibraryConvolutions::Primitives {
 public:
  // A tensor that the primitive wants in another layout or type has a copy in the workspace.
  struct Tensor {
    int argument = 0;
    dnnl::memory ours, theirs;
    int64_t offset = -1;
    dnnl::reorder reorder;
  };
  struct Primitive {
    dnnl::primitive convolution;
    std::array<Tensor, 3> tensors;
    dnnl::memory scratch;
    int64_t scratch_offset = 0;
  };

  Primitive* find(const ConvolutionProblem& problem, int threads) {
    const auto [found, is_new] = cache_.try_emplace(problem);
    if (!is_new) return found->second.get();
    found->second = with_description(problem, engine_, [&](const dnnl::primitive_desc& description) {
      return make(problem, description, convolution_workspace_bytes({.threads = threads}, problem));
    });
    return found->second.get();
  }

  void execute(Primitive& primitive, const ConvolutionWork& work, std::byte* workspace) {
    const std::array data{work.input.data, work.weight.data, work.output.data};
    const auto made = static_cast<size_t>(work.problem.makes);
    primitive.scratch.set_data_handle(workspace + primitive.scratch_offset);
    std::unordered_map<int, dnnl::memory> arguments{{DNNL_ARG_SCRATCHPAD, primitive.scratch}};
    for (size_t index = 0; index < data.size(); ++index) {
      Tensor& tensor = primitive.tensors[index];
      tensor.ours.set_data_handle(data[index]);
      if (tensor.offset >= 0) tensor.theirs.set_data_handle(workspace + tensor.offset);
      if (tensor.offset >= 0 && index != made) tensor.reorder.execute(stream_, tensor.ours, tensor.theirs);
      arguments.emplace(tensor.argument, tensor.offset >= 0 ? tensor.theirs : tensor.ours);
    }
    primitive.convolution.execute(stream_, arguments);
    if (Tensor& result = primitive.tensors[made]; result.offset >= 0)
      result.reorder.execute(stream_, result.theirs, result.ours);
    stream_.wait();
  }

 private:
  // oneDNN lists its ways from the fastest on.
  std::unique_ptr<Primitive> make(const ConvolutionProblem& problem, dnnl::primitive_desc description,
                                  int64_t room_bytes) const {
    constexpr std::array<std::array<int, 3>, 3> kArguments{{{DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST},
                                                            {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST},
                                                            {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}}};
    const auto made = static_cast<size_t>(problem.makes);
    const Layouts ours = layouts_of(problem, problem.dtype, /*is_weight_free=*/false);
    do {
      auto primitive = std::make_unique<Primitive>();
      for (size_t index = 0; index < ours.size(); ++index) {
        Tensor& tensor =
            primitive->tensors[index] = {kArguments[made][index], {ours[index], engine_, DNNL_MEMORY_NONE}};
        const Description theirs = description.query_md(dnnl::query::exec_arg_md, tensor.argument);
        if (theirs == ours[index]) continue;
        tensor.theirs = {theirs, engine_, DNNL_MEMORY_NONE};
        tensor.reorder =
            index == made ? dnnl::reorder(tensor.theirs, tensor.ours) : dnnl::reorder(tensor.ours, tensor.theirs);
        tensor.offset = primitive->scratch_offset;
        primitive->scratch_offset += round_up(static_cast<int64_t>(theirs.get_size()), kBufferAlignment);
      }
      if (primitive->scratch_offset + static_cast<int64_t>(description.scratchpad_desc().get_size()) > room_bytes)
        continue;
      primitive->scratch = {description.scratchpad_desc(), engine_, DNNL_MEMORY_NONE};
      primitive->convolution = dnnl::primitive(description);
      return primitive;
    } while (description.next_impl());
    return nullptr;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<ConvolutionProblem, std::unique_ptr<Primitive>> cache_;
};

LibraryConvolutions::LibraryConvolutions(int threads) : threads_(threads) {}
LibraryConvolutions::~LibraryConvolutions() = default;

void LibraryConvolutions::prepare(const KernelCall& convolution) {
  const ThreadLimit limit(threads_);
  try {
    if (primitives_ == nullptr) primitives_ = std::make_unique<Primitives>();
    primitives_->find(work_items(convolution.op.get<Convolution>(), convolution).problem, threads_);
  } catch (const dnnl::error&) {
    // It stays without a primitive, and so runs on our own kernel.
  }
}

bool LibraryConvolutions::run(const KernelCall& convolution) {
  prepare(convolution);
  const ConvolutionWork work = work_items(convolution.op.get<Convolution>(), convolution);
  Primitives::Primitive* primitive = primitives_ == nullptr ? nullptr : primitives_->find(work.problem, threads_);
  if (primitive == nullptr) return false;
  run_on_team(threads_, [&] {
    const ThreadLimit limit(threads_);
    primitives_->execute(*primitive, work, convolution.workspace);
  });
  return true;
}

}  // namespace redco::cpu
