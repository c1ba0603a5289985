#include "server/daemon/placement.h"

#include <cuda.h>

#include <cmath>
#include <tuple>

#include "server/daemon/members.h"
#include "wire/seat.h"

namespace gpumux::server {
namespace {

using wire::format_size;

// For a green context and the member's modules.
constexpr uint64_t kMemberOverhead = 16 * MiB;

// Why a device cannot take the client. The later in this list, the more a refusal that names it helps.
enum class Snag : uint8_t {
  forbidden,
  instance,
  no_spill,
  draining,
  too_small,
  ceiling,
  earmarked,
  partitions,
  memory,
  none
};

struct Option {
  Berth berth;
  Snag snag;
  uint64_t room = 0;  // The largest quota that fits now.
  uint64_t unpromised = 0;
  uint64_t admissible = 0;  // The same, or more with swap.
  size_t clients = 0;
  bool shrunk = false;        // It would get less than its percentage.
  bool ever = false;          // Whether it would fit if the device were empty.
  bool ours_to_free = false;  // And with what other programs hold of it now.

  [[nodiscard]] size_t device() const { return berth.holding.device; }
};

// What a percentage is taken of. A pool's own overhead comes off first, so that its members' parts add up.
uint64_t whole_for(const Ledger& ledger, const Applicant& applicant, size_t device) {
  return beyond(ledger.bins()[device].card.budget, applicant.pool_key.empty() ? 0 : ledger.overhead(device));
}

bool can_spill(const Ledger& ledger, const Device& card) {
  return card.maps_host || card.integrated || ledger.oversubscription() == Oversubscription::managed;
}

// What those who asked for percentages have of a device.
struct Percentages {
  double sum = 0;
  uint64_t pools = 0;  // The overheads of their pools, of which they have paid only their own parts.
};

Percentages percentages_on(const Ledger& ledger, size_t device, const std::string* tenant) {
  Percentages found;
  std::set<uint64_t> leases;
  std::set<uint64_t> pools{0};
  for (const auto& [id, account] : ledger.accounts()) {
    if (account.role != Account::Role::client || account.memory.percent == 0 ||
        (tenant != nullptr && account.tenant != *tenant) ||
        std::ranges::find(account.devices, device, &Holding::device) == account.devices.end()) {
      continue;
    }
    if (leases.insert(account.lease).second) found.sum += account.memory.percent;
    if (pools.insert(account.pool).second) found.pools += ledger.account(account.pool).devices.front().overhead;
  }
  return found;
}

// Percentages that add up should fit together, so one gives way where only pools' overheads keep it out. Returns
// whether it has.
bool fit_percentage(const Ledger& ledger, const Applicant& applicant, Berth& berth) {
  const size_t device = berth.holding.device;
  const uint64_t asked = berth.holding.quota;
  const auto fit = [&](double whole, uint64_t room, const std::string* tenant) {
    const Percentages others = percentages_on(ledger, device, tenant);
    const uint64_t lacking = round_up(beyond(berth.holding.quota + berth.overheads(), room), kGranule);
    if (others.sum + applicant.request.memory.percent <= whole + kPercentRounding && lacking < berth.holding.quota &&
        lacking <= berth.pool_overhead + others.pools) {
      berth.holding.quota -= lacking;
    }
  };
  if (const double part = ledger.policy().rules_of(applicant.tenant).memory.percent; part != 0)
    fit(part, ledger.tenant_room(applicant.tenant, device), &applicant.tenant);
  if (ledger.oversubscription() == Oversubscription::off) fit(100, ledger.unpromised(device), nullptr);
  return berth.holding.quota != asked;
}

Option consider(const Ledger& ledger, const Applicant& applicant, const Earmarks& earmarks, size_t device) {
  const Request& request = applicant.request;
  const Ledger::Bin& bin = ledger.bins()[device];
  Option option{berth_on(ledger, applicant, device), Snag::none};
  const auto with = [&](Snag snag) {
    option.snag = snag;
    return option;
  };
  if (!ledger.policy().may_use(applicant.tenant, device)) return with(Snag::forbidden);
  if (bin.card.is_instance() && request.wanted() > 1) return with(Snag::instance);
  if (request.spill != wire::Amount{} && request.spill != wire::kUnlimited && !can_spill(ledger, bin.card))
    return with(Snag::no_spill);
  if (bin.draining) return with(Snag::draining);
  option.shrunk = request.memory.percent != 0 && fit_percentage(ledger, applicant, option.berth);
  const uint64_t quota = option.berth.holding.quota;
  if (request.memory.percent != 0 && quota == 0) return with(Snag::too_small);
  if (earmarks.devices.contains(device)) return with(Snag::earmarked);

  const uint64_t overheads = option.berth.overheads();
  option.unpromised = ledger.unpromised(device);
  option.admissible = ledger.admissible(device, overheads, applicant.evictable);
  option.ours_to_free = quota + overheads <= ledger.capacity(device);
  option.clients = ledger.usage(device).clients;
  option.ever = quota + option.berth.holding.overhead <= whole_for(ledger, applicant, device);
  const uint64_t allowed = ledger.tenant_room(applicant.tenant, device, overheads);
  option.room = whole_granules(std::min(allowed, beyond(option.admissible, overheads)));
  // Under a percentage, even a client without a quota takes its overhead from the tenant's part.
  const bool includes_overheads = ledger.policy().rules_of(applicant.tenant).memory.percent != 0;
  if (includes_overheads ? quota + overheads > ledger.tenant_room(applicant.tenant, device) : quota > allowed)
    return with(Snag::ceiling);
  if (!members_of(ledger, option.berth.pool).can_take(bin.card, request.terms.sms)) return with(Snag::partitions);
  return with(quota + overheads > option.admissible ? Snag::memory : Snag::none);
}

bool better(const Option& a, const Option& b, Placement placement) {
  if (a.shrunk != b.shrunk) return b.shrunk;
  // A client without a quota is of no use on a device with nothing left to draw on.
  if ((a.room == 0) != (b.room == 0)) return a.room != 0;
  const auto swaps = [](const Option& each) {
    return each.berth.holding.quota + each.berth.overheads() > each.unpromised;
  };
  if (swaps(a) != swaps(b)) return swaps(b);
  if (placement == Placement::pack) return std::tuple(b.clients, a.unpromised) < std::tuple(a.clients, b.unpromised);
  return std::tuple(a.clients, b.unpromised) < std::tuple(b.clients, a.unpromised);
}

class Explainer {
 public:
  Explainer(const Ledger& ledger, const Applicant& applicant, const std::vector<Option>& options)
      : ledger_(ledger), applicant_(applicant), request_(applicant.request), options_(options) {}

