// Products of a few rows with a large matrix, as in generation. Reading that matrix is most of their time.
#pragma once

#include "core/device/kernel_call.h"

namespace redco::cpu {

bool is_thin_product(const KernelCall& contract);
void run_thin_product(const KernelCall& contract, int threads);

}  // namespace redco::cpu
