#include "wire/library_path.h"

#include <glob.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "wire/text.h"

namespace gpumux::wire {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<std::string>;

Folders entries_of(const char* variable) {
  const char* setting = std::getenv(variable);
  Folders entries;
  for (std::string_view rest = setting != nullptr ? setting : ""; !rest.empty();) {
    const std::string_view entry = rest.substr(0, rest.find(':'));
    if (!entry.empty()) entries.emplace_back(entry);
    rest.remove_prefix(std::min(rest.size(), entry.size() + 1));
  }
  return entries;
}

// `root` is taken as it is spelled.
void add_matches(Folders& folders, const std::string& root, std::string_view pattern) {
  std::string escaped;
  for (const char c : root) {
    if (std::string_view("*?[\\").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  glob_t found{};
  if (::glob((escaped + std::string(pattern)).c_str(), 0, nullptr, &found) == 0)
    folders.insert(folders.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
  ::globfree(&found);
}

Folders search_path() {
  if (Folders chosen = entries_of("GPUMUX_LIBRARY_PATH"); !chosen.empty()) return chosen;
  // Wheels come first, as in a framework's own process: it refuses a cuDNN that is older than the one it came with.
  Folders folders;
  Folders prefixes = entries_of("VIRTUAL_ENV");
  for (const std::string& bin : entries_of("PATH")) prefixes.push_back(bin + "/..");
  for (const std::string& home : entries_of("HOME")) prefixes.push_back(home + "/.local");
  for (const std::string& prefix : prefixes) add_matches(folders, prefix, "/lib/python3*/*-packages/nvidia/*/lib");

  for (std::string& folder : entries_of("LD_LIBRARY_PATH")) folders.push_back(std::move(folder));
  for (const std::string& home : entries_of("CUDA_HOME")) add_matches(folders, home, "/lib*");
  for (const char* pattern : {"/usr/local/cuda/lib*", "/usr/local/cuda-*/lib*", "/usr/lib/*-linux-gnu", "/usr/lib64"})
    add_matches(folders, {}, pattern);
  return folders;
}

}  // namespace

std::optional<std::string> find_library(std::string_view soname) {
  for (const std::string& folder : search_path()) {
    std::error_code error;
    const fs::path file = fs::canonical(fs::path(folder) / soname, error);
    if (!error && !fs::exists(file.parent_path() / "libgpumux_client.so", error)) return file;
  }
  return std::nullopt;
}

std::string advice_for_missing(const library::Library& library, int driver_version) {
  std::string package = library.package;
  if (const int major = driver_version / 1000; major != 0 && major < library.newest)
    package = text("{}-cu{}", package.substr(0, package.find("-cu1")), major);
  return text(
      "Install it on the GPU's host, for example with `pip install {}`, or name its folder in the server's "
      "GPUMUX_LIBRARY_PATH",
      package);
}

}  // namespace gpumux::wire