  // `lacking` are the devices without room, any of which would have helped.
  [[nodiscard]] tl::unexpected<Refusal> explain(const std::vector<Option>& lacking, bool named) const {
    const Option& best = *std::max_element(lacking.begin(), lacking.end(), [](const Option& a, const Option& b) {
      const auto hopeless = [](const Option& each) { return each.snag == Snag::memory && !each.ever; };
      return std::tuple(!hopeless(a), a.snag, a.admissible) < std::tuple(!hopeless(b), b.snag, b.admissible);
    });
    const size_t device = best.device();
    switch (best.snag) {
      case Snag::forbidden:
        return refuse(CUDA_ERROR_NOT_PERMITTED,
                      text("tenant '{}' may not use device {}; ask for other devices or fewer, or ask the operator to "
                           "add it to the tenant's `devices`",
                           applicant_.tenant, device));
      case Snag::instance:
        return refuse(CUDA_ERROR_INVALID_DEVICE,
                      text("asked for {} devices, but device {} is a MIG instance, and a process that uses one can use "
                           "no other; ask for one device",
                           request_.wanted(), device));
      case Snag::no_spill:
        return refuse(CUDA_ERROR_NOT_SUPPORTED,
                      text("asked for --spill, but the driver cannot map host memory at the addresses of device {}; "
                           "leave it out, or upgrade the server's driver",
                           device));
      case Snag::draining:
        return refuse(CUDA_ERROR_DEVICE_UNAVAILABLE,
                      text("device {} is draining and takes no new client; use --wait, or ask the operator", device));
      case Snag::earmarked:
        return refuse(CUDA_ERROR_DEVICE_UNAVAILABLE,
                      text("an earlier client is queued for device {}; use --wait to queue behind it", device));
      case Snag::too_small:
        return too_small(best);
      case Snag::ceiling:
        return over_ceiling(best);
      case Snag::partitions:
        return no_partition(best);
      default:
        return no_room(best, lacking.size() > 1, named);
    }
  }

 private:
  [[nodiscard]] std::string asked(const Option& option) const {
    const uint64_t overheads = option.berth.overheads();
    if (request_.memory == wire::Amount{})
      return text("the {} of device memory that a worker needs", format_size(overheads));
    return text("{} of device memory{}{}", describe(request_.memory, option.berth.holding.quota),
                overheads != 0 ? text(" and {} for its worker", format_size(overheads)) : "",
                request_.wanted() > 1 ? text(" on each of {} devices", request_.wanted()) : "");
  }

