#include "server/daemon/policy.h"

#include <cuda.h>

#include <algorithm>

namespace gpumux::server {
namespace {

constexpr const char* kCommonPool = "shared";
constexpr const char* kPartitionedPool = "partitioned";

template <class Value>
bool has(const std::vector<Value>& values, const Value& wanted) {
  return std::find(values.begin(), values.end(), wanted) != values.end();
}

}  // namespace

Result<Policy> Policy::create(Config config, std::span<const Device> devices, uint64_t host_memory, uint32_t own_user) {
  Policy policy;
  const auto look_up = [&](const std::string& table, const Rules& rules) -> Result<> {
    for (const std::string& name : rules.devices) {
      const auto index = find_device(devices, name);
      if (!index) return fail("{}: {}", config.origins.describe(table, "devices"), index.error().message);
      policy.indexes_[name] = *index;
    }
    return {};
  };
  auto found = look_up("default", config.defaults);
  for (const auto& [name, tenant] : config.tenants) {
    if (found) found = look_up("tenants." + name, tenant.rules);
  }
  if (!found) return tl::unexpected(found.error());
  policy.host_budget_ = config.host_budget == wire::Amount{} ? host_memory : resolve(config.host_budget, host_memory);
  policy.own_user_ = own_user;
  policy.config_ = std::move(config);
  return policy;
}

std::string Policy::tenant_of(const Identity& identity) const {
  if (identity.key) {
    for (const auto& [name, tenant] : config_.tenants) {
      if (has(tenant.keys, *identity.key)) return name;
    }
    return "revoked key";
  }
  const std::string* by_user = nullptr;
  for (const auto& [name, tenant] : config_.tenants) {
    for (const wire::Address& listener : tenant.listeners) {
      if (wire::to_string(listener) == identity.listener) return name;
    }
    if (identity.user && has(tenant.users, *identity.user)) by_user = &name;
  }
  if (by_user != nullptr) return *by_user;
  // Without keys, all who reach one TCP listener are one tenant.
  return identity.user ? text("user {}", *identity.user) : text("listener {}", identity.listener);
}

Result<> Policy::check_entry(const Identity& identity) const {
  if (identity.user || (!identity.key && config_.startup.insecure) || config_.tenants.contains(tenant_of(identity)))
    return {};
  return tl::unexpected<Error>({identity.key ? text("the operator has revoked the key {}", to_string(*identity.key))
                                             : text("{} is no longer any tenant's listener", identity.listener),
                                CUDA_ERROR_NOT_PERMITTED});
}

const Rules& Policy::rules_of(const std::string& tenant) const {
  const auto found = config_.tenants.find(tenant);
  return found != config_.tenants.end() ? found->second.rules : config_.defaults;
}

// A socket that is a tenant's own is for that tenant's containers, whose root is often the host's.
bool Policy::is_operator(const Identity& identity) const {
  if (!identity.user || config_.tenants.contains(tenant_of({.listener = identity.listener}))) return false;
  return *identity.user == 0 || *identity.user == own_user_ || has(config_.operators, *identity.user);
}

bool Policy::may_use(const std::string& tenant, size_t device) const {
  const std::vector<std::string>& names = rules_of(tenant).devices;
  return names.empty() ||
         std::any_of(names.begin(), names.end(), [&](const std::string& name) { return indexes_.at(name) == device; });
}

Result<> Policy::check(const std::string& tenant, const wire::Terms& asked) const {
  const Rules& rules = rules_of(tenant);
  const auto beyond = [&](const char* flag, const auto& wanted, const auto& most) {
    return tl::unexpected<Error>({text("asked for --{0} {1}, but tenant '{2}' may have at most {3}; ask for that, or "
                                       "ask the operator to raise its `{0}`",
                                       flag, wanted, tenant, most),
                                  CUDA_ERROR_NOT_PERMITTED});
  };
  if (rules.share != 0 && asked.share > rules.share) return beyond("share", asked.share, rules.share);
  if (rules.priority != wire::Priority::unsaid && asked.priority > rules.priority)
    return beyond("priority", to_string(asked.priority), to_string(rules.priority));
  return {};
}

wire::Terms Policy::in_force(const std::string& tenant, wire::Terms asked) const {
  const Rules& rules = rules_of(tenant);
  const auto held_to = []<class Value>(Value wanted, Value most, Value usual) {
    if (most == Value{}) return wanted != Value{} ? wanted : usual;
    return wanted != Value{} ? std::min(wanted, most) : most;
  };
  asked.share = held_to(asked.share, rules.share, wire::kUsualShare);
  asked.priority = held_to(asked.priority, rules.priority, wire::Priority::normal);
  asked.limit = held_to(asked.limit, rules.limit, 0.0);
  return asked;
}

std::string Policy::pool_for(const std::string& tenant, const wire::Terms& asked, size_t devices) const {
  if (!asked.pool.empty()) return asked.pool;
  if (asked.sms != 0) return kPartitionedPool;
  // A pool takes turns as one, so terms of a client's own would mean nothing there.
  return config_.pooled && devices == 1 && in_force(tenant, asked) == in_force(tenant, {}) ? kCommonPool : "";
}

std::string Policy::pool_key(const std::string& tenant, const std::string& pool) const {
  if (pool.empty()) return {};
  const auto shared = config_.pools.find(pool);
  return shared != config_.pools.end() && has(shared->second, tenant) ? pool : text("{}/{}", tenant, pool);
}

}  // namespace gpumux::server
