// All that the back end asks of NVIDIA's runtime and libraries, as tables of functions that a test can replace.
#pragma once

#include <cublasLt.h>
#include <nccl.h>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/fused_attention.h"
#include "backends/cuda/kernels.h"
#include "core/base/error.h"

namespace redco::cuda {

struct RuntimeApi {
  cudaError_t (*driver_version)(int*);
  cudaError_t (*device_count)(int*);
  cudaError_t (*device_properties)(cudaDeviceProp*, int);
  cudaError_t (*device_attribute)(int*, cudaDeviceAttr, int);
  cudaError_t (*peer_attribute)(int*, cudaDeviceP2PAttr, int, int);
  cudaError_t (*set_device)(int);
  cudaError_t (*memory_info)(size_t*, size_t*);
  cudaError_t (*allocate)(void**, size_t);
  cudaError_t (*free)(void*);
  cudaError_t (*allocate_host)(void**, size_t, unsigned);
  cudaError_t (*free_host)(void*);
  cudaError_t (*copy)(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t);
  cudaError_t (*set_bytes)(void*, int, size_t, cudaStream_t);
  cudaError_t (*priority_range)(int*, int*);
  cudaError_t (*create_stream)(cudaStream_t*, unsigned, int);
  cudaError_t (*destroy_stream)(cudaStream_t);
  cudaError_t (*query_stream)(cudaStream_t);
  cudaError_t (*create_event)(cudaEvent_t*, unsigned);
  cudaError_t (*destroy_event)(cudaEvent_t);
  cudaError_t (*record_event)(cudaEvent_t, cudaStream_t);
  cudaError_t (*wait_event)(cudaStream_t, cudaEvent_t, unsigned);
  cudaError_t (*milliseconds_between)(float*, cudaEvent_t, cudaEvent_t);
  cudaError_t (*begin_capture)(cudaStream_t, cudaStreamCaptureMode);
  cudaError_t (*end_capture)(cudaStream_t, cudaGraph_t*);
  cudaError_t (*graph_nodes)(cudaGraph_t, cudaGraphNode_t*, size_t*);
  cudaError_t (*destroy_graph)(cudaGraph_t);
  cudaError_t (*instantiate)(cudaGraphExec_t*, cudaGraph_t, unsigned long long);
  cudaError_t (*upload_instance)(cudaGraphExec_t, cudaStream_t);
  cudaError_t (*launch_instance)(cudaGraphExec_t, cudaStream_t);
  cudaError_t (*destroy_instance)(cudaGraphExec_t);
  cudaError_t (*take_last_error)();
  const char* (*error_text)(cudaError_t);
};

struct BlasApi {
  decltype(&cublasLtCreate) create;
  decltype(&cublasLtDestroy) destroy;
  decltype(&cublasLtGetStatusString) status_text;
  decltype(&cublasLtMatmulDescCreate) create_operation;
  decltype(&cublasLtMatmulDescDestroy) destroy_operation;
  decltype(&cublasLtMatmulDescSetAttribute) set_operation;
  decltype(&cublasLtMatrixLayoutCreate) create_layout;
  decltype(&cublasLtMatrixLayoutDestroy) destroy_layout;
  decltype(&cublasLtMatrixLayoutSetAttribute) set_layout;
  decltype(&cublasLtMatmulPreferenceCreate) create_preference;
  decltype(&cublasLtMatmulPreferenceDestroy) destroy_preference;
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference;
  decltype(&cublasLtMatmulAlgoGetHeuristic) suggest;
  decltype(&cublasLtMatmul) multiply;
};

struct CudnnApi {
  // For the current GPU.
  std::unique_ptr<CudnnLibrary> (*open)(int compute_capability);
};

struct NcclApi {
  // NCCL takes some settings only from the environment. `set_default` leaves alone a variable that the user has set.
  // `impose` overwrites it, or unsets it if the value is null.
  void (*set_default)(const char* variable, const char* value);
  void (*impose)(const char* variable, const char* value);
  decltype(&ncclGetUniqueId) unique_id;
  decltype(&ncclCommInitRankConfig) create;
  decltype(&ncclCommGetAsyncError) state;
  decltype(&ncclCommFinalize) finalize;
  decltype(&ncclCommDestroy) destroy;
  decltype(&ncclCommAbort) abort;
  decltype(&ncclGetErrorString) error_text;
  decltype(&ncclGetLastError) last_error;
  decltype(&ncclGroupStart) group_start;
  decltype(&ncclGroupEnd) group_end;
  decltype(&ncclAllReduce) all_reduce;
  decltype(&ncclReduceScatter) reduce_scatter;
  decltype(&ncclAllGather) all_gather;
  decltype(&ncclReduce) reduce;
  decltype(&ncclBroadcast) broadcast;
  decltype(&ncclSend) send;
  decltype(&ncclRecv) receive;
};

// `api` is usable only if `info.problem` is empty.
template <typename Api>
struct Library {
  LibraryInfo info;
  Api api{};

  const Api& require() const {
    if (!info.problem.empty()) fail_run("{}", info.problem);
    return api;
  }
};

struct Platform {
  RuntimeApi runtime;
  Kernels kernels;
  // Each library is loaded on first use.
  const Library<BlasApi>& (*blas)();
  const Library<CudnnApi>& (*cudnn)();
  const Library<NcclApi>& (*nccl)();
  std::optional<int64_t> (*free_bytes)(const std::string& uuid);
};

const Platform& real_platform();

// The real platform, unless a test has replaced it, which it may do only while no device exists.
const Platform& platform();
void replace_platform(const Platform* replacement);

// In cudnn.cpp, the one file that includes cuDNN's frontend.
const Library<CudnnApi>& real_cudnn();

}  // namespace redco::cuda
