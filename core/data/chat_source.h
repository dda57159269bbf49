// Finds a model's chat template among its files.
#pragma once

#include "core/data/dataset_types.h"

namespace redco {

// From a model's folder, a file of Jinja, or a JSON file with a `chat_template`. Its text is empty if there is none.
ChatTemplateSource read_chat_template(const Path& path);

}  // namespace redco
