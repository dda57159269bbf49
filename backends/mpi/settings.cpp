#include "backends/mpi/settings.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/base/file.h"
#include "core/base/host.h"

namespace redco {
namespace {

std::string variable_for(std::string_view name) { return "OMPI_MCA_" + std::string(name); }

}  // namespace

std::optional<std::string> mpi_setting(std::string_view name) {
  if (const char* value = std::getenv(variable_for(name).c_str())) return value;
  const char* home = std::getenv("HOME");
  if (home == nullptr) return std::nullopt;
  std::optional<std::string> found;
  std::ifstream file(std::string(home) + "/.openmpi/mca-params.conf");
  for (std::string line; std::getline(file, line);) {
    const size_t equals = line.find('=');
    if (equals == std::string::npos) continue;
    line[equals] = ' ';
    std::string key;
    std::string value;
    std::istringstream(line) >> key >> value;
    if (key == name) found = value;
  }
  return found;
}

void suggest_mpi_setting(std::string_view name, const std::string& value) {
  if (!mpi_setting(name)) ::setenv(variable_for(name).c_str(), value.c_str(), 1);
}

std::optional<std::string> adopt_packed_mpi() {
  const Path prefix = own_prefix() / "lib/redco/mpi";
  if (!is_folder(prefix)) return std::nullopt;
  for (const char* variable : {"OPAL_PREFIX", "PMIX_INSTALL_PREFIX"}) ::setenv(variable, prefix.c_str(), 1);
  return prefix / "bin/mpirun";
}

void suggest_one_host_settings() {
  if (!mpi_setting("mtl")) suggest_mpi_setting("pml", "ob1");
  suggest_mpi_setting("btl", "self,vader");
  suggest_mpi_setting("osc", "sm");
  // Containers often forbid reading another process's memory, and each refusal is printed.
  suggest_mpi_setting("btl_vader_single_copy_mechanism", "none");
  ::setenv("HWLOC_PLUGINS_PATH", "", 0);
}

}  // namespace redco
