#include "core/store/model_writer.h"

#include <atomic>
#include <set>

#include "core/base/error.h"
#include "core/base/workers.h"

namespace redco {
namespace {

// Small, since each thread holds one while training has all its memory.
constexpr int64_t kCheckedElements = 16 * kKiB;

WeightFiles create(const Path& folder, std::span<const TensorToSave> tensors) {
  create_weight_files(folder, lay_out_weights(with_experts_apart(tensors)));
  return WeightFiles(folder, File::Mode::update);
}

}  // namespace

WeightPiece round_weights(const std::string& tensor, DType dtype, uint64_t seed, const Region& region,
                          std::span<float> values) {
  const TensorRounding rounding(tensor, dtype, seed);
  rounding.round(region, values);
  WeightPiece piece{tensor, region, std::string(values.size() * element_bytes(dtype), '\0'),
                    rounding.checksum(region, values)};
  convert_from_floats(dtype, values.data(), piece.bytes.data(), std::ssize(values));
  return piece;
}

ModelWriter::ModelWriter(const Path& folder, std::span<const TensorToSave> tensors, uint64_t seed)
    : files_(create(folder, tensors)), seed_(seed) {}

void ModelWriter::write(const WeightPiece& piece) {
  const StoredTensor* tensor = files_.find(piece.tensor);
  ensure(tensor != nullptr, "the model has no tensor '{}'", piece.tensor);
  const DType dtype = tensor->dtype.value_or(DType::f32);
  std::vector<float> values(piece.bytes.size() / element_bytes(dtype));
  convert_to_floats(dtype, piece.bytes.data(), values.data(), std::ssize(values));
  files_.write(piece.tensor, piece.region, values);
  checksum_ += piece.checksum;
}

void ModelWriter::finish() const {
  files_.sync();
  const WeightFiles written(files_.folder());
  std::atomic<uint64_t> found = 0;
  for_each_in_parallel(static_cast<int>(written.tensors().size()), [&](int index) {
    const StoredTensor& tensor = written.tensors()[index];
    const TensorRounding rounding(tensor.name, tensor.dtype.value_or(DType::f32), seed_);
    written.read_in_pieces(tensor, kCheckedElements, [&](const Region& region, std::span<float> values) {
      found += rounding.checksum(region, values);
    });
  });
  if (found == checksum_) return;
  fail_run("the weights that were written to {} do not read back as they were. Check that disk, and run this again.",
           files_.folder().string());
}

void CarriedTensors::give(const TensorToSave& tensor, const WeightSink& sink) const {
  if (std::ranges::count(tensors, tensor.name, &TensorToSave::name) > 0) source(tensor, sink);
}

void write_weights(const Path& folder, std::span<const TensorToSave> tensors, uint64_t seed,
                   const WeightSource& source) {
  ModelWriter writer(folder, tensors, seed);
  for_each_in_parallel(static_cast<int>(tensors.size()), [&](int index) {
    const TensorToSave& tensor = tensors[index];
    source(tensor, [&](const Region& region, std::span<float> values) {
      writer.write(round_weights(tensor.name, tensor.dtype, seed, region, values));
    });
  });
  writer.finish();
}

std::vector<TensorToSave> tensors_to_save(std::span<const StoredAs> parameters, DType dtype) {
  std::vector<TensorToSave> tensors;
  std::set<std::string_view> listed;
  for (const StoredAs& stored : parameters) {
    if (listed.insert(stored.tensor).second)
      tensors.push_back({stored.tensor, saved_dtype(stored, dtype), stored.tensor_sizes});
  }
  return tensors;
}

}  // namespace redco
