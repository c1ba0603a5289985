// gpumux doctor: checks each thing that a client or a server needs, and says what to do about it.
#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include "cli/commands.h"
#include "cli/driver.h"
#include "cli/inspect.h"
#include "cli/installation.h"
#include "cli/mechanisms.h"
#include "cli/probes.h"
#include "cli/report.h"
#include "cli/server_checks.h"
#include "client-lib/transport/plugin_loader.h"
#include "server/daemon/inventory.h"
#include "wire/library_call.h"
#include "wire/library_path.h"

namespace gpumux::cli {
namespace {

constexpr std::string_view kReinstall = "Run `make build`, or install gpumux again.";

Result<std::string> check_libraries(const Installation& installation, std::initializer_list<const char*> names) {
  if (const auto usable = installation.check_client_path(); !usable) return tl::unexpected(usable.error());
  std::string loaded;
  for (const char* name : names) {
    auto finding = isolated([&] { return load_library(installation.library(name)).map([](void*) { return ""; }); });
    if (!finding) return finding;
    loaded += text("{}{}", loaded.empty() ? "" : ", ", name);
  }
  return text("{} in {}", loaded, installation.client);
}

Result<std::string> list_cards(const server::Inventory& inventory) {
  if (inventory.devices.empty()) return fail("none: {}", inventory.absence);
  std::string lines = text("driver for CUDA {}", server::format_driver_version(inventory.driver_version));
  for (size_t i = 0; i < inventory.devices.size(); ++i) {
    const server::Device& card = inventory.devices[i];
    lines += text("\n{}: {}, {}, {}", i, card.name, wire::format_size(card.memory), card.uuid);
  }
  return lines;
}

void list_server_libraries(int driver_version) {
  for (const auto functions : wire::library::all_functions()) {
    const wire::library::Library& library = *functions.front()->library;
    const auto path = wire::find_library(library.soname);
    if (!path && !library.suits(driver_version)) continue;
    Checklist::mention(library.soname, path ? Result<std::string>(*path) : fail("not found; only a server needs it"),
                       wire::advice_for_missing(library, driver_version) + ".");
  }
}

// Returns this host's cards.
server::Inventory check_serving(const Installation& installation) {
  const server::WorkerCommand command = server::worker_command(installation.libexec, {});
  const auto inventory = server::take_inventory(command);
  if (Checklist::mention("worker", inventory.map([&](const auto&) { return command.arguments.front(); }),
                         text("Only `gpumux serve` needs it. {}", kReinstall))) {
    Checklist::mention("GPUs on this host", list_cards(*inventory),
                       "A client needs none. To serve from here without one, use `gpumux serve --device sim`.");
    return *inventory;
  }
  Checklist::skip("GPUs on this host", "it needs the worker");
  return {};
}

constexpr std::array kChecksAsClient{"end to end", "round trip", "bandwidth", "server libraries"};

void check_as_client(const Installation& installation, Checklist& list) {
  constexpr std::string_view kSeeLog = "The server's log may say more.";
  const auto& [end_to_end, round_trip, bandwidth, libraries] = kChecksAsClient;
  const std::string driver = installation.library(kDriverLibrary);
  if (!list.require(end_to_end, isolated([&] { return copy_through(driver); }), kSeeLog)) {
    for (const char* name : {round_trip, bandwidth, libraries}) Checklist::skip(name, "it needs a client that works");
    return;
  }
  // Each check is a client, whose place the server may not yet have taken back from the one before.
  ::setenv("GPUMUX_WAIT", "5s", 1);
  Checklist::mention(round_trip, isolated([&] { return measure_round_trip(driver); }), kSeeLog);
  Checklist::mention(bandwidth, isolated([&] { return measure_bandwidth(driver); }), kSeeLog);
  Checklist::mention(libraries, isolated([&] { return compare_libraries(installation); }), "");
}

// The server's devices, and then those of this host that it does not offer.
std::vector<NamedAbilities> abilities_of(const std::vector<Report::Device>& served,
                                         const std::vector<server::Device>& cards) {
  std::vector<NamedAbilities> all;
  all.reserve(served.size() + cards.size());
  for (const Report::Device& device : served)
    all.push_back({text("the server's device {}", device.index), device.abilities});
  for (size_t i = 0; i < cards.size(); ++i) {
    const server::Device& card = cards[i];
    if (std::ranges::find(served, card.uuid, &Report::Device::uuid) != served.end()) continue;
    all.push_back(
        {text("this host's GPU {}", i), {card.integrated, card.maps_host, card.pages, card.has_hmm, card.maps_memory}});
  }
  return all;
}

}  // namespace

int doctor_path(const std::string& path) {
  Checklist list;
  const auto inspected =
      find_installation().and_then([&](const Installation& installation) { return inspect(path, installation, list); });
  if (!inspected) return complain(inspected.error(), kUsage);
  std::puts(list.failed() ? "\nWhat is marked FAIL would not work under gpumux."
                          : "\nNothing in its files keeps it from working under gpumux.");
  return list.failed() ? kFailure : 0;
}

int doctor(const ServerOptions& options) {
  const auto server = select_server(options);
  if (!server) return complain(server.error(), kUsage);
  const auto installation = find_installation();
  if (!installation) return complain(installation.error(), kFailure);
  std::signal(SIGCHLD, SIG_DFL);
  // A refusal says more than a probe that ran out of time in the queue.
  ::unsetenv("GPUMUX_WAIT");

  Checklist list;
  const bool loadable =
      list.require("client libraries", check_libraries(*installation, {kDriverLibrary, "libcudart.so.13"}), kReinstall);
  list.require("loader modules", check_libraries(*installation, {kPreloadModule, kAuditModule}), kReinstall);
  const auto plugin = isolated([] { return client::load_net_plugin().map([](const auto*) { return "it loads"; }); });
  if (server->value_or(wire::Address{}).scheme == wire::Address::Scheme::tcp) {
    list.require("network plug-in", plugin, kReinstall);
  } else {
    Checklist::mention("network plug-in", plugin, text("Only a tcp:// server needs it. {}", kReinstall));
  }
  const server::Inventory own = check_serving(*installation);
  list_server_libraries(own.driver_version);
  const bool reachable = list.require("server", isolated([&] { return describe_server(*server); }), "");
  if (reachable) {
    Checklist::mention("versions", isolated([&] { return compare_versions(*server); }), "");
  } else {
    Checklist::skip("versions", "it needs a server");
  }
  if (loadable && reachable) {
    check_as_client(*installation, list);
  } else {
    for (const char* name : kChecksAsClient)
      Checklist::skip(name, loadable ? "it needs a server" : "it needs the client libraries");
  }
  // This may load the network plug-in, so it comes after the checks that fork.
  const Report report = reachable ? fetch_report(*server).value_or(Report{}) : Report{};
  list_mechanisms(abilities_of(report.devices, own.devices));
  std::puts(list.failed() ? "\nA client would not work here." : "\nA client works here.");
  return list.failed() ? kFailure : 0;
}

}  // namespace gpumux::cli
