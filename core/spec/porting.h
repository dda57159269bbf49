// Rewrites another trainer's job in redco's keys, for the error that refuses it.
#pragma once

#include "core/spec/yaml.h"

namespace redco {

// Whether so many of a job file's keys are another trainer's that it was written for one.
bool is_foreign_job(const YamlNode& root);

// The job, indented, and then all that it does not carry over exactly.
std::string describe_port(const YamlNode& root);

}  // namespace redco
