#include "cli/server_checks.h"

#include <dlfcn.h>
#include <library_types.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "cli/child.h"
#include "cli/copier.h"
#include "cli/figures.h"
#include "cli/report.h"
#include "wire/library_call.h"
#include "wire/protocol.h"
#include "wire/size.h"

namespace gpumux::cli {
namespace {

// The seconds of each run, in rising order: at least `least` runs, and more while they are quick.
template <class Timed>
std::vector<double> time_runs(size_t least, size_t most, const Timed& timed) {
  constexpr double kEnough = 0.2;
  std::vector<double> times;
  for (double spent = 0; times.size() < least || (times.size() < most && spent < kEnough); spent += times.back())
    times.push_back(timed());
  std::ranges::sort(times);
  return times;
}

// Asks the server's copy of a library, through the front door at `path`.
Result<std::string> served_version(const wire::library::Library& library, const std::string& path, LibraryLog& log) {
  const std::string_view soname = library.soname;
  const std::string_view major = soname.substr(soname.rfind('.') + 1);
  const std::string_view file = soname.substr(0, soname.find('.'));
  const std::string symbol = text("{}GetProperty", file.substr(std::string_view("lib").size()));
  const auto door = load_library(path);
  if (!door) return tl::unexpected(door.error());
  auto* get_property = reinterpret_cast<int (*)(libraryPropertyType, int*)>(::dlsym(*door, symbol.c_str()));
  if (get_property == nullptr) return fail("{} has no {}", path, symbol);

  std::array<int, 3> parts{};
  for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
    if (const int status = get_property(part, &parts.at(part)); status != 0)
      return fail("{}", log.take_or(text("{} gave {}", symbol, status)));
  }
  const std::string version = text("{}.{}.{}", parts[0], parts[1], parts[2]);
  if (text("{}", parts[0]) == major) return version;
  return fail("the server's is version {}, and this client needs major version {} of {}", version, major,
              library.package);
}

}  // namespace

Result<std::string> compare_versions(const std::optional<wire::Address>& server) {
  const auto report = fetch_report(server);
  if (!report) return tl::unexpected(report.error());
  const auto view = client::query_view();
  const std::string release = view && !view->driver_release.empty() ? " " + view->driver_release : "";
  constexpr int kMajor = CUDA_VERSION / 1000;
  const std::string lines =
      text("client: gpumux {}, protocol {}, for CUDA {}.{}\nserver: gpumux {}, protocol {}, {}driver{} for CUDA {}",
           GPUMUX_VERSION, wire::kVersion, kMajor, CUDA_VERSION % 1000 / 10, report->version, report->protocol,
           report->simulated ? "simulated " : "", release, report->driver_version);
  if (std::strtol(report->driver_version.c_str(), nullptr, 10) >= kMajor) return lines;
  return fail("{}\nPrograms built with CUDA {} need a driver for it: update the server's, or use an older toolkit.",
              lines, kMajor);
}

Result<std::string> measure_round_trip(const std::string& path) {
  return Driver::start(path).and_then([](Driver&& driver) {
    Copier copier(driver, sizeof(uint32_t));
    copier.upload();
    const auto times = time_runs(3, 201, [&] { return copier.download(); });
    return copier.check().map([&] {
      return text("{} (the median of {} small downloads, from {} to {})", format_time(times[times.size() / 2]),
                  times.size(), format_time(times.front()), format_time(times.back()));
    });
  });
}

Result<std::string> measure_bandwidth(const std::string& path) {
  // The size grows until a copy is long beside the round trip, so the link's speed does not decide how long this is.
  constexpr double kLongCopy = 0.25;
  constexpr double kRoundTrips = 4;
  constexpr double kLongestSeries = 10;
  constexpr size_t kLargest = 32 * MiB;
  auto driver = Driver::start(path);
  if (!driver) return tl::unexpected(driver.error());
  double round_trip = 0;
  {
    Copier copier(*driver, 1);
    round_trip = time_runs(2, 3, [&] { return copier.upload(); }).front();
  }
  std::string finding;
  const double long_enough = kLongCopy + kRoundTrips * round_trip;
  const double end = seconds_now() + kLongestSeries;
  for (size_t size = 16 * KiB;;) {
    Copier copier(*driver, size);
    const double up = time_runs(1, 3, [&] { return copier.upload(); }).front();
    const double down = time_runs(1, 3, [&] { return copier.download(); }).front();
    if (const auto copied = copier.check(); !copied) {
      // A small quota only ends the series.
      if (copied.error().status == CUDA_ERROR_OUT_OF_MEMORY && !finding.empty()) break;
      return tl::unexpected(copied.error());
    }
    const auto bytes = static_cast<double>(size);
    finding = text("{} up, {} down (copies of {} that do not compress)", format_bandwidth(bytes / up),
                   format_bandwidth(bytes / down), wire::format_size(size));
    const double slower = std::max(up, down);
    if (size == kLargest || slower > long_enough || seconds_now() > end) break;
    size = std::min(kLargest, size * (slower < long_enough / 2 ? 4 : 2));
  }
  return finding;
}

Result<std::string> compare_libraries(const Installation& installation) {
  LibraryLog log;
  auto driver = Driver::start(installation.library(kDriverLibrary));
  if (!driver) return fail("{}", log.take_or(driver.error().message));
  int driver_version = 0;
  GPUMUX_DRIVE(*driver, cuDriverGetVersion, &driver_version);
  std::string lines;
  bool all = true;
  for (const auto functions : wire::library::all_functions()) {
    const wire::library::Library& library = *functions.front()->library;
    const std::string path = installation.library(library.soname);
    if (::access(path.c_str(), F_OK) != 0) continue;
    const auto version = served_version(library, path, log);
    if (!version && !library.suits(driver_version)) continue;
    lines += text("{}{}: {}", lines.empty() ? "" : "\n", library.soname,
                  version ? "yes, " + *version : "no; " + version.error().message);
    all = all && version;
  }
  if (lines.empty()) return fail("this client has no front door of a library in {}", installation.client);
  if (all) return lines;
  return fail("{}\nOnly programs that call such a library need it.", lines);
}

}  // namespace gpumux::cli
