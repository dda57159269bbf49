#include "core/runtime/state_pieces.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "core/base/hash.h"
#include "core/base/overloaded.h"
#include "core/base/random.h"
#include "core/plan/footprint.h"

namespace redco {
namespace {

constexpr int64_t kPieceElements = kStateStagingBytes / sizeof(float);

using RowFiller = std::function<void(std::span<const int64_t> coordinates, Range columns, float* row)>;

FloatSource by_rows(const RowFiller& fill_row) {
  return [fill_row](const Box& piece, std::span<float> values) {
    const Range columns = piece.back();
    std::vector<int64_t> coordinates(piece.size() - 1);
    for (int64_t row = 0; row < std::ssize(values) / columns.size; ++row) {
      int64_t rest = row;
      for (size_t dim = coordinates.size(); dim-- > 0; rest /= piece[dim].size) {
        coordinates[dim] = piece[dim].begin + rest % piece[dim].size;
      }
      fill_row(coordinates, columns, &values[row * columns.size]);
    }
  };
}

}  // namespace

int loading_threads(const Target& target) {
  return target.backend == Backend::cpu ? target.threads : kGpuLoadingThreads;
}

void for_each_shard(const Executor& executor, int threads, const std::function<void(const StateShard&)>& visit) {
  const std::vector<StateShard>& shards = executor.program().states;
  std::atomic<size_t> next = 0;
  const auto take_shards = [&] {
    for (size_t index = next++; index < shards.size(); index = next++) visit(shards[index]);
  };
  std::vector<std::future<void>> others;
  for (int thread = 1; thread < threads; ++thread) others.push_back(std::async(std::launch::async, take_shards));
  take_shards();
  for (std::future<void>& other : others) other.get();
}

void load_shard_bytes(Executor& executor, const StateShard& shard, const ByteSource& source) {
  const int64_t count = element_count(shard.box);
  if (count == 0) return;
  if (std::byte* on_host = executor.state_on_host(shard)) {
    return source(shard.box, {on_host, static_cast<size_t>(count * element_bytes(shard.dtype))});
  }
  std::vector<std::byte> bytes;
  for_each_run(shard.box, kPieceElements, [&](const Box& piece) {
    bytes.resize(element_count(piece) * element_bytes(shard.dtype));
    source(piece, bytes);
    executor.upload_state(shard, offset_within(piece, shard.box), bytes);
  });
}

void load_shard(Executor& executor, const StateShard& shard, const FloatSource& source) {
  std::vector<float> values;
  load_shard_bytes(executor, shard, [&](const Box& box, std::span<std::byte> bytes) {
    if (shard.dtype == DType::f32)
      return source(box, {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)});
    for_each_run(box, kPieceElements, [&](const Box& piece) {
      values.resize(element_count(piece));
      source(piece, values);
      convert_from_floats(shard.dtype, values.data(), &bytes[offset_within(piece, box) * element_bytes(shard.dtype)],
                          std::ssize(values));
    });
  });
}

std::span<const std::byte> download_piece_bytes(Executor& executor, const StateShard& shard, const Box& piece) {
  const int64_t first = offset_within(piece, shard.box);
  const int64_t width = element_bytes(shard.dtype);
  const std::byte* on_host = executor.state_on_host(shard);
  if (on_host == nullptr) return executor.download_state(shard, first, element_count(piece));
  return {on_host + first * width, static_cast<size_t>(element_count(piece) * width)};
}

void download_piece(Executor& executor, const StateShard& shard, const Box& piece, std::span<float> values) {
  convert_to_floats(shard.dtype, download_piece_bytes(executor, shard, piece).data(), values.data(),
                    std::ssize(values));
}

void initialize_shard(Executor& executor, const StateShard& shard, const StateInfo& state, uint64_t seed) {
  const auto start_constant = [&](const ConstantInit& start) {
    // The arena is allocated as zeros. Host pages are written anyway: one that is read first would fault twice.
    if (start.value == 0 && executor.state_on_host(shard) == nullptr) return;
    load_shard(executor, shard, [&](const Box&, std::span<float> values) { std::ranges::fill(values, start.value); });
  };
  const auto start_normal = [&](const NormalInit& start) {
    const uint64_t state_key = fold(random_key(seed, RandomUse::initial_weights), hash_bytes(state.name));
    load_shard(executor, shard, by_rows([&](std::span<const int64_t> coordinates, Range columns, float* row) {
                 uint64_t key = state_key;
                 for (const int64_t coordinate : coordinates) key = fold(key, coordinate);
                 fill_normal(key, columns.begin, columns.size, row);
                 const float scale = !coordinates.empty() && coordinates[0] == start.zero_row ? 0 : start.deviation;
                 for (int64_t column = 0; column < columns.size; ++column) row[column] *= scale;
               }));
  };
  const auto start_formula = [&](const FormulaInit& start) {
    load_shard(executor, shard, by_rows([&](std::span<const int64_t> coordinates, Range columns, float* row) {
                 std::vector<int64_t> at(coordinates.begin(), coordinates.end());
                 for (at.push_back(columns.begin); at.back() < columns.end(); ++at.back()) *row++ = start.element(at);
               }));
  };
  std::visit(Overloaded{start_constant, start_normal, start_formula}, state.start);
}

}  // namespace redco
