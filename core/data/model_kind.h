// How a model reads its examples, which decides the tasks that it suits.
#pragma once

#include <cstdint>

namespace redco {

enum class ModelKind : uint8_t { decoder, encoder, encoder_decoder, vision, module };

}  // namespace redco
