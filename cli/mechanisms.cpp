#include "cli/mechanisms.h"

#include "cli/checklist.h"

namespace gpumux::cli {
namespace {

using Abilities = server::Snapshot::Abilities;

// Each of these three gives a remark, or why the device cannot.
Result<std::string> spill(const Abilities& device) {
  if (device.integrated) return "it shares the host's memory, so spill borrows what is promised to nobody";
  if (!device.maps_host) return fail("its driver cannot map host memory at device addresses");
  return "";
}

Result<std::string> swap(const Abilities& device) {
  if (device.integrated) return fail("it shares the host's memory, so swap gains nothing");
  if (!device.maps_memory) return fail("its driver has no virtual memory calls");
  return "";
}

Result<std::string> managed(const Abilities& device) {
  if (device.integrated) return fail("it shares the host's memory, so paging gains nothing");
  if (!device.pages) return fail("its driver does not page managed memory");
  return device.has_hmm ? "in system memory, since it has HMM" : "in unified memory";
}

void list(const char* name, Result<std::string> (*judge)(const Abilities&), std::span<const NamedAbilities> devices) {
  if (devices.empty()) return Checklist::skip(name, "it needs a server, or a GPU on this host");
  std::string lines;
  bool everywhere = true;
  for (const auto& [device, abilities] : devices) {
    const auto verdict = judge(abilities);
    const std::string& remark = verdict ? *verdict : verdict.error().message;
    lines += text("{}{}: {}{}{}", lines.empty() ? "" : "\n", device, verdict ? "yes" : "no", remark.empty() ? "" : "; ",
                  remark);
    everywhere = everywhere && verdict;
  }
  Checklist::mention(name, everywhere ? Result<std::string>(lines) : fail("{}", lines), "");
}

}  // namespace

void list_mechanisms(std::span<const NamedAbilities> devices) {
  list("spill", spill, devices);
  list("swap", swap, devices);
  list("managed", managed, devices);
}

}  // namespace gpumux::cli
