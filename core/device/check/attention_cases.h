// The kernel cases of attention, in training and in generation.
#pragma once

#include "core/device/check/kernel_case_list.h"

namespace redco {

void add_attention_cases(KernelCaseList& list);
void add_linear_attention_cases(KernelCaseList& list);
void add_cache_cases(KernelCaseList& list);

}  // namespace redco
