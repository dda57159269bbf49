// Defaults for Open MPI's run-time parameters, which give way to the user's own.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace redco {

// From the environment, which is also where mpirun puts its flags, or else from ~/.openmpi/mca-params.conf.
std::optional<std::string> mpi_setting(std::string_view name);

// Sets a parameter in this process's environment, unless the user has given it a value.
void suggest_mpi_setting(std::string_view name, const std::string& value);

// For a job on one host: keeps Open MPI from probing network cards and GPUs as it starts.
void suggest_one_host_settings();

// If Open MPI came packed with this program, tells it where it now lies, and gives its mpirun. Call it before MPI
// starts.
std::optional<std::string> adopt_packed_mpi();

}  // namespace redco
