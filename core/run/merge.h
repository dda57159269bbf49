// Folds an adapter into its base's weights.
#pragma once

#include "core/hub/settings.h"
#include "core/store/checkpoint_export.h"

namespace redco {

// Creates `folder`, with a whole model whose type is by default the base's. `module` is the .pt2 file, if the
// adapter's base is only weights for one.
void merge_adapter(const Path& adapter, const Path& module, const Path& folder, const WeightFormat& format,
                   const HubSettings& hub);

}  // namespace redco
