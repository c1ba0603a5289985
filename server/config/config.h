// What the operator has set, in a file or on the command line. docs/configuration.md lists the keys.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "wire/address.h"
#include "wire/bytes.h"
#include "wire/size.h"
#include "wire/terms.h"

namespace gpumux::server {

// What all of a tenant's clients together may have. Whatever is unset sets no limit.
struct Rules {
  wire::Amount memory;  // On each device.
  wire::Amount pinned;  // This and the next: a percentage is of the host budget.
  wire::Amount host;    // Pinned memory counts here too.
  std::optional<uint32_t> clients;
  std::vector<std::string> devices;  // Indexes or UUIDs.
  // Each of these two is what its leases get, unless they ask for less.
  uint32_t share = 0;
  wire::Priority priority = wire::Priority::unsaid;
  double limit = 0;  // Percent of each device's time.

  bool operator==(const Rules&) const = default;
};

struct Tenant {
  std::vector<uint32_t> users;           // Who reaches a Unix socket under these ids.
  std::vector<wire::Address> listeners;  // Who comes through these. It goes before `users`.
  std::vector<wire::PublicKey> keys;     // Who proves to have one of these. It goes before both.
  Rules rules;                           // With the defaults filled in.

  bool operator==(const Tenant&) const = default;
};

enum class Oversubscription : uint8_t { off, swap, managed };

constexpr std::string_view to_string(Oversubscription mode) {
  if (mode == Oversubscription::off) return "off";
  return mode == Oversubscription::swap ? "swap" : "managed";
}

// What is read only when the server starts.
struct Startup {
  std::vector<wire::Address> listen;
  std::vector<std::string> devices;  // As --device takes them.
  wire::Amount budget;
  std::optional<wire::Address> metrics;
  bool insecure = false;
  std::string key;  // The path of the server's secret key. Empty: the default one.
  Oversubscription oversubscribe = Oversubscription::off;
  bool managed_beyond_card = false;  // Managed memory may exceed what is free on the card, which can hang a GPU.
  bool sandbox = true;
  std::optional<uint32_t> worker_user;  // Unset: nobody, if the server is root.
  std::string cache;                    // A folder. Empty: the default one.
  uint64_t cache_size = 1 * GiB;        // Of each tenant's kernel images.

  bool operator==(const Startup&) const = default;
};

enum class Placement : uint8_t { spread, pack };

// Where each key of a tenant or of [default] was read, for the checks that need more than the file.
struct Origins {
  std::string path;
  std::map<std::pair<std::string, std::string>, size_t> lines;

  // "FILE:LINE: [TABLE] KEY", with as much as is known.
  [[nodiscard]] std::string describe(const std::string& table, const std::string& key) const;
  // The same settings mean the same wherever they stand.
  bool operator==(const Origins& /*other*/) const { return true; }
};

struct Config {
  Startup startup;

  wire::Amount host_budget;          // A percentage is of the host's memory. Unset: all of it.
  std::optional<uint64_t> overhead;  // Of each worker on a device. It may be zero. Unset: measured.
  Placement placement = Placement::spread;
  bool pooled = false;
  uint32_t spares = 1;  // Warm workers for each device.
  uint32_t max_clients = 256;
  uint32_t processes_per_lease = 64;
  std::chrono::milliseconds drain_timeout = std::chrono::seconds(30);
  std::chrono::milliseconds reconnect = std::chrono::seconds(60);
  std::vector<uint32_t> operators;  // Beside root and the server's own user.

  Rules defaults;  // Of each user or listener that no tenant names.
  std::map<std::string, Tenant> tenants;
  std::map<std::string, std::vector<std::string>> pools;  // Those that several tenants share, and their names.
  Origins origins;

  bool operator==(const Config&) const = default;
};

// HOST:PORT, with an IPv6 address in brackets.
Result<wire::Address> parse_metrics_address(std::string_view spelling);
Result<Oversubscription> parse_oversubscription(std::string_view spelling);

}  // namespace gpumux::server
