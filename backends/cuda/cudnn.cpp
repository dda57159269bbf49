// Attention and convolutions as cuDNN graphs. The frontend takes a long time to compile, so no other file includes it.
#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define NV_CUDNN_FRONTEND_DISABLE_LOGGING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include "backends/cuda/gpu.h"
#include "backends/cuda/shared_library.h"

// The frontend finds cuDNN's functions through this.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace redco::cuda {
namespace {

namespace fe = cudnn_frontend;
using fe::graph::Graph;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Sizes = std::vector<int64_t>;

enum Uid : int64_t {
  kQ = 1,
  kK,
  kV,
  kOutput,
  kStatistics,
  kDoutput,
  kDq,
  kDk,
  kDv,
  kQueryLengths,
  kKeyLengths,
  kFirstOffsets
};

// Each tensor of a ragged graph has its offsets under a number of their own.
constexpr int64_t offsets_of(Uid uid) { return int64_t{kFirstOffsets} + uid; }

struct TensorShape {
  Sizes sizes, strides;
  fe::DataType_t type = fe::DataType_t::BFLOAT16;
};

// cuDNN lists dimensions as (batch, head, position, feature), whatever their order in memory.
TensorShape shape_of(const FusedProblem& p, Uid uid) {
  const auto by_token = [&](int64_t heads, int64_t positions, int64_t in_row) -> TensorShape {
    return {{p.batch, heads, positions, p.head_dim}, {in_row * heads * p.head_dim, p.head_dim, heads * p.head_dim, 1}};
  };
  switch (uid) {
    case kK:
    case kV:
    case kDk:
    case kDv: return by_token(p.kv_heads, p.keys, p.row_keys);
    case kQueryLengths:
    case kKeyLengths: return {{p.batch, 1, 1, 1}, {1, 1, 1, 1}, fe::DataType_t::INT32};
    case kFirstOffsets: return {{p.batch + 1, 1, 1, 1}, {1, 1, 1, 1}, fe::DataType_t::INT64};
    case kStatistics:
      if (p.is_ragged)
        return {{p.batch, p.heads, p.queries, 1}, {p.heads * p.queries, 1, p.heads, 1}, fe::DataType_t::FLOAT};
      return {{p.batch, p.heads, p.queries, 1}, {p.heads * p.queries, p.queries, 1, 1}, fe::DataType_t::FLOAT};
    default: return by_token(p.heads, p.queries, p.queries);
  }
}

void describe(fe::graph::Tensor_attributes& tensor, const FusedProblem& problem, Uid uid) {
  const TensorShape shape = shape_of(problem, uid);
  tensor.set_uid(uid).set_dim(shape.sizes).set_stride(shape.strides).set_data_type(shape.type);
}

void add_attention(Graph& graph, const FusedProblem& problem) {
  const auto add = [&](Uid like, int64_t uid) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, problem, like);
    return graph.tensor(tensor.set_uid(uid));
  };
  const auto placed = [&](const Tensor& tensor, Uid uid) {
    if (problem.is_ragged) tensor->set_ragged_offset(add(kFirstOffsets, offsets_of(uid)));
    return tensor;
  };
  const auto input = [&](Uid uid) { return placed(add(uid, uid), uid); };
  const auto output = [&](const Tensor& tensor, Uid uid) {
    describe(placed(tensor, uid)->set_output(true), problem, uid);
  };
  const auto configure = [&](auto attributes) {
    attributes.set_attn_scale(problem.scale);
    if (problem.keys == problem.queries) {
      attributes.set_causal_mask(problem.causal);
    } else {
      attributes.set_causal_mask_bottom_right(problem.causal);
    }
    if (problem.window > 0) attributes.set_diagonal_band_left_bound(static_cast<int>(problem.window));
    if (problem.is_ragged) {
      attributes.set_padding_mask(true)
          .set_seq_len_q(add(kQueryLengths, kQueryLengths))
          .set_seq_len_kv(add(kKeyLengths, kKeyLengths));
    }
    return attributes;
  };
  if (problem.backward) {
    fe::graph::SDPA_backward_attributes attributes = configure(fe::graph::SDPA_backward_attributes());
    if (problem.is_ragged) attributes.set_max_total_seq_len_q(problem.queries).set_max_total_seq_len_kv(problem.keys);
    const auto [dq, dk, dv] = graph.sdpa_backward(input(kQ), input(kK), input(kV), input(kOutput), input(kDoutput),
                                                  input(kStatistics), attributes);
    output(dq, kDq);
    output(dk, kDk);
    output(dv, kDv);
  } else {
    const auto [result, statistics] =
        graph.sdpa(input(kQ), input(kK), input(kV), configure(fe::graph::SDPA_attributes()).set_generate_stats(true));
    output(result, kOutput);
    output(statistics, kStatistics);
  }
}

