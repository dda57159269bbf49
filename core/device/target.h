// What the compiler needs to know of a device, without having one.
#pragma once

#include <cstdint>
#include <string_view>

namespace redco {

enum class Backend : uint8_t { cpu, cuda };

constexpr std::string_view name_of(Backend backend) { return backend == Backend::cpu ? "cpu" : "cuda"; }

struct Target {
  Backend backend = Backend::cpu;
  int threads = 1;             // of one CPU rank
  int compute_capability = 0;  // of a GPU: 90 for an H100
  bool deterministic = false;  // whether libraries must repeat bit for bit too
};

}  // namespace redco
