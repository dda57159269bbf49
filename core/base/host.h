// This machine's name, for messages about a job that spans several.
#pragma once

#include <filesystem>
#include <string>

namespace redco {

std::string host_name();

// The folder above that of this program.
std::filesystem::path own_prefix();

}  // namespace redco