// Its tensors have the numbers 1 to 3, in the op's own order.
void add_convolution(Graph& graph, const ConvolutionProblem& p) {
  const auto channels_last = [](const Sizes& sizes) {
    return TensorShape{sizes, {sizes[1] * sizes[2] * sizes[3], 1, sizes[3] * sizes[1], sizes[1]}};
  };
  const std::array shapes{channels_last({p.rows, p.groups * p.in, p.down.inputs, p.across.inputs}),
                          channels_last({p.groups * p.out, p.in, p.down.taps, p.across.taps}),
                          channels_last({p.rows, p.groups * p.out, p.down.outputs, p.across.outputs})};
  const auto place = [&](fe::graph::Tensor_attributes & tensor, int index) -> auto& {
    return tensor.set_uid(index + 1).set_dim(shapes[index].sizes).set_stride(shapes[index].strides);
  };
  const auto given = [&](int index) {
    fe::graph::Tensor_attributes tensor;
    return graph.tensor(place(tensor, index));
  };
  const auto configure = [&](auto attributes) {
    attributes.set_padding({p.down.padding, p.across.padding})
        .set_stride({p.down.stride, p.across.stride})
        .set_dilation({p.down.dilation, p.across.dilation});
    return attributes;
  };
  const Tensor made = p.makes == Convolution::Makes::output
                          ? graph.conv_fprop(given(0), given(1), configure(fe::graph::Conv_fprop_attributes()))
                      : p.makes == Convolution::Makes::input
                          ? graph.conv_dgrad(given(2), given(1), configure(fe::graph::Conv_dgrad_attributes()))
                          : graph.conv_wgrad(given(2), given(0), configure(fe::graph::Conv_wgrad_attributes()));
  place(made->set_output(true), static_cast<int>(p.makes));
}

void check_cudnn(cudnnStatus_t status, const char* doing) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail_run("cuDNN failed while {}: {}", doing, fe::detail::get_error_string(status));
}

// A refusal lists every engine that was tried, with a trace for each.
std::string first_reason(const std::string& message) {
  const size_t warning = message.find("CUDNN_STATUS_");
  const size_t start = warning == std::string::npos ? 0 : warning;
  return message.substr(start, message.find('\n', start) - start);
}

class CudnnPlan final : public FusedPlan {
 public:
  CudnnPlan(cudnnHandle_t handle, std::shared_ptr<Graph> graph) : handle_(handle), graph_(std::move(graph)) {}

  int64_t workspace_bytes() const override { return graph_->get_workspace_size(); }

  void run(cudaStream_t stream, const AttentionGeometry& g, const SegmentTable& segments,
           std::byte* workspace) const override {
    const auto operand = [](const std::byte* data) { return const_cast<std::byte*>(data); };
    // The graph takes those that it has.
    std::unordered_map<int64_t, void*> pointers{{kQ, operand(g.q)},
                                                {kK, operand(g.k)},
                                                {kV, operand(g.v)},
                                                {kOutput, g.output},
                                                {kStatistics, g.log_sum_exp},
                                                {kDq, g.dq},
                                                {kDk, g.dk},
                                                {kDv, g.dv},
                                                {kDoutput, operand(g.doutput)},
                                                {kQueryLengths, segments.lengths},
                                                {kKeyLengths, segments.lengths},
                                                {offsets_of(kStatistics), segments.statistic_offsets}};
    for (const Uid uid : {kQ, kOutput, kDoutput, kDq}) pointers.emplace(offsets_of(uid), segments.q_offsets);
    for (const Uid uid : {kK, kV, kDk, kDv}) pointers.emplace(offsets_of(uid), segments.k_offsets);
    check_cudnn(fe::detail::set_stream(handle_, stream), "choosing a stream");
    fe::error_t status = graph_->execute(handle_, pointers, workspace);
    if (status.is_bad()) fail_run("cuDNN failed while running attention: {}", status.get_message());
  }

 private:
  cudnnHandle_t handle_;
  std::shared_ptr<Graph> graph_;
};

class Cudnn final : public CudnnLibrary {
 public:
  explicit Cudnn(int compute_capability) : compute_capability_(compute_capability) {
    cudnnHandle_t handle = nullptr;
    check_cudnn(fe::detail::create_handle(&handle), "starting");
    handle_.reset(handle);
  }

  Cudnn(int compute_capability, const std::string& properties_json)
      : compute_capability_(compute_capability), properties_(std::make_shared<fe::DeviceProperties>()) {
    fe::error_t status = properties_->deserialize({properties_json.begin(), properties_json.end()});
    if (status.is_bad()) fail_run("cuDNN failed while reading a GPU's properties: {}", status.get_message());
  }

