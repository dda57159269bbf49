// Convolutions by oneDNN.
#pragma once

#include <memory>

#include "core/device/kernel_call.h"

namespace redco::cpu {

// One device's primitives, each made once for its sizes.
class LibraryConvolutions {
 public:
  explicit LibraryConvolutions(int threads);
  ~LibraryConvolutions();

  void prepare(const KernelCall& convolution);

  // False, having done nothing, if oneDNN has no way that fits in the call's workspace.
  bool run(const KernelCall& convolution);

 private:
  class Primitives;

  int threads_;
  std::unique_ptr<Primitives> primitives_;  // made on first use
};

}  // namespace redco::cpu
