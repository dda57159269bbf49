// Catches an Error so that a test can match its message.
#pragma once

#include <functional>
#include <string>

#include "core/base/error.h"

namespace redco {

// The message of the error that `action` throws. The test fails if it throws none, or one of another kind.
std::string error_of(const std::function<void()>& action, ErrorKind kind = ErrorKind::bad_input);

}  // namespace redco
