#include "server/daemon/snapshots.h"

#include "server/daemon/placement.h"

namespace gpumux::server {
namespace {

void add_whereabouts(Snapshot::Whereabouts& sum, const Ledger& ledger, const Account& account, size_t ordinal) {
  const Holding& holding = account.devices[ordinal];
  // What is borrowed on an integrated device is its kind of spill.
  const bool borrows = holding.spill != 0 && account.lease != 0 && ledger.bins()[holding.device].card.integrated;
  const uint64_t borrowed = borrows ? beyond(holding.used, holding.quota) : 0;
  sum.resident += holding.used - holding.absent - borrowed;
  sum.spilled += holding.spilled + borrowed;
  sum.swapped += holding.absent;
  sum.immovable += holding.used - borrowed - (account.evictable ? holding.movable : 0);
}

Snapshot::Whereabouts traffic_of(const Turnstile::Traffic& traffic) {
  return {.swapped_in = traffic.bytes_in,
          .swapped_out = traffic.bytes_out,
          .swap_in_seconds = static_cast<double>(traffic.in_ns) / std::nano::den,
          .swap_out_seconds = static_cast<double>(traffic.out_ns) / std::nano::den};
}

Snapshot::Device describe_device(const Ledger& ledger, const Crew& crew, size_t index, const Turnstile::Times& times) {
  const Ledger::Bin& bin = ledger.bins()[index];
  const Usage usage = ledger.usage(index);
  Snapshot::Whereabouts whereabouts = traffic_of(times.device_traffic[index]);
  for (const auto& [id, account] : ledger.accounts()) {
    for (size_t ordinal = 0; ordinal < account.devices.size(); ++ordinal) {
      if (account.devices[ordinal].device == index) add_whereabouts(whereabouts, ledger, account, ordinal);
    }
  }
  return {
      .name = bin.card.name,
      .uuid = bin.card.uuid,
      .major = bin.card.major,
      .minor = bin.card.minor,
      .abilities = {bin.card.integrated, bin.card.maps_host, bin.card.pages, bin.card.has_hmm, bin.card.maps_memory},
      .memory = bin.card.memory,
      .budget = bin.card.budget,
      .used = whereabouts.resident + whereabouts.spilled + whereabouts.swapped,
      .promised = usage.promised(),
      .free = ledger.unpromised(index),
      .overhead = usage.driver + usage.in_spares,
      .outside = bin.outside,
      .driver_used = bin.driver_used,
      .clients = usage.clients,
      .spares = crew.ready_spares(index),
      .gpu_seconds = times.devices[index],
      .taking_turns = times.taking_turns[index],
      .draining = bin.draining,
      .whereabouts = whereabouts,
      .worker_overhead = ledger.overhead(index),
      .member_overhead = member_overhead(ledger, index)};
}

Snapshot::Client describe_client(const Ledger& ledger, const Roster& roster, const Roster::Client& client,
                                 const Turnstile::Times& times) {
  const Account& account = ledger.account(client.id);
  Snapshot::Client row{.id = client.id,
                       .program = client.arrival.program,
                       .tenant = account.tenant,
                       .pid = client.arrival.pid,
                       .worker_pid = roster.crew().pid_of(client.worker),
                       .remote = client.is_remote(),
                       .lease = account.lease,
                       .terms = ledger.policy().in_force(account.tenant, account.terms),
                       .pinned = account.pinned,
                       .host = account.host,
                       .spill = account.spill};
  const auto seconds = times.clients.find(client.id);
  for (const Holding& holding : account.devices) {
    const size_t ordinal = row.devices.size();
    const auto traffic = times.client_traffic.find(client.id);
    Snapshot::Whereabouts whereabouts;
    if (ordinal == 0 && traffic != times.client_traffic.end()) whereabouts = traffic_of(traffic->second);
    add_whereabouts(whereabouts, ledger, account, ordinal);
    row.devices.push_back({holding.device, holding.quota, ledger.total(client.id, ordinal),
                           holding.used + holding.spilled, holding.driver(),
                           seconds != times.clients.end() ? seconds->second[ordinal] : 0, whereabouts,
                           holding.swap_space});
  }
  return row;
}

std::vector<Snapshot::TenantUse> describe_tenants(const Ledger& ledger, const std::optional<std::string>& only) {
  const Policy& policy = ledger.policy();
  std::map<std::string, Snapshot::TenantUse> tenants;
  const auto row_of = [&](const std::string& name) -> Snapshot::TenantUse& {
    return tenants.try_emplace(name, Snapshot::TenantUse{name, false, {.rules = policy.rules_of(name)}}).first->second;
  };
  for (const auto& [name, tenant] : policy.config().tenants) tenants[name] = {name, true, tenant};
  for (const auto& [id, account] : ledger.accounts()) {
    if (account.role == Account::Role::spare) continue;
    Snapshot::TenantUse& row = row_of(account.tenant);
    row.clients += account.role == Account::Role::client ? 1 : 0;
    row.pinned += account.pinned;
    row.host += account.host;
    for (const Holding& holding : account.devices) row.used += holding.used;
  }
  if (only) return {row_of(*only)};
  std::vector<Snapshot::TenantUse> rows;
  rows.reserve(tenants.size());
  for (auto& [name, row] : tenants) rows.push_back(std::move(row));
  return rows;
}

}  // namespace

Snapshot take_snapshot(const Ledger& ledger, const Roster& roster, const Turnstile::Times& times,
                       std::span<const Queue::Waiter> waiters, const std::optional<std::string>& tenant) {
  const Policy& policy = ledger.policy();
  Snapshot snapshot{.as_operator = !tenant,
                    .host_budget = policy.host_budget(),
                    .defaults = policy.config().defaults,
                    .counters = roster.counters,
                    .tenants = describe_tenants(ledger, tenant)};
  snapshot.host_used = ledger.host_used();
  snapshot.oversubscribe = ledger.oversubscription();
  for (size_t index = 0; index < ledger.bins().size(); ++index)
    snapshot.devices.push_back(describe_device(ledger, roster.crew(), index, times));
  for (const auto& [id, client] : roster.clients()) {
    const Account& account = ledger.account(id);
    if (!tenant || account.tenant == tenant) snapshot.clients.push_back(describe_client(ledger, roster, client, times));
  }
  for (size_t ahead = 0; ahead < waiters.size(); ++ahead) {
    const Queue::Waiter& waiter = waiters[ahead];
    const std::string whose = policy.tenant_of(waiter.request.identity);
    if (tenant && whose != tenant) continue;
    snapshot.queue.push_back(
        {ahead + 1, waiter.program, whose, waiter.pid, policy.in_force(whose, waiter.request.terms).priority,
         std::chrono::duration<double>(Clock::now() - waiter.arrived).count(), waiter.reason.message});
  }
  return snapshot;
}

}  // namespace gpumux::server
