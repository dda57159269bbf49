// Moves a rank's shards of the states in and out of its device, in place or in pieces small enough to stage.
#pragma once

#include "core/runtime/executor.h"

namespace redco {

// These give the elements of one box of a state, row-major: in the state's own dtype, or as floats.
using ByteSource = std::function<void(const Box& piece, std::span<std::byte> bytes)>;
using FloatSource = std::function<void(const Box& piece, std::span<float> values)>;

int loading_threads(const Target& target);

// Shares the rank's shards between threads.
void for_each_shard(const Executor& executor, int threads, const std::function<void(const StateShard&)>& visit);

void load_shard_bytes(Executor& executor, const StateShard& shard, const ByteSource& source);
void load_shard(Executor& executor, const StateShard& shard, const FloatSource& source);

// The piece is a contiguous run of the shard, of at most kStateStagingBytes. Its bytes last until the next read.
std::span<const std::byte> download_piece_bytes(Executor& executor, const StateShard& shard, const Box& piece);
void download_piece(Executor& executor, const StateShard& shard, const Box& piece, std::span<float> values);

// A state's starting values, which depend on the seed, its name and their coordinates alone.
void initialize_shard(Executor& executor, const StateShard& shard, const StateInfo& state, uint64_t seed);

}  // namespace redco
