// Named dimensions, and the type of a tensor.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/dtype.h"
#include "core/base/symbol.h"

namespace redco {

// The dimensions that passes know by name: tactics the first four, and LoRA the next, which marks a head.
constexpr const char* kBatchDim = "batch";
constexpr const char* kSequenceDim = "seq";
constexpr const char* kExpertDim = "expert";
constexpr const char* kFeedForwardDim = "ffn";
constexpr const char* kVocabDim = "vocab";

// The rows of a batch, where no tactic is to split them.
constexpr const char* kWholeBatchDim = "all_rows";

struct Dim {
  Symbol name;
  int64_t size = 0;

  bool operator==(const Dim&) const = default;
};

// Outermost first, which is also the order in memory. A name stands at most once.
using Shape = std::vector<Dim>;

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;
};

int64_t element_count(const Shape& shape);
std::vector<int64_t> dense_strides(const Shape& shape);

// The position of the dimension called `name`, or -1.
int find_dim(const Shape& shape, Symbol name);
inline bool has_dim(const Shape& shape, Symbol name) { return find_dim(shape, name) >= 0; }

const Dim& dim_named(const Shape& shape, Symbol name);

Shape concat(Shape outer, const Shape& inner);
Shape without(Shape shape, const Shape& removed);
Shape shared(Shape shape, const Shape& other);  // those of its dimensions that `other` has too
// Whether each of its dimensions is one of `other`'s.
bool is_within(const Shape& shape, const Shape& other);
bool starts_with(const Shape& shape, const Shape& prefix);
bool ends_with(const Shape& shape, const Shape& suffix);
// The same sizes, with `suffix` after each name.
Shape with_suffix(Shape shape, std::string_view suffix);
std::vector<Symbol> names_of(const Shape& shape);

// The dimension of a weight that tensor parallelism is least likely to want. What must stay whole runs along it.
const Dim& steadiest_dim(const Shape& weight);

std::string to_string(const Shape& shape);      // batch=8 seq=128
std::string to_string(const TensorType& type);  // f32[batch=8 seq=128]

}  // namespace redco
