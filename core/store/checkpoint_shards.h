// A checkpoint's safetensors files. Each holds boxes of the states, and any other box can be read back from them.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "core/store/checkpoint.h"

namespace redco {

// A box of a state's elements.
struct StatePiece {
  std::string state;
  std::vector<int64_t> origin;
  std::vector<int64_t> sizes;
};

bool overlap(const StatePiece& one, const StatePiece& other);

bool is_shard_file(const SavedFile& file);

// Writes one rank's file from start to end.
class ShardWriter {
 public:
  ShardWriter(const Path& checkpoint, int rank, std::span<const StatePiece> pieces);

  // The pieces' elements, in their order and each row-major.
  void append(std::span<const float> values);

  // Waits until all is on the disk.
  SavedFile finish() const;

 private:
  void append_bytes(std::string_view bytes);

  File file_;
  int64_t size_bytes_ = 0;
  int64_t written_bytes_ = 0;
  Checksum checksum_;
};

class ShardReader {
 public:
  // Reads every file's header, and remembers the pieces that are wanted.
  ShardReader(Path checkpoint, const Manifest& manifest, const std::function<bool(const StatePiece&)>& is_wanted);

  // Row-major. Several threads may call it at once.
  void read(const StatePiece& piece, std::span<float> values) const;

 private:
  struct Place {
    StatePiece piece;
    std::string file;
    int64_t start_byte = 0;
  };

  Path checkpoint_;
  std::map<std::string, std::vector<Place>> places_;  // by state
};

}  // namespace redco
