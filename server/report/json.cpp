#include "server/report/json.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "server/report/labels.h"
#include "wire/protocol.h"

namespace gpumux::server {
namespace {

// Also below the usual size of a socket's buffer, which bounds a packet.
constexpr size_t kMaxReport = wire::kMaxFrame / 4 * 3;
// What the clients must leave for the queue, and for the tenants.
constexpr size_t kReserve = kMaxReport / 24;
constexpr size_t kLongestText = 1024;
constexpr size_t kMostAllowedDevices = 256;

// Each of these functions gives the JSON text of one value.
using Json = std::string;
constexpr const char* kNull = "null";

Json string_or_null(std::string_view raw, size_t max_bytes = wire::kMaxName) {
  return raw.empty() ? kNull : plain_quoted(raw, max_bytes);
}

template <class Number>
Json or_null(Number value) {
  return value != 0 ? text("{}", value) : kNull;
}
template <class Number>
Json or_null(const std::optional<Number>& value) {
  return value ? text("{}", *value) : kNull;
}

Json seconds(double value) { return text("{}", std::isfinite(value) ? std::round(value * 1e6) / 1e6 : 0); }

template <class Items, class Write>
Json array(const Items& items, Write write) {
  Json json;
  for (const auto& item : items) json += (json.empty() ? "" : ",") + write(item);
  return "[" + json + "]";
}

// The shortest spellings that read back as the same value.
std::string exact_percent(double percent) {
  constexpr int kMostDecimals = 24;
  std::string spelling;
  for (int decimals = 0; decimals <= kMostDecimals; ++decimals) {
    spelling = text("{:.{}f}%", percent, decimals);
    if (wire::parse_amount(spelling).value_or(wire::Amount{}).percent == percent) break;
  }
  return spelling;
}

std::string exact_size(uint64_t bytes) {
  if (std::string usual = wire::format_size(bytes); wire::parse_size(usual).value_or(0) == bytes) return usual;
  for (const auto& [shift, unit] : {std::pair(30, "GiB"), std::pair(20, "MiB"), std::pair(10, "KiB")}) {
    if (bytes >> shift << shift == bytes) return text("{} {}", bytes >> shift, unit);
  }
  return text("{} B", bytes);
}

Json amount(const wire::Amount& value) {
  if (value == wire::kUnlimited) return R"("unlimited")";
  if (value.percent != 0) return plain_quoted(exact_percent(value.percent));
  return value.bytes != 0 ? plain_quoted(exact_size(value.bytes)) : kNull;
}

Json rules_json(const Rules& rules) {
  const auto devices = std::span(rules.devices).first(std::min(rules.devices.size(), kMostAllowedDevices));
  return text(R"({{"memory":{},"pinned":{},"host":{},"clients":{},"devices":{},"share":{},"limit":{},"priority":{}}})",
              amount(rules.memory), amount(rules.pinned), amount(rules.host), or_null(rules.clients),
              devices.empty() ? kNull : array(devices, [](const std::string& name) { return plain_quoted(name); }),
              or_null(rules.share), or_null(rules.limit), string_or_null(wire::to_string(rules.priority)));
}

// In bytes a second, over the time spent copying.
Json rate(uint64_t bytes, double time) {
  const double value = static_cast<double>(bytes) / time;
  return bytes != 0 && time > 0 && std::isfinite(value) ? text("{:.0f}", value) : kNull;
}

std::string whereabouts_members(const Snapshot::Whereabouts& at) {
  return text(R"("resident":{},"spilled":{},"swapped":{},"immovable":{},"swapped_in":{},"swapped_out":{},)"
              R"("swap_in_seconds":{},"swap_out_seconds":{},"swap_in_rate":{},"swap_out_rate":{})",
              at.resident, at.spilled, at.swapped, at.immovable, at.swapped_in, at.swapped_out,
              seconds(at.swap_in_seconds), seconds(at.swap_out_seconds), rate(at.swapped_in, at.swap_in_seconds),
              rate(at.swapped_out, at.swap_out_seconds));
}

Json device_json(size_t index, const Snapshot::Device& device) {
  const Snapshot::Abilities& can = device.abilities;
  return text(R"({{"index":{},"name":{},"uuid":{},"compute_capability":"{}.{}","memory":{},"budget":{},"used":{},)"
              R"("promised":{},"free":{},"overhead":{},"outside":{},"driver_used":{},"clients":{},"spares":{},)"
              R"("gpu_seconds":{},"taking_turns":{},"draining":{},{},)"
              R"("integrated":{},"maps_host":{},"pages":{},"has_hmm":{},"maps_memory":{},)"
              R"("worker_overhead":{},"member_overhead":{}}})",
              index, plain_quoted(device.name), plain_quoted(device.uuid), device.major, device.minor, device.memory,
              device.budget, device.used, device.promised, device.free, device.overhead, device.outside,
              or_null(device.driver_used), device.clients, device.spares, seconds(device.gpu_seconds),
              device.taking_turns, device.draining, whereabouts_members(device.whereabouts), can.integrated,
              can.maps_host, can.pages, can.has_hmm, can.maps_memory, device.worker_overhead, device.member_overhead);
}

// The members that a client has for each of its devices, and for their sum.
std::string holding_members(const Snapshot::Holding& holding) {
  return text(R"("quota":{},"total":{},"used":{},"overhead":{},"gpu_seconds":{})", or_null(holding.quota),
              holding.total, holding.used, holding.overhead, seconds(holding.gpu_seconds));
}

std::string placement_members(const Snapshot::Holding& holding) {
  return text(R"({},"swap_space":{})", whereabouts_members(holding.whereabouts), holding.swap_space);
}

Json holding_json(const Snapshot::Holding& holding) {
  return text(R"({{"device":{},{},{}}})", holding.device, holding_members(holding), placement_members(holding));
}

Json brief_holding_json(const Snapshot::Holding& holding) {
  const auto if_any = [](const char* name, uint64_t bytes) {
    return bytes != 0 ? text(R"(,"{}":{})", name, bytes) : "";
  };
  return text(R"({{"device":{},{}{}{}}})", holding.device, holding_members(holding),
              if_any("spilled", holding.whereabouts.spilled), if_any("swapped", holding.whereabouts.swapped));
}

void add(Snapshot::Whereabouts& sum, const Snapshot::Whereabouts& part) {
  sum.resident += part.resident;
  sum.spilled += part.spilled;
  sum.swapped += part.swapped;
  sum.immovable += part.immovable;
  sum.swapped_in += part.swapped_in;
  sum.swapped_out += part.swapped_out;
  sum.swap_in_seconds += part.swap_in_seconds;
  sum.swap_out_seconds += part.swap_out_seconds;
}

Snapshot::Holding sum_of(const std::vector<Snapshot::Holding>& holdings) {
  Snapshot::Holding sum;
  for (const Snapshot::Holding& holding : holdings) {
    sum.quota += holding.quota;
    sum.total += holding.total;
    sum.used += holding.used;
    sum.overhead += holding.overhead;
    sum.gpu_seconds += holding.gpu_seconds;
    add(sum.whereabouts, holding.whereabouts);
    sum.swap_space += holding.swap_space;
  }
  return sum;
}

template <bool kBrief>
Json client_json(size_t /*index*/, const Snapshot::Client& client) {
  const Snapshot::Holding sum = sum_of(client.devices);
  std::string members = holding_members(sum);
  if (!kBrief) members += "," + placement_members(sum);
  if (!kBrief || client.spill != wire::Amount{}) members += R"(,"spill":)" + amount(client.spill);
  const wire::Terms& terms = client.terms;
  return text(R"({{"id":{},"program":{},"tenant":{},"pid":{},"worker_pid":{},"transport":"{}","device":{},"lease":{},)"
              R"("share":{},"limit":{},"priority":{},"pool":{},"sms":{},"pinned":{},"host":{},{},"devices":{}}})",
              client.id, plain_quoted(client.program), plain_quoted(client.tenant, kLongestTenant), client.pid,
              client.worker_pid, client.remote ? "tcp" : "unix",
              client.devices.empty() ? kNull : text("{}", client.devices[0].device), or_null(client.lease),
              or_null(terms.share), or_null(terms.limit), string_or_null(wire::to_string(terms.priority)),
              string_or_null(terms.pool), or_null(terms.sms), client.pinned, client.host, members,
              array(client.devices, kBrief ? brief_holding_json : holding_json));
}

Json waiter_json(size_t /*index*/, const Snapshot::Waiter& waiter) {
  return text(R"({{"position":{},"program":{},"tenant":{},"pid":{},"priority":{},"seconds":{},"reason":{}}})",
              waiter.position, plain_quoted(waiter.program), plain_quoted(waiter.tenant, kLongestTenant), waiter.pid,
              string_or_null(wire::to_string(waiter.priority)), seconds(waiter.seconds),
              plain_quoted(waiter.reason, kLongestText));
}

Json tenant_json(size_t /*index*/, const Snapshot::TenantUse& use) {
  const auto listener = [](const wire::Address& address) {
    return plain_quoted(wire::to_string(address), kLongestTenant);
  };
  return text(
      R"({{"name":{},"configured":{},"users":{},"listeners":{},"keys":{},"clients":{},"used":{},"pinned":{},"host":{},)"
      R"("rules":{}}})",
      plain_quoted(use.name, kLongestTenant), use.configured,
      array(use.tenant.users, [](uint32_t user) { return text("{}", user); }), array(use.tenant.listeners, listener),
      array(use.tenant.keys, [](const wire::PublicKey& key) { return text(R"("{}")", to_string(key)); }), use.clients,
      use.used, use.pinned, use.host, rules_json(use.tenant.rules));
}

// The members NAME and NAME_omitted, with as many of the first items as fit in `room` bytes.
template <class Item>
std::string list_members(std::string_view name, const std::vector<Item>& items, Json (*write)(size_t, const Item&),
                         size_t room) {
  const auto members = [&](const Json& listed, size_t omitted) {
    return text(R"(,"{0}":[{1}],"{0}_omitted":{2})", name, listed, omitted);
  };
  const size_t frame = members("", items.size()).size();
  Json listed;
  size_t count = 0;
  for (; count < items.size(); ++count) {
    const Json item = (count == 0 ? "" : ",") + write(count, items[count]);
    if (frame + listed.size() + item.size() > room) break;
    listed += item;
  }
  return members(listed, items.size() - count);
}

}  // namespace

std::string status_json(const Snapshot& snapshot) {
  const Snapshot::Counters& counters = snapshot.counters;
  std::string json = text(
      R"({{"version":"{}","protocol":{},"driver_version":"{}","simulated":{},"operator":{},"stopping":{},)"
      R"("oversubscribe":"{}","keyed_addresses":{},)"
      R"("config":{{"path":{},"error":{}}},"host":{{"budget":{},"used":{}}},"counters":{{"admitted":{},)"
      R"("refused":{},"refused_allocations":{},"lost_workers":{},"warm_starts":{}}},"defaults":{})",
      GPUMUX_VERSION, wire::kVersion, driver_label(snapshot), snapshot.simulated, snapshot.as_operator,
      snapshot.stopping, to_string(snapshot.oversubscribe),
      array(snapshot.keyed_addresses, [](const std::string& address) { return plain_quoted(address, kLongestText); }),
      string_or_null(snapshot.config_path, kLongestText), string_or_null(snapshot.config_error, 2 * kLongestText),
      snapshot.host_budget, snapshot.host_used, counters.admitted, counters.refused, counters.refused_allocations,
      counters.lost_workers, counters.warm_starts, rules_json(snapshot.defaults));
  const auto room = [&] { return kMaxReport - json.size() - 1; };
  json += list_members("devices", snapshot.devices, device_json, room() / 2);
  // It is better to list every client than to say everything about some.
  const std::string clients = list_members("clients", snapshot.clients, client_json<false>, room() - 2 * kReserve);
  json += clients.ends_with(R"(_omitted":0)")
              ? clients
              : list_members("clients", snapshot.clients, client_json<true>, room() - 2 * kReserve);
  // Either of the last two lists has half of what is left, and what the other does not need.
  const size_t for_tenants = list_members("tenants", snapshot.tenants, tenant_json, room() / 2).size();
  json += list_members("queue", snapshot.queue, waiter_json, room() - for_tenants);
  json += list_members("tenants", snapshot.tenants, tenant_json, room());
  return json + '}';
}

}  // namespace gpumux::server
