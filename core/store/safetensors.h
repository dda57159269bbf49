// The safetensors format: its headers and its index of shards, parsed and laid out.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/dtype.h"
#include "core/base/file.h"

namespace redco {

constexpr std::string_view kWeightsName = "model.safetensors";
constexpr std::string_view kWeightsIndexName = "model.safetensors.index.json";
constexpr int64_t kMaxShardBytes = 5'000'000'000;

struct StoredTensor {
  std::string name;
  std::optional<DType> dtype;  // none unless it is fp32, bf16 or fp16
  std::string format_dtype;    // as the file spells it: F32, BOOL, I64
  std::vector<int64_t> shape;
  int64_t start_byte = 0;  // from the start of the file
  int64_t size_bytes = 0;
};

// Unlike `tensor.dtype`, this gives the integer types that redco has too.
std::optional<DType> any_dtype_of(const StoredTensor& tensor);

std::string_view format_dtype_of(DType dtype);

// All the bytes of a file that come before these tensors, which follow each other.
std::string safetensors_header(std::span<const StoredTensor> tensors);

// A file's tensors, in file order. They must cover the bytes after the header exactly.
std::vector<StoredTensor> read_safetensors_header(const File& file);

// The name of each tensor's file, which lies beside the index.
std::map<std::string, std::string> read_safetensors_index(const Path& path);

struct TensorToSave {
  std::string name;
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
};

struct ShardLayout {
  std::string name;
  std::string header;      // all the bytes before the first tensor
  int64_t size_bytes = 0;  // with the header
};

struct WeightLayout {
  std::vector<ShardLayout> shards;
  std::string index;  // empty for a single file
};

// Fills shards in the given order; within one, wider dtypes come first. A tensor is never split, so one above the limit
// has a shard to itself. An adapter's tensors, known by their names, all go in its one file.
WeightLayout lay_out_weights(std::span<const TensorToSave> tensors, int64_t max_shard_bytes = kMaxShardBytes);

}  // namespace redco
