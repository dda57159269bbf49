// Merges a job file and the command line's overrides into one setting for each key.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "core/spec/mistakes.h"
#include "core/spec/values.h"

namespace redco {

// By dotted key. An alias stands under the key that it is another name for, and a key set to null is absent.
using Settings = std::map<std::string, Setting, std::less<>>;

// Notes unknown and repeated keys, and refuses a job for another trainer. The values are not looked at.
Settings gather_settings(const std::optional<Path>& file, std::span<const std::string> overrides, Mistakes& mistakes);
Settings gather_settings(std::string_view yaml);

}  // namespace redco
