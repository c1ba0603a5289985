#include "server/daemon/ledger.h"

#include <algorithm>

namespace gpumux::server {
namespace {

using Role = Account::Role;

// The driver's figure for a card moves a little by itself.
constexpr uint64_t kTolerance = 64 * MiB;

}  // namespace

Ledger::Ledger(const std::vector<Device>& devices, Policy policy)
    : policy_(std::make_shared<Policy>(std::move(policy))) {
  for (const Device& device : devices) bins_.push_back({device, device.taken, device.taken});
}

void Ledger::set_policy(Policy policy) {
  policy_ = std::make_shared<Policy>(std::move(policy));
  for (auto& [id, account] : accounts_) {
    if (account.role != Role::spare) account.tenant = policy_->tenant_of(account.identity);
  }
}

Ledger Ledger::emptied() const {
  Ledger empty({});
  empty.policy_ = policy_;
  for (const Bin& bin : bins_) empty.bins_.push_back({bin.card});
  return empty;
}

const Account& Ledger::open(uint64_t id, Account account) {
  if (account.role == Role::client && account.job == 0) account.job = ++last_job_;
  if (account.lease == 0 && account.devices.front().quota != 0) account.lease = ++last_lease_;
  // A member's context is its pool's.
  for (Holding& holding : account.devices)
    holding.measured = account.pool == 0 ? bins_.at(holding.device).card.context : 0;
  return accounts_.emplace(id, std::move(account)).first->second;
}

void Ledger::release(uint64_t id) {
  Account& account = accounts_.at(id);
  account.role = Role::ended;
  account.pinned = account.host = account.pool = 0;
  for (Holding& holding : account.devices) {
    holding = {.device = holding.device,
               .quota = holding.quota,
               .used = holding.lent,
               .lent = holding.lent,
               .spill = holding.spill};
    // Without a worker nobody measures, and a stale figure could keep everyone out.
    Bin& bin = bins_.at(holding.device);
    if (const Usage all = usage(holding.device); all.clients + all.spares == 0) {
      bin.outside = std::min(bin.outside, bin.card.taken);
      bin.driver_used.reset();
    }
  }
  close_if_empty(id);
}

void Ledger::close_if_empty(uint64_t id) {
  const std::vector<Holding>& held = accounts_.at(id).devices;
  if (std::all_of(held.begin(), held.end(), [](const Holding& each) { return each.used == 0; })) accounts_.erase(id);
}

bool Ledger::charge(uint64_t client, int64_t bytes, size_t ordinal, Resource resource) {
  Account& account = accounts_.at(client);
  Holding& holding = account.devices.at(ordinal);
  const auto change = static_cast<uint64_t>(bytes);
  const auto apply = [&](uint64_t creditable, std::initializer_list<uint64_t*> figures, uint64_t by) {
    if (bytes >= 0 ? change > available(client, ordinal, resource) : -change > creditable) return false;
    for (uint64_t* figure : figures) *figure += by;
    holding.absent = std::min(holding.absent, holding.movable);
    return true;
  };
  const uint64_t fixed = holding.used - holding.lent - holding.movable;
  uint64_t spilled = 0;
  for (const Holding& each : account.devices) spilled += each.spilled;
  switch (resource) {
    case Resource::device:
      return apply(fixed, {&holding.used}, change);
    case Resource::driver:
      return apply(holding.declared, {&holding.declared}, change);
    case Resource::pinned:
      return apply(account.pinned, {&account.pinned, &account.host}, change);
    case Resource::host:
      return apply(account.host - account.pinned - spilled, {&account.host}, change);
    case Resource::movable:
      return apply(holding.movable, {&holding.used, &holding.movable}, change);
    case Resource::spill:
      return apply(holding.spilled, {&holding.spilled, &account.host}, change);
    case Resource::anchor:
      return apply(fixed, {&holding.movable}, -change);
  }
  return false;
}

std::optional<uint64_t> Ledger::charge_or_spill(uint64_t client, uint64_t bytes, size_t ordinal, Resource resource,
                                                uint64_t step) {
  if (charge(client, static_cast<int64_t>(bytes), ordinal, resource)) return 0;
  const auto kept = static_cast<int64_t>(available(client, ordinal, resource) / step * step);
  const int64_t spilled = static_cast<int64_t>(bytes) - kept;
  // Swap space for what is kept may take what the rest needs of the host.
  charge(client, kept, ordinal, resource);
  if (charge(client, spilled, ordinal, Resource::spill)) return spilled;
  charge(client, -kept, ordinal, resource);
  if (kept != 0 && charge(client, static_cast<int64_t>(bytes), ordinal, Resource::spill)) return bytes;
  return std::nullopt;
}

bool Ledger::lend(uint64_t client, uint64_t bytes, size_t ordinal) {
  Holding& holding = accounts_.at(client).devices.at(ordinal);
  if (bytes > holding.used - holding.lent - holding.movable) return false;
  holding.lent += bytes;
  return true;
}

void Ledger::take_back(uint64_t client, uint64_t bytes, size_t ordinal) {
  if (bytes == 0) return;  // Lending nothing keeps no account open.
  Account& account = accounts_.at(client);
  Holding& holding = account.devices.at(ordinal);
  holding.lent -= bytes;
  holding.used -= bytes;
  if (account.role == Role::ended) close_if_empty(client);
}

void Ledger::measure_worker(uint64_t id, size_t ordinal, uint64_t uncharged) {
  Holding& holding = accounts_.at(id).devices.at(ordinal);
  const Device& card = bins_.at(holding.device).card;
  // What is charged but not yet allocated makes the figure too small.
  uint64_t measured = std::max(card.context, std::min(uncharged, card.memory));
  // A pool's members have overheads of their own for what the driver takes for them.
  for (auto& [other, member] : accounts_) {
    if (member.pool != id) continue;
    Holding& part = member.devices.front();
    part.measured = std::min(measured - card.context, beyond(part.overhead, part.declared));
    measured -= part.measured;
  }
  holding.unasked = measured > holding.measured ? holding.unasked + beyond(measured - holding.measured,
                                                                           available(id, ordinal, Resource::driver))
                                                : beyond(holding.unasked, holding.measured - measured);
  holding.measured = measured;
}

void Ledger::note_whereabouts(uint64_t client, uint64_t resident, uint64_t swap_space) {
  Holding& holding = accounts_.at(client).devices.front();
  holding.absent = beyond(holding.movable, resident);
  holding.swap_space = swap_space;
}

void Ledger::measure_card(size_t device, uint64_t used) {
  Bin& bin = bins_.at(device);
  const Usage all = usage(device);
  const uint64_t outside = beyond(used, all.used - all.absent + all.driver + all.in_spares);
  // A client may have freed memory since the driver was asked, so a rise counts only when it is seen twice.
  const uint64_t confirmed = std::min(outside, std::exchange(bin.seen_outside, outside));
  if (confirmed < bin.outside || confirmed > bin.outside + kTolerance) bin.outside = confirmed;
  bin.driver_used = used;
}

std::optional<uint64_t> Ledger::overdrawn(size_t device) const {
  const Bin& bin = bins_.at(device);
  const Usage all = usage(device);
  const uint64_t lacking = beyond(all.used + all.driver + bin.outside, bin.card.memory);
  // Swap makes the room.
  if (lacking == 0 || oversubscription() != Oversubscription::off) return {};
  std::optional<uint64_t> worst;
  uint64_t most = 0;
  uint64_t together = 0;
  for (const auto& [id, account] : accounts_) {
    for (size_t ordinal = 0; ordinal < account.devices.size() && account.role != Role::spare; ++ordinal) {
      const Holding& holding = account.devices[ordinal];
      // One that can spill is about to.
      if (holding.device != device || holding.excess() == 0 ||
          std::min(holding.movable, spill_room(account, ordinal)) >= holding.excess()) {
        continue;
      }
      const uint64_t over = account.lease == 0
                                ? std::min(holding.excess(), holding.unasked)
                                : std::min(holding.excess(), beyond(lease_held(account.lease, ordinal), holding.quota));
      together += over;
      if (over > most) {
        most = over;
        worst = id;
      }
    }
  }
  // Otherwise the cause is outside, and nobody here is to blame.
  return together >= lacking ? worst : std::nullopt;
}

Usage Ledger::usage(size_t device, const std::string* tenant) const {
  Usage usage;
  std::map<uint64_t, std::pair<uint64_t, uint64_t>> leases;  // The quota of each, and what it holds.
  for (const auto& [id, account] : accounts_) {
    if (tenant != nullptr && account.tenant != *tenant) continue;
    for (const Holding& holding : account.devices) {
      if (holding.device != device) continue;
      if (account.role == Role::spare) {
        ++usage.spares;
        usage.in_spares += holding.driver();
        continue;
      }
      usage.clients += account.role == Role::client ? 1 : 0;
      usage.overheads += holding.overhead;
      usage.used += holding.used;
      usage.absent += holding.absent;
      usage.driver += holding.driver();
      usage.held += holding.held();
      auto& [quota, held] = leases[account.lease];
      quota = holding.quota;
      held += holding.held();
    }
  }
  for (const auto& [lease, each] : leases) {
    usage.quotas += each.first;
    usage.drawn += beyond(each.second, each.first);
  }
  return usage;
}

uint64_t Ledger::capacity(size_t device) const {
  const Bin& bin = bins_.at(device);
  return std::min(bin.card.budget, beyond(bin.card.memory, bin.outside));
}

uint64_t Ledger::unpromised(size_t device) const {
  const Usage all = usage(device);
  return beyond(capacity(device), all.promised() + all.drawn);
}

uint64_t Ledger::lease_held(uint64_t lease, size_t ordinal) const {
  uint64_t held = 0;
  for (const auto& [id, account] : accounts_) held += account.lease == lease ? account.devices.at(ordinal).held() : 0;
  return held;
}

uint64_t Ledger::unused(const Account& account, size_t ordinal) const {
  return account.lease == 0 ? 0 : beyond(account.devices.at(ordinal).quota, lease_held(account.lease, ordinal));
}

uint64_t Ledger::overhead(size_t device) const {
  // The margin is for the code and the workspaces of libraries.
  const uint64_t context = bins_.at(device).card.context;
  return round_up(policy_->config().overhead.value_or(context + context / 4), kGranule);
}

// A percentage includes the overheads, so that tenants whose parts add up to 100% fit together.
uint64_t Ledger::ceiling(const std::string& tenant, size_t device, uint64_t overheads) const {
  const wire::Amount& memory = policy_->rules_of(tenant).memory;
  if (memory == wire::Amount{}) return UINT64_MAX;
  return beyond(resolve(memory, bins_.at(device).card.budget), memory.percent != 0 ? overheads : 0);
}

uint64_t Ledger::tenant_room(const std::string& tenant, size_t device, uint64_t overhead) const {
  if (policy_->rules_of(tenant).memory == wire::Amount{}) return UINT64_MAX;
  const Usage own = usage(device, &tenant);
  return beyond(ceiling(tenant, device, own.overheads + overhead), own.quotas + own.drawn);
}

uint64_t Ledger::total(uint64_t client, size_t ordinal) const {
  const Account& account = accounts_.at(client);
  const Holding& holding = account.devices.at(ordinal);
  const uint64_t budget = bins_.at(holding.device).card.budget;
  const uint64_t own = std::min(
      account.lease != 0 ? holding.quota : budget,
      ceiling(account.tenant, holding.device, overhead(holding.device) + (account.pool != 0 ? holding.overhead : 0)));
  // Programs size their caches by the total, so endless spill shows only a whole budget.
  const bool endless = account.spill == wire::kUnlimited || bins_.at(holding.device).card.integrated;
  return std::min(own + std::min(holding.spill, whole_granules(std::min(policy_->host_budget(), UINT64_MAX / 2))),
                  endless ? budget : UINT64_MAX);
}

uint64_t Ledger::host_room(const Account& account, Resource resource) const {
  uint64_t host = 0;
  uint64_t pinned = 0;
  for (const auto& [id, other] : accounts_) {
    host += other.tenant == account.tenant ? other.host : 0;
    pinned += other.tenant == account.tenant ? other.pinned : 0;
  }
  const uint64_t budget = policy_->host_budget();
  const auto left = [&](const wire::Amount& limit, uint64_t held) {
    return limit == wire::Amount{} ? UINT64_MAX : beyond(resolve(limit, budget), held);
  };
  const Rules& rules = policy_->rules_of(account.tenant);
  return std::min({beyond(budget, host_used()), left(rules.host, host),
                   resource == Resource::pinned ? left(rules.pinned, pinned) : UINT64_MAX});
}

uint64_t Ledger::available(uint64_t client, size_t ordinal, Resource resource) const {
  const Account& account = accounts_.at(client);
  if (resource == Resource::pinned || resource == Resource::host) return host_room(account, resource);
  if (resource == Resource::spill) return spill_room(account, ordinal);
  const Holding& holding = account.devices.at(ordinal);
  uint64_t room = holding.movable;
  if (resource != Resource::anchor && account.lease == 0) {
    room = std::min(oversubscription() == Oversubscription::off ? unpromised(holding.device) : UINT64_MAX,
                    tenant_room(account.tenant, holding.device));
  } else if (resource != Resource::anchor) {
    // The tenant's rules may have been lowered since the quota was given.
    const Usage own = usage(holding.device, &account.tenant);
    room = std::min(unused(account, ordinal) + borrowable(account, ordinal),
                    beyond(ceiling(account.tenant, holding.device, own.overheads), own.held));
  }
  room = swappable_room(client, ordinal, resource, room);
  if (resource != Resource::driver) return room;
  // Less than a granule of excess is free, so that a client at its quota can still load a small module.
  return room + (holding.overhead + holding.excess() + kGranule - 1 - holding.driver());
}

std::string list_devices(const std::vector<size_t>& indexes) {
  std::string list;
  for (const size_t index : indexes) list += text("{}{}", list.empty() ? "" : ",", index);
  return text("device{} {}", indexes.size() > 1 ? "s" : "", list);
}

std::vector<size_t> devices_of(const Account& account) {
  std::vector<size_t> indexes;
  indexes.reserve(account.devices.size());
  for (const Holding& holding : account.devices) indexes.push_back(holding.device);
  return indexes;
}

std::string describe(const Account& account) {
  const std::string devices =
      list_devices(devices_of(account)) + (account.pool != 0 ? text(" in pool '{}'", account.terms.pool) : "");
  if (account.lease == 0) return text("{} with no quota", devices);
  std::string quotas;
  for (const Holding& holding : account.devices) {
    quotas += text("{}{}", quotas.empty() ? "" : ", ", wire::format_size(holding.quota));
  }
  return text("{} with {} of {}", devices, account.devices.size() > 1 ? "quotas" : "a quota", quotas);
}

}  // namespace gpumux::server
