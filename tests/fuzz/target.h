// What the fuzz targets share. A parser may refuse its input as bad; anything else that goes wrong is a finding.
#pragma once

#include <string_view>

#include "core/base/file.h"

namespace redco {

// Each target defines this.
void parse(std::string_view input);

// Writes a file in a folder that lasts as long as the process, and returns its path.
Path write_input(const Path& name, std::string_view contents);

}  // namespace redco
