#include "server/daemon/members.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "wire/seat.h"

namespace gpumux::server {

void Members::add_partition(const Device& card, double percent) {
  sms += percent;
  if (percent == 0 || card.groups == 0) return;
  const auto whole = static_cast<unsigned>(std::lround(card.multiprocessors * percent / 100)) / card.group_size;
  if (whole == 0 && card.multiprocessors > card.groups * card.group_size && !std::exchange(has_remainder, true)) return;
  groups += std::clamp(whole, 1U, card.groups);
}

unsigned Members::groups_with(const Device& card, double percent) const {
  Members more = *this;
  more.add_partition(card, percent);
  return more.groups;
}

bool Members::can_take(const Device& card, double percent) const {
  if (count == 0) return true;
  return count < wire::kMaxPoolMembers && (sms == 0) == (percent == 0) && sms + percent <= 100 + kPercentRounding &&
         groups_with(card, percent) <= card.groups;
}

Members members_of(const Ledger& ledger, uint64_t pool) {
  Members members;
  std::set<uint64_t> jobs;
  for (const auto& [id, account] : ledger.accounts()) {
    if (pool == 0 || account.pool != pool) continue;
    ++members.count;
    if (jobs.insert(account.job).second)
      members.add_partition(ledger.bins()[account.devices.front().device].card, account.terms.sms);
  }
  return members;
}

}  // namespace gpumux::server
