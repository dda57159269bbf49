// A library opened at run time, so that the program starts on a machine without it.
#pragma once

#include <string>

#include "backends/cuda/cuda_device.h"

namespace redco::cuda {

// It stays loaded until the process ends.
class SharedLibrary {
 public:
  // Looks where the loader does, then in the CUDA toolkit, and last where this build found its libraries.
  SharedLibrary(std::string name, const std::string& file);

  // A function that is missing becomes the library's problem.
  template <typename Function>
  void find(Function*& function, const char* symbol) {
    function = reinterpret_cast<Function*>(address_of(symbol));
  }

  // For a number written as major * 10000 + minor * 100 + patch. One below `oldest` becomes the library's problem.
  void set_version(int64_t version, int64_t oldest);

  bool usable() const { return info_.problem.empty(); }
  const LibraryInfo& info() const { return info_; }
  void* handle() const { return handle_; }

 private:
  void* address_of(const char* symbol);

  LibraryInfo info_;
  void* handle_ = nullptr;
};

}  // namespace redco::cuda
