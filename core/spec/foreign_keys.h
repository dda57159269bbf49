// The keys of other trainers: transformers, TRL, PEFT, Accelerate, DeepSpeed, Megatron, axolotl, LLaMA-Factory and
// torchtune.
#pragma once

#include <cstdint>
#include <string_view>

namespace redco {

struct ForeignKey {
  // How its value is carried into a job for redco.
  enum class Port : uint8_t {
    copy,
    by_rule,  // see porting.cpp
    drop,     // it changes nothing that is learned
    lose,     // it has no counterpart, which the user must hear if it is on
  };

  std::string_view theirs;  // keys, with spaces between them; a * stands for any text
  std::string_view ours;    // the key to write instead, if there is one
  std::string_view detail;  // follows our key, or says why there is none
  Port port = Port::copy;
};

const ForeignKey* find_foreign_key(std::string_view name);

}  // namespace redco
