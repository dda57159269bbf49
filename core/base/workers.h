// Shares independent pieces of work among the cores that this process may use.
#pragma once

#include <functional>

namespace redco {

// Calls `work` once with each index below `count`. If some throw, the one with the lowest index is rethrown.
void for_each_in_parallel(int count, const std::function<void(int index)>& work);

}  // namespace redco
