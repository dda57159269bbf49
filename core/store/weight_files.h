// The weights in a model's folder, read and written a region at a time.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/array.h"
#include "core/base/file.h"
#include "core/store/joined_tensors.h"
#include "core/store/region.h"
#include "core/store/safetensors.h"

namespace redco {

// It shows joined tensors in the place of their pieces. The const methods may be called from several threads.
// ModelWriter is what saves a model.
class WeightFiles {
 public:
  // Opens an adapter's file or model.safetensors, or else the shards that the index names, and checks every header.
  // In the place of a folder it takes a file with a module's state_dict, and shows integers in that as floats.
  explicit WeightFiles(Path folder, File::Mode mode = File::Mode::read);

  const Path& folder() const { return folder_; }
  std::span<const StoredTensor> tensors() const { return tensors_; }

  // Null if there is no such tensor.
  const StoredTensor* find(std::string_view name) const;

  // The floats are dense, and row-major over the region's sizes. A tensor that is missing, or not of a
  // floating-point type, is bad input.
  void read(std::string_view name, const Region& region, std::span<float> target) const;
  void write(std::string_view name, const Region& region, std::span<const float> source) const;

  // All of a floating-point tensor, in file order.
  void read_in_pieces(const StoredTensor& tensor, int64_t most_elements,
                      const std::function<void(const Region& region, std::span<float> values)>& visit) const;

  // If the tensor is stored in NF4, in blocks and groups of the usual sizes.
  std::optional<Nf4Scales> nf4_scales(std::string_view name) const;

  // Also drops the files from the kernel's cache, so that the next read shows what the disk has.
  void sync() const;

 private:
  struct Entry {
    StoredTensor tensor;
    size_t file = 0;
    std::optional<JoinedTensor::Kind> kind;  // if it is joined from other entries
    std::vector<size_t> pieces;
    std::shared_ptr<const FourBitTensor> four_bits;
    std::optional<Array> array;  // if it is of a state_dict
  };

  void open_all(File::Mode mode);
  void open_state_dict();
  void open(const Path& path, File::Mode mode);
  void join_tensors();
  const Entry& checked_entry(std::string_view name, const Region& region, int64_t floats) const;
  ReadPiece piece_reader(const Entry& entry) const;
  void read_entry(const Entry& entry, const Region& region, std::span<float> target) const;
  void write_entry(const Entry& entry, const Region& region, std::span<const float> source) const;

  Path folder_;
  std::vector<File> files_;
  std::vector<Entry> entries_;
  std::map<std::string, size_t, std::less<>> places_;  // of the entries that are shown
  std::vector<StoredTensor> tensors_;                  // those again, in order
};

// A digest of the first elements of each tensor, which any training changes.
std::string sampled_digest(const WeightFiles& files);

// Creates the folder and the files, with their headers and at their full size.
void create_weight_files(const Path& folder, const WeightLayout& layout);

}  // namespace redco
