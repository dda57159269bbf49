// Folds an adapter into its base's weights.
#pragma once

#include "core/store/hub_settings.h"

namespace redco {

// Writes a whole model into `folder`, which gets its name only once it is whole.
void merge_adapter(const Path& adapter, const Path& folder, const HubSettings& hub);

}  // namespace redco
