// What tasks have in common.
#pragma once

#include "core/spec/spec.h"

namespace redco {

constexpr bool takes_classes(TaskKind task) {
  return task == TaskKind::classification || task == TaskKind::image_classification;
}

constexpr bool generates(TaskKind task) { return task == TaskKind::causal_lm || task == TaskKind::seq2seq; }

}  // namespace redco
