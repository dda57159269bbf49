#include "backends/cuda/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>

#include "core/base/environment.h"
#include "core/base/file.h"
#include "core/base/host.h"

namespace redco::cuda {
namespace {

std::vector<std::string> places_for(const std::string& file) {
  std::vector<std::string> places{file};
  // Where pip puts them, beside the package that has this program.
  for (const char* package : {"cu13", "cublas", "cudnn", "nccl"})
    places.push_back((own_prefix() / "../../nvidia" / package / "lib" / file).lexically_normal());
  if (const char* home = std::getenv("CUDA_HOME")) places.push_back(fmt::format("{}/lib64/{}", home, file));
  places.push_back("/usr/local/cuda/lib64/" + file);
  places.push_back(Path(REDCO_CUDA_LIBRARY_FOLDER) / file);
  // Where scripts/setup puts them. It is this user's cache, since the builder's may be another's to write in.
  for (const Path& cache : {user_cache_folder(), Path(first_variable({"HOME"})) / ".cache"}) {
    for (const char* package : {"cudnn", "nccl"}) {
      if (cache.is_absolute()) places.push_back(cache / "redco/nvidia/nvidia" / package / "lib" / file);
    }
  }
  return places;
}

std::string version_text(int64_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace

SharedLibrary::SharedLibrary(std::string name, const std::string& file) : info_{.name = std::move(name)} {
  std::string first_error;
  for (const std::string& place : places_for(file)) {
    handle_ = dlopen(place.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) {
      link_map* map = nullptr;
      info_.path = dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : place;
      return;
    }
    const char* error = dlerror();
    if (first_error.empty() && error != nullptr) first_error = error;
  }
  info_.problem =
      fmt::format("{} did not load ({}). Install it, or add its folder to LD_LIBRARY_PATH.", info_.name, first_error);
}

void SharedLibrary::set_version(int64_t version, int64_t oldest) {
  info_.version = version_text(version);
  if (version >= oldest) return;
  info_.problem = fmt::format("{} is {} {}, and redco needs {} or later. Put a newer one's folder in LD_LIBRARY_PATH.",
                              info_.path, info_.name, info_.version, version_text(oldest));
}

void* SharedLibrary::address_of(const char* symbol) {
  if (!usable()) return nullptr;
  void* address = dlsym(handle_, symbol);
  if (address == nullptr)
    info_.problem = fmt::format("{} lacks {}. Install a newer {}.", info_.path, symbol, info_.name);
  return address;
}

}  // namespace redco::cuda