  [[nodiscard]] tl::unexpected<Refusal> too_small(const Option& option) const {
    const uint64_t overhead = option.berth.holding.overhead;
    const auto whole = static_cast<double>(whole_for(ledger_, applicant_, option.device()));
    const double least = std::floor(static_cast<double>(overhead + kGranule) / std::max(whole, 1.0) * 1000 + 1) / 10;
    return refuse(CUDA_ERROR_OUT_OF_MEMORY,
                  text("asked for {}% of device {}, but a percentage includes the {} that its worker needs, and that "
                       "leaves nothing; ask for at least {}%, or for a size in bytes",
                       request_.memory.percent, option.device(), format_size(overhead), least));
  }

  [[nodiscard]] tl::unexpected<Refusal> over_ceiling(const Option& option) const {
    const std::string& tenant = applicant_.tenant;
    const wire::Amount& rule = ledger_.policy().rules_of(tenant).memory;
    const uint64_t left = whole_granules(ledger_.tenant_room(tenant, option.device(), option.berth.overheads()));
    const bool alone = ledger_.usage(option.device(), &tenant).clients == 0;
    return refuse(
        alone ? CUDA_ERROR_NOT_PERMITTED : CUDA_ERROR_OUT_OF_MEMORY,
        text("asked for {}, but tenant '{}' may have {} of device {} and has {} free; {}{}ask the operator to "
             "raise its `memory`",
             asked(option), tenant, describe(rule, resolve(rule, ledger_.bins()[option.device()].card.budget)),
             option.device(), format_size(left), alone ? "" : "use --wait to queue until another ends, or ",
             left != 0 ? text("ask for at most {} with --memory, or ", format_size(left)) : ""),
        {.tenants = {tenant}});
  }

  [[nodiscard]] tl::unexpected<Refusal> no_partition(const Option& option) const {
    const Members members = members_of(ledger_, option.berth.pool);
    const std::string pool =
        text("pool '{}' on device {}", ledger_.account(option.berth.pool).terms.pool, option.device());
    std::string why = text("asked for --sms {}%, but {} has {}% free; ask for less", request_.terms.sms, pool,
                           std::round((100 - members.sms) * 100) / 100);
    if (const Device& card = ledger_.bins()[option.device()].card; members.sms + request_.terms.sms <= 100) {
      why = text(
          "asked for --sms {}%, which takes {} of the {} groups of multiprocessors, but {} has {} free; name another "
          "with --pool",
          request_.terms.sms, members.groups_with(card, request_.terms.sms) - members.groups, card.groups, pool,
          card.groups - members.groups);
    }
    if (members.count >= wire::kMaxPoolMembers) {
      why = text("{} has {} members, which is all that it takes; name another with --pool", pool, members.count);
    } else if ((members.sms == 0) != (request_.terms.sms == 0)) {
      why = text("the members of {} have {}, and either all have one or none; name another with --pool", pool,
                 members.sms == 0 ? "no partition" : "partitions (--sms)");
    }
    return refuse(CUDA_ERROR_DEVICE_UNAVAILABLE, why + ", or use --wait", {.partitions = {applicant_.pool_key}});
  }

  [[nodiscard]] tl::unexpected<Refusal> no_room(const Option& option, bool among_several, bool named) const {
    const uint64_t budget = ledger_.bins()[option.device()].card.budget;
    const auto fitting = static_cast<size_t>(
        std::count_if(options_.begin(), options_.end(), [](const Option& each) { return each.snag == Snag::none; }));
    std::string other_devices;
    if (fitting >= request_.wanted()) other_devices = ", or leave out --device";
    if (fitting < request_.wanted() && fitting != 0) other_devices = text(", or use --gpus {}", fitting);
    // This answer is also given for an empty ledger, so it must not say what is free.
    if (!option.ever) {
      return refuse(CUDA_ERROR_OUT_OF_MEMORY,
                    text("asked for {} on device {}, but that is more than a whole budget ({}), so raise `gpumux serve "
                         "--budget` or use a larger card{}",
                         asked(option), option.device(), format_size(budget), other_devices),
                    {.devices = nearest_to_fitting()});
    }
    std::string help = "use --wait to queue until another client ends (see `gpumux status`)";
    if (option.room != 0 && (named || fitting + 1 == request_.wanted()))
      help += text(", or ask for at most {} with --memory", format_size(option.room));
    help += other_devices + swap_limit(option);
    const char* rank = fitting == 0 ? ", which has the most," : ", the next best,";
    return refuse(
        CUDA_ERROR_OUT_OF_MEMORY,
        text("asked for {}, but device {}{} has {} free of {}; {}", asked(option), option.device(),
             among_several ? rank : "", format_size(whole_granules(option.admissible)), format_size(budget), help),
        {.devices = nearest_to_fitting()});
  }

