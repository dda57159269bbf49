#include "core/base/error.h"

namespace redco {

void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args));
}

void throw_internal_error(fmt::string_view format, fmt::format_args args) {
  throw Error(ErrorKind::run_failed,
              fmt::format("internal error: {}. This is a bug in redco; please report it.", fmt::vformat(format, args)));
}

}  // namespace redco
