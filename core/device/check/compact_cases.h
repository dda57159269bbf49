// The cases of the ops for states that are kept in few bits.
#pragma once

#include "core/device/check/kernel_case_list.h"

namespace redco {

void add_compact_cases(KernelCaseList& list);

}  // namespace redco
