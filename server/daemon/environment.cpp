#include "server/daemon/environment.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

namespace gpumux::server {
namespace {

// Follows links, since ours may be installed by linking to them from a folder of other libraries.
bool is_client_library(const std::string& path) {
  if (std::string_view(path).substr(path.rfind('/') + 1).starts_with("libgpumux_")) return true;
  std::array<char, PATH_MAX> real{};
  if (::realpath(path.c_str(), real.data()) == nullptr) return false;
  const std::string_view file = real.data();
  const size_t name = file.rfind('/') + 1;
  return file.substr(name).starts_with("libcuda") &&
         ::access((std::string(file.substr(0, name)) + "libgpumux_client.so").c_str(), F_OK) == 0;
}

// An empty entry of a search path is the current folder.
bool is_client_folder(const std::string& folder) {
  return is_client_library((folder.empty() ? "." : folder) + "/libcuda.so.1");
}

void drop_entries(Environment& environment, std::string_view name, std::string_view separators,
                  bool (*unwanted)(const std::string&)) {
  const auto variable = environment.find(name);
  if (variable == environment.end()) return;
  const std::string& list = variable->second;
  std::string kept;
  for (size_t start = 0; start <= list.size();) {
    const size_t end = std::min(list.find_first_of(separators, start), list.size());
    if (const std::string entry = list.substr(start, end - start); !unwanted(entry)) kept += entry + ':';
    start = end + 1;
  }
  if (kept.size() > 1) {
    variable->second = kept.substr(0, kept.size() - 1);
  } else {
    environment.erase(variable);
  }
}

}  // namespace

Environment worker_environment(const char* const* variables) {
  Environment environment;
  for (; *variables != nullptr; ++variables) {
    const std::string_view variable = *variables;
    if (const size_t equals = variable.find('='); equals != std::string_view::npos) {
      environment.emplace(variable.substr(0, equals), variable.substr(equals + 1));
    }
  }
  for (const char* name : {"GPUMUX_SERVER", "GPUMUX_INSECURE", "GPUMUX_KEY", "GPUMUX_MEMORY", "GPUMUX_DEVICE",
                           "GPUMUX_GPUS", "GPUMUX_LEASE", "GPUMUX_SHARE", "GPUMUX_LIMIT", "GPUMUX_PRIORITY",
                           "GPUMUX_POOL", "GPUMUX_SMS", "GPUMUX_WAIT", "GPUMUX_SPILL", "GPUMUX_SLICE"}) {
    environment.erase(name);
  }
  environment.erase("NOTIFY_SOCKET");
  drop_entries(environment, "LD_LIBRARY_PATH", ":;", is_client_folder);
  drop_entries(environment, "LD_PRELOAD", ": ", is_client_library);
  drop_entries(environment, "LD_AUDIT", ":", is_client_library);
  return environment;
}

void widen_for_pool(Environment& environment) { environment.try_emplace("CUDA_DEVICE_MAX_CONNECTIONS", "32"); }

}  // namespace gpumux::server
