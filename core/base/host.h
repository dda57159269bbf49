// This machine's name, for messages about a job that spans several.
#pragma once

#include <string>

namespace redco {

std::string host_name();

}  // namespace redco