  FusedAnswer plan(const FusedProblem& problem, int64_t most_workspace_bytes) override {
    // The frontend's cure for a bug of these versions copies from pageable memory in every call.
    if (problem.backward && problem.keys % 128 != 0 && fe::detail::get_backend_version() <= 91500) {
      return {.refusal = "up to version 9.15.0 it needs a length that is a multiple of 128"};
    }
    try {
      auto graph = std::make_shared<Graph>();
      fe::error_t status = build(*graph, DType::bf16, std::bind_front(add_attention, std::ref(*graph), problem), {},
                                 most_workspace_bytes);
      if (status.is_bad()) return {.refusal = first_reason(status.get_message())};
      // The limit given to the frontend leaves out the frontend's own share.
      if (graph->get_workspace_size() > most_workspace_bytes) {
        return {.refusal = fmt::format("it wants a workspace of {} bytes, and {} were planned",
                                       graph->get_workspace_size(), most_workspace_bytes)};
      }
      return {.plan = std::make_unique<CudnnPlan>(handle_.get(), std::move(graph))};
    } catch (const std::runtime_error& error) {
      return {.refusal = error.what()};
    }
  }

  ConvolutionAnswer plan_convolution(const ConvolutionProblem& problem, int64_t most_workspace_bytes) override {
    // In fp32, tensor cores would round the operands to TF32.
    using enum fe::NumericalNote_t;
    std::vector avoided{NONDETERMINISTIC, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, WINOGRAD, FFT};
    if (problem.dtype == DType::f32) avoided.push_back(TENSOR_CORE);
    try {
      auto graph = std::make_shared<Graph>();
      fe::error_t status = build(*graph, problem.dtype, std::bind_front(add_convolution, std::ref(*graph), problem),
                                 avoided, most_workspace_bytes);
      if (status.is_bad()) return {.refusal = first_reason(status.get_message())};
      if (graph->get_workspace_size() > most_workspace_bytes)
        return {.refusal = "it wants a larger workspace than was planned"};
      return {[graph, handle = handle_.get()](cudaStream_t stream, const ConvolutionWork& work, std::byte* workspace) {
        std::unordered_map<int64_t, void*> pointers{{1, work.input.data}, {2, work.weight.data}, {3, work.output.data}};
        check_cudnn(fe::detail::set_stream(handle, stream), "choosing a stream");
        fe::error_t result = graph->execute(handle, pointers, workspace);
        if (result.is_bad()) fail_run("cuDNN failed while running a convolution: {}", result.get_message());
      }};
    } catch (const std::runtime_error& error) {
      return {.refusal = error.what()};
    }
  }

 private:
  fe::error_t build(Graph& graph, DType dtype, const std::function<void()>& add_nodes,
                    const std::vector<fe::NumericalNote_t>& avoided, int64_t most_workspace_bytes) const {
    graph.set_io_data_type(dtype == DType::f32 ? fe::DataType_t::FLOAT : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT)
        .set_sm_version(compute_capability_);  // or it would load a second, shared cudart to ask
    if (properties_) graph.set_device_properties(properties_);
    add_nodes();
    fe::error_t status = graph.validate();
    if (status.is_good())
      status = properties_ ? graph.build_operation_graph() : graph.build_operation_graph(handle_.get());
    if (status.is_good()) status = graph.create_execution_plans({fe::HeurMode_t::A});
    if (status.is_good())
      status =
          graph.deselect_numeric_notes(avoided).deselect_workspace_greater_than(most_workspace_bytes).check_support();
    if (status.is_good()) status = graph.build_plans();
    return status;
  }

  int compute_capability_;
  Owned<cudnnHandle_t, cudnnStatus_t> handle_{nullptr, fe::detail::destroy_handle};
  std::shared_ptr<fe::DeviceProperties> properties_;
};

// cuDNN compiles its attention kernels with NVRTC. It looks for NVRTC, and NVRTC for its own second library, in fewer
// places than we do, but both take one that is loaded already.
void load_nvrtc() {
  SharedLibrary compiler("NVRTC", fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000));
  int (*version)(int*, int*) = nullptr;
  compiler.find(version, "nvrtcVersion");
  int major = 0;
  int minor = 0;
  if (!compiler.usable() || version(&major, &minor) != 0) return;
  const SharedLibrary builtins("NVRTC", fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
}

Library<CudnnApi> load_cudnn() {
  load_nvrtc();
  SharedLibrary library("cuDNN", "libcudnn.so.9");
  decltype(&cudnnGetVersion) version = nullptr;
  library.find(version, "cudnnGetVersion");
  if (library.usable()) library.set_version(static_cast<int64_t>(version()), 90800);
  fe::cudnn_dlhandle = library.handle();
  const auto open = [](int compute_capability) -> std::unique_ptr<CudnnLibrary> {
    return std::make_unique<Cudnn>(compute_capability);
  };
  return {library.info(), {open}};
}

}  // namespace

const Library<CudnnApi>& real_cudnn() {
  static const Library<CudnnApi> library = load_cudnn();
  return library;
}

std::unique_ptr<CudnnLibrary> open_cudnn_for(int compute_capability, const std::string& properties_json) {
  real_cudnn().require();
  return std::make_unique<Cudnn>(compute_capability, properties_json);
}

}  // namespace redco::cuda
