#include "cli/report.h"

#include <nlohmann/json.hpp>

#include "wire/plain_name.h"

namespace gpumux::cli {
namespace {

using Json = nlohmann::ordered_json;

// Printing recurses, so nesting is bounded.
constexpr int kMaxDepth = 8;
constexpr size_t kMaxText = 4096;

// Null if it is absent.
const Json& field(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNull;
}

template <class Value>
Value get(const Json& object, const char* key) {
  const Json& value = field(object, key);
  return value.is_null() ? Value{} : value.get<Value>();
}

uint64_t count(const Json& object, const char* key) { return get<uint64_t>(object, key); }

std::string spell(const Json& value) {
  if (value.is_null()) return "";
  if (!value.is_array()) return wire::plain_name(value.is_string() ? value.get<std::string>() : value.dump(), kMaxText);
  std::string list;
  for (const Json& item : value) list += (list.empty() ? "" : ",") + spell(item);
  return list;
}

std::string word(const Json& object, const char* key) { return spell(field(object, key)); }

std::string percent(const Json& object, const char* key) {
  const Json& value = field(object, key);
  return value.is_number() ? text("{:g}%", value.get<double>()) : spell(value);
}

// A long list of clients has only `spilled` and `swapped`, and `resident` follows from those.
Report::Whereabouts read_whereabouts(const Json& json) {
  const uint64_t used = count(json, "used");
  const uint64_t spilled = count(json, "spilled");
  const uint64_t swapped = count(json, "swapped");
  return {.resident = json.contains("resident") ? count(json, "resident") : used - std::min(used, spilled + swapped),
          .spilled = spilled,
          .swapped = swapped,
          .immovable = count(json, "immovable"),
          .swapped_in = count(json, "swapped_in"),
          .swapped_out = count(json, "swapped_out"),
          .swap_in_seconds = get<double>(json, "swap_in_seconds"),
          .swap_out_seconds = get<double>(json, "swap_out_seconds")};
}

Report::Device read_device(const Json& json) {
  return {.index = count(json, "index"),
          .name = word(json, "name"),
          .uuid = word(json, "uuid"),
          .budget = count(json, "budget"),
          .used = count(json, "used"),
          .promised = count(json, "promised"),
          .free = count(json, "free"),
          .overhead = count(json, "overhead"),
          .clients = count(json, "clients"),
          .gpu_seconds = get<double>(json, "gpu_seconds"),
          .taking_turns = get<bool>(json, "taking_turns"),
          .draining = get<bool>(json, "draining"),
          .whereabouts = read_whereabouts(json),
          .abilities = {get<bool>(json, "integrated"), get<bool>(json, "maps_host"), get<bool>(json, "pages"),
                        get<bool>(json, "has_hmm"), get<bool>(json, "maps_memory")}};
}

Report::Client read_client(const Json& json) {
  Report::Client client{.id = count(json, "id"),
                        .program = word(json, "program"),
                        .tenant = word(json, "tenant"),
                        .pid = word(json, "pid"),
                        .worker_pid = word(json, "worker_pid"),
                        .transport = word(json, "transport"),
                        .share = word(json, "share"),
                        .limit = percent(json, "limit"),
                        .priority = word(json, "priority"),
                        .pool = word(json, "pool"),
                        .sms = percent(json, "sms"),
                        .spill = word(json, "spill"),
                        .quota = count(json, "quota"),
                        .used = count(json, "used"),
                        .swap_space = count(json, "swap_space"),
                        .gpu_seconds = get<double>(json, "gpu_seconds")};
  for (const Json& held : field(json, "devices")) {
    client.devices.push_back({count(held, "device"), count(held, "total"), count(held, "used"),
                              get<double>(held, "gpu_seconds"), read_whereabouts(held)});
  }
  return client;
}

Report::Waiter read_waiter(const Json& json) {
  return {.position = word(json, "position"),
          .program = word(json, "program"),
          .tenant = word(json, "tenant"),
          .pid = word(json, "pid"),
          .priority = word(json, "priority"),
          .reason = word(json, "reason"),
          .seconds = get<double>(json, "seconds")};
}

Report::Tenant read_tenant(const Json& json, const Json& rules) {
  Report::Tenant tenant{.name = word(json, "name"),
                        .configured = get<bool>(json, "configured"),
                        .clients = count(json, "clients"),
                        .used = count(json, "used"),
                        .pinned = count(json, "pinned"),
                        .host = count(json, "host")};
  for (const Json& listener : field(json, "listeners")) tenant.listeners.push_back(spell(listener));
  for (const char* key : {"users", "listeners", "keys"}) tenant.settings.emplace_back(key, word(json, key));
  for (const char* key : {"memory", "pinned", "host", "clients", "devices", "share"})
    tenant.settings.emplace_back(key, word(rules, key));
  tenant.settings.emplace_back("limit", percent(rules, "limit"));
  tenant.settings.emplace_back("priority", word(rules, "priority"));
  return tenant;
}

Report read_all(const Json& json) {
  Report report{.server = word(json, "server"),
                .version = spell(json.at("version")),
                .protocol = word(json, "protocol"),
                .driver_version = word(json, "driver_version"),
                .oversubscribe = word(json, "oversubscribe"),
                .simulated = get<bool>(json, "simulated"),
                .stopping = get<bool>(json, "stopping"),
                .partial = json.contains("operator") && !get<bool>(json, "operator"),
                .config_path = word(field(json, "config"), "path"),
                .config_error = word(field(json, "config"), "error"),
                .defaults = read_tenant(Json(), field(json, "defaults")),
                .clients_omitted = count(json, "clients_omitted"),
                .queue_omitted = count(json, "queue_omitted"),
                .tenants_omitted = count(json, "tenants_omitted")};
  report.defaults.name = "default";
  report.keyed_addresses = word(json, "keyed_addresses");
  if (report.oversubscribe == to_string(server::Oversubscription::off)) report.oversubscribe.clear();
  for (const Json& each : json.at("devices")) report.devices.push_back(read_device(each));
  for (const Json& each : json.at("clients")) report.clients.push_back(read_client(each));
  for (const Json& each : field(json, "queue")) report.queue.push_back(read_waiter(each));
  for (const Json& each : field(json, "tenants")) report.tenants.push_back(read_tenant(each, field(each, "rules")));
  return report;
}

std::string all_as_text(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

std::string tenants_as_text(const Json& json) {
  Json part;
  for (const char* key : {"server", "operator", "defaults", "tenants", "tenants_omitted"}) part[key] = field(json, key);
  return all_as_text(part);
}

template <class Out>
Result<Out> parse(const client::Report& answer, Out (*read)(const Json&)) {
  const std::string where = wire::to_string(answer.server);
  try {
    Json json = Json::parse(answer.json, [](int depth, Json::parse_event_t, Json&) { return depth <= kMaxDepth; });
    json["server"] = where;
    return read(json);
  } catch (const Json::exception& error) {
    return fail("malformed report from the server at {}: {}", where, error.what());
  }
}

}  // namespace

Result<Report> read_report(const client::Report& answer) { return parse(answer, read_all); }

Result<Report> fetch_report(const std::optional<wire::Address>& server) {
  return client::query_status(server).and_then(read_report);
}

Result<std::string> report_json(const client::Report& answer) { return parse(answer, all_as_text); }
Result<std::string> tenants_json(const client::Report& answer) { return parse(answer, tenants_as_text); }

}  // namespace gpumux::cli
