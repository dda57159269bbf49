# Run by every build, as `cmake -P`: writes OUTPUT, which defines what cli/version.h declares, if the commit or the rest has changed.

# `git archive` fills this in.
set(commit "$Format:%h$")
if(EXISTS ${SOURCE}/.git)
  execute_process(COMMAND git -C ${SOURCE} describe --always --dirty --exclude=*
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT commit MATCHES "^[0-9a-f]+")
  set(commit unknown)
endif()

file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
#include "cli/version.h"

const char* redco::version_text() {
  return "redco @VERSION@\ncommit: @commit@\nback ends: @BACK_ENDS@";
}

const char* redco::build_name() { return "@VERSION@, commit @commit@"; }
]])
