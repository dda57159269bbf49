// The cases of the ops that only users' own modules have.
#pragma once

#include "core/device/check/kernel_case_list.h"

namespace redco {

void add_module_cases(KernelCaseList& list);

}  // namespace redco