  // What keeps swap from making up the difference.
  [[nodiscard]] std::string swap_limit(const Option& option) const {
    if (ledger_.oversubscription() == Oversubscription::off) return {};
    if (!applicant_.evictable) return ". This client's memory cannot be moved";
    Overcommitment all = ledger_.overcommitment(option.device());
    all.fixed += option.berth.overheads();
    all.claims.push_back({option.berth.holding.quota});
    if (all.capacity + all.overflow() > all.most)
      return ". Managed memory may not exceed the card without `serve --managed-beyond-card`";
    if (const uint64_t left = std::exchange(all.host, UINT64_MAX); all.holds()) {
      return text(". Swap would need {} of host memory, and the host budget has {} for it",
                  format_size(all.swap_space()), format_size(left));
    }
    return text(". Each client must fit beside the {} that cannot be swapped", format_size(all.fixed));
  }

  // With nobody new on them, they only get nearer. No waiter keeps others from a device that other programs have
  // filled.
  [[nodiscard]] std::set<size_t> nearest_to_fitting() const {
    std::vector<Option> sorted = options_;
    std::stable_sort(sorted.begin(), sorted.end(),
                     [](const Option& a, const Option& b) { return a.unpromised > b.unpromised; });
    std::set<size_t> devices(request_.devices.begin(), request_.devices.end());
    for (const Option& each : sorted) {
      if (each.ever && each.ours_to_free && each.snag >= Snag::memory && devices.size() < request_.wanted())
        devices.insert(each.device());
    }
    std::erase_if(devices, [&](size_t device) { return !options_[device].ours_to_free; });
    return devices;
  }

  const Ledger& ledger_;
  const Applicant& applicant_;
  const Request& request_;
  const std::vector<Option>& options_;
};

}  // namespace

std::string describe(const wire::Amount& memory, uint64_t quota) {
  if (memory.bytes != 0) return format_size(memory.bytes);
  return text("{}% ({})", memory.percent, format_size(quota));
}

uint64_t member_overhead(const Ledger& ledger, size_t device) {
  return std::min(ledger.overhead(device), kMemberOverhead);
}

Berth berth_on(const Ledger& ledger, const Applicant& applicant, size_t device) {
  const Request& request = applicant.request;
  Berth berth{{.device = device, .overhead = ledger.overhead(device)}};
  if (!applicant.pool_key.empty()) {
    for (const auto& [id, account] : ledger.accounts()) {
      if (account.pool_key != applicant.pool_key || account.devices.front().device != device) continue;
      // Partitions hold only within one worker. Other members can do with a second.
      if (account.terms.sms != 0 || members_of(ledger, id).count < wire::kMaxPoolMembers) berth.pool = id;
    }
    berth.pool_overhead = berth.pool == 0 ? berth.holding.overhead : 0;
    berth.holding.overhead = member_overhead(ledger, device);
  }
  const uint64_t quota = resolve(request.memory, whole_for(ledger, applicant, device));
  berth.holding.quota = request.memory.percent != 0 ? beyond(quota, berth.holding.overhead) : quota;
  if (const Device& card = ledger.bins()[device].card; can_spill(ledger, card))
    berth.holding.spill = request.spill == wire::kUnlimited ? UINT64_MAX : resolve(request.spill, card.budget);
  return berth;
}

Verdict<std::vector<Berth>> place(const Ledger& ledger, const Applicant& applicant, const Earmarks& earmarks) {
  const Request& request = applicant.request;
  if (request.wanted() > ledger.bins().size()) {
    return refuse(CUDA_ERROR_INVALID_DEVICE,
                  text("asked for {} devices with --gpus, but the server has {} (see `gpumux status`)",
                       request.wanted(), ledger.bins().size()));
  }
  std::vector<Option> options;
  for (size_t device = 0; device < ledger.bins().size(); ++device)
    options.push_back(consider(ledger, applicant, earmarks, device));
  const Explainer explainer(ledger, applicant, options);

  std::vector<Berth> chosen;
  for (const size_t device : request.devices) {
    if (options[device].snag != Snag::none) return explainer.explain({options[device]}, true);
    chosen.push_back(options[device].berth);
  }
  std::vector<Option> candidates;
  std::vector<Option> lacking;
  for (const Option& option : options) {
    if (std::find(request.devices.begin(), request.devices.end(), option.device()) != request.devices.end()) continue;
    (option.snag == Snag::none ? candidates : lacking).push_back(option);
  }
  const size_t more = request.wanted() - chosen.size();
  if (candidates.size() < more) return explainer.explain(lacking, false);
  std::stable_sort(candidates.begin(), candidates.end(),
                   [&](const Option& a, const Option& b) { return better(a, b, ledger.policy().config().placement); });
  candidates.resize(more);
  std::sort(candidates.begin(), candidates.end(),
            [](const Option& a, const Option& b) { return a.device() < b.device(); });
  for (const Option& option : candidates) chosen.push_back(option.berth);
  return chosen;
}

}  // namespace gpumux::server
