// The socket between the launcher and each of its ranks, and what they say on it.
#pragma once

#include <optional>
#include <string>

#include "cli/launch/posix.h"
#include "core/base/file.h"

namespace redco {

// Holds the socket's path, in the environment of our launcher's ranks.
constexpr const char* kLauncherVariable = "REDCO_LAUNCHER";

// From a rank to the launcher.
struct Report {
  enum class Kind : int {
    attached,  // `number` is the rank
    failed,    // `number` is the ErrorKind, and `text` the message
    exited,    // `number` is the exit code
    hung,      // `text` names the rank that hangs
    training,  // from now on it answers SIGUSR1 by saving
    stopped,   // the job has saved after signal `number`
  };

  Kind kind = Kind::attached;
  int number = 0;
  std::string text;
};

Descriptor listen_at(const Path& path);
Descriptor connect_to(const Path& path);

// Does nothing if the launcher has gone. A very long text is cut short.
void send_report(int channel, const Report& report);

// Nothing once the rank has ended.
std::optional<Report> receive_report(int channel);

// The launcher's one message: its standard output and error, and a file with the payload.
void send_welcome(int channel, int payload_file);

// Takes those streams as this process's own, and returns the payload. Nothing if the launcher has gone.
std::optional<std::string> receive_welcome(int channel);

}  // namespace redco
