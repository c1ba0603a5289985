#include "server/config/parse.h"

#include <algorithm>
#include <array>
#include <set>

#include "server/config/keys.h"
#include "server/config/suggestion.h"
#include "server/config/values.h"

namespace gpumux::server::config {
namespace {

constexpr uint32_t kVersion = 1;
constexpr std::array<std::string_view, 5> kTopLevel{"version", "server", kDefault, kTenants, "pools"};

// Why a table that takes `known` does not take this key.
std::string stray(const Node& node, std::string_view where, std::span<const std::string_view> known) {
  const char* home = find_key(tenant_keys(true), node.key)    ? "[default] or [tenants.NAME]"
                     : find_key(tenant_keys(false), node.key) ? "[tenants.NAME]"
                     : find_key(server_keys(), node.key)      ? "[server]"
                     : node.key == kTopLevel.front()          ? "the top of the file"
                                                              : nullptr;
  const bool table = node.kind == Node::Kind::table;
  if (home != nullptr && !table) return text("'{}' is not a key {}: it belongs in {}", node.key, where, home);
  return text("unknown {} '{}' {}: {}", table ? "table" : "key", node.key, where, suggestion(node.key, known));
}

Parsed<> require_table(const Node& node, std::string_view header) {
  if (node.kind == Node::Kind::table) return {};
  return fault(node.line, "'{}' must be a table: write its keys under a line [{}]", node.key, header);
}

template <class Target>
Parsed<> read_table(const Node& table, std::string_view header, std::span<const Key<Target>> keys, Target& target) {
  if (auto shape = require_table(table, header); !shape) return shape;
  for (const Node& node : table.children) {
    const Key<Target>* key = find_key(keys, node.key);
    if (key == nullptr) return fault(node.line, "{}", stray(node, text("of [{}]", header), names_of(keys)));
    if (auto read = key->read(node, target); !read) {
      return fault(read.error().line, "{}: {}", node.key, read.error().cause);
    }
  }
  return {};
}

// Checks [GROUP] and the names of the tables in it, and returns those.
Parsed<std::span<const Node>> named_tables(const Node& root, std::string_view group) {
  const Node* tables = root.find(group);
  if (tables == nullptr) return std::span<const Node>();
  const std::string header = text("{}.NAME", group);
  if (auto shape = require_table(*tables, header); !shape) return tl::unexpected(shape.error());
  for (const Node& table : tables->children) {
    if (table.kind != Node::Kind::table) return fault(table.line, "'{}' needs a line [{}] above it", table.key, header);
    if (const auto name = wire::parse_name(table.key); !name) return fault(table.line, "{}", name.error().message);
  }
  return std::span(tables->children);
}

// Who each user, listener or key belongs to.
using Owners = std::map<std::string, std::string>;

// `identities` are the items under `key`, each in its one spelling.
Parsed<> claim(Owners& owners, const Node& tenant, std::string_view key, const std::vector<std::string>& identities) {
  for (size_t i = 0; i < identities.size(); ++i) {
    const std::string& owner = owners.try_emplace(identities[i], tenant.key).first->second;
    if (owner == tenant.key) continue;
    const Node& item = items_of(*tenant.find(key))[i];
    return fault(item.line, "{}: '{}' is in both tenants '{}' and '{}', and can be in only one", key, item.spelling,
                 owner, tenant.key);
  }
  return {};
}

void note_lines(const Node& table, const std::string& name, Config& config) {
  for (const Node& node : table.children) config.origins.lines[{name, node.key}] = node.line;
}

Parsed<> read_tenants(const Node& root, Config& config) {
  const auto tables = named_tables(root, kTenants);
  if (!tables) return tl::unexpected(tables.error());
  Owners owners;
  for (const Node& table : *tables) {
    if (table.key == kDefault) return fault(table.line, "no tenant can be called 'default': write [default] instead");
    Tenant& tenant = config.tenants[table.key] = {.rules = config.defaults};
    if (auto read = read_table(table, text("tenants.{}", table.key), tenant_keys(false), tenant); !read) return read;
    note_lines(table, text("tenants.{}", table.key), config);
    std::vector<std::string> users;
    std::vector<std::string> listeners;
    for (const uint32_t user : tenant.users) users.push_back(text("{}", user));
    for (const wire::Address& listener : tenant.listeners) listeners.push_back(wire::to_string(listener));
    std::vector<std::string> keys;
    for (const wire::PublicKey& key : tenant.keys) keys.push_back(wire::to_string(key));
    if (auto claimed = claim(owners, table, "keys", keys); !claimed) return claimed;
    if (auto claimed = claim(owners, table, "users", users); !claimed) return claimed;
    if (auto claimed = claim(owners, table, "listeners", listeners); !claimed) return claimed;
    // A name and a number may be the same user.
    std::set<uint32_t> seen;
    std::erase_if(tenant.users, [&](uint32_t user) { return !seen.insert(user).second; });
  }
  return {};
}

Parsed<> read_pools(const Node& root, Config& config) {
  const auto tables = named_tables(root, "pools");
  if (!tables) return tl::unexpected(tables.error());
  for (const Node& table : *tables) {
    std::vector<std::string>& members = config.pools[table.key];
    if (auto read = read_table(table, text("pools.{}", table.key), pool_keys(), members); !read) return read;
    if (members.empty()) return fault(table.line, R"(the pool '{}' needs tenants = ["a", "b"])", table.key);
    for (const Node& member : items_of(*table.find(kTenants))) {
      if (config.tenants.contains(member.spelling)) continue;
      return fault(member.line, "the pool '{}' names an unknown tenant '{}': {}", table.key, member.spelling,
                   suggestion(member.spelling, tenant_names(config)));
    }
  }
  return {};
}

// The version goes first, since a later one explains whatever else is unknown.
Parsed<> check_top_level(const Node& root) {
  if (const Node* node = root.find(kTopLevel.front())) {
    const auto version = parse_count(node->spelling, 1, UINT32_MAX);
    if (!version) return fault(node->line, "'{}' is not a version: write version = {}", node->spelling, kVersion);
    if (*version > kVersion) {
      return fault(node->line, "the file is of version {}, and gpumux {} reads up to version {}: upgrade gpumux",
                   *version, GPUMUX_VERSION, kVersion);
    }
  }
  for (const Node& node : root.children) {
    if (std::find(kTopLevel.begin(), kTopLevel.end(), node.key) != kTopLevel.end()) continue;
    return fault(node.line, "{}", stray(node, "at the top level", kTopLevel));
  }
  return {};
}

}  // namespace

Parsed<Config> parse_config(std::string_view content) {
  // Any other message might repeat it.
  if (wire::mentions_secret(content)) {
    size_t line = 1;
    for (; !wire::mentions_secret(content.substr(0, content.find('\n'))); ++line)
      content.remove_prefix(content.find('\n') + 1);
    return fault(line, "a secret key does not belong here: `keys` takes the public one that `gpumux keygen` prints");
  }
  const auto root = parse_document(content);
  if (!root) return tl::unexpected(root.error());
  Config config;
  Tenant defaults;
  Parsed<> read = check_top_level(*root);
  if (const Node* table = root->find("server"); read && table != nullptr) {
    read = read_table(*table, table->key, server_keys(), config);
  }
  if (const Node* table = root->find(kDefault); read && table != nullptr) {
    read = read_table(*table, table->key, tenant_keys(true), defaults);
    note_lines(*table, table->key, config);
  }
  config.defaults = defaults.rules;
  if (read) read = read_tenants(*root, config);
  if (read) read = read_pools(*root, config);
  if (!read) return tl::unexpected(read.error());
  return config;
}

std::vector<std::string_view> tenant_names(const Config& config) {
  std::vector<std::string_view> names;
  for (const auto& [name, tenant] : config.tenants) names.push_back(name);
  return names;
}

}  // namespace gpumux::server::config
