// Where a server finds NVIDIA's libraries.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "wire/library_call.h"

namespace gpumux::wire {

// Looks in GPUMUX_LIBRARY_PATH; or if that is empty, in LD_LIBRARY_PATH, toolkits, the system's folders and Python
// environments. It passes over gpumux's own replacements.
std::optional<std::string> find_library(std::string_view soname);

// How to supply one that was not found.
// It names the package's build for an older driver, if `driver_version` is not 0 and needs that.
std::string advice_for_missing(const library::Library& library, int driver_version);

}  // namespace gpumux::wire
