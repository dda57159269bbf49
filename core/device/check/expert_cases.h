// The cases of Experts and ExpertsGrad.
#pragma once

#include "core/device/check/kernel_case_list.h"

namespace redco {

void add_expert_cases(KernelCaseList& list);

}  // namespace redco
