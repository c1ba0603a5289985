#include "server/daemon/swapper.h"

#include <algorithm>
#include <tuple>

#include "server/daemon/devices.h"

namespace gpumux::server {
namespace {

using namespace std::chrono_literals;
using Seconds = Swapper::Seconds;

// A turn is this many times as long as the swap before it.
constexpr double kTurnPerSwap = 20;
constexpr Seconds kShortestTurn = 200ms;
constexpr Seconds kLongestTurn = 30s;
// Waiting out a pause for as long as a swap takes is never worse than twice the best choice.
constexpr Seconds kShortestPause = 20ms;
constexpr Seconds kLongestPause = 500ms;
// One of lower priority gets a turn once it has waited this many times as long.
constexpr double kStarvationFactor = 20;
// How long a client may take to begin leaving. It doubles, for the sake of long kernels.
constexpr Seconds kLeavingPatience = 2s;
constexpr unsigned kMaxDoublings = 10;
constexpr auto kPeriod = 5ms;
// The slack doubles at most this often, and halves after that long.
constexpr auto kSlackGrowth = 100ms;
constexpr auto kSlackDecay = 10s;

Seconds turn_for(Seconds cost) { return std::clamp(cost * kTurnPerSwap, kShortestTurn, kLongestTurn); }

Swapper::Time later_by(Swapper::Time now, Seconds delay) {
  return now + std::chrono::ceil<std::chrono::nanoseconds>(delay);
}

}  // namespace

uint64_t Swapper::occupied() const {
  uint64_t all = 0;
  for (const auto& [id, seat] : seats_) all += seat.occupied();
  return all;
}

std::optional<Swapper::Time> Swapper::step(Time now) {
  heed_refusals(now);
  follow(now);
  choose_runners(now);
  set_targets(now);
  if (set_allowances()) return now;
  const bool settled = std::all_of(seats_.begin(), seats_.end(), [](const auto& each) {
    const Seat& seat = each.second;
    return !seat.loading_since && seat.report.resident <= seat.allowance && seat.allowance == seat.target;
  });
  if (!settled || contested_ || !fits()) return now + kPeriod;
  return slack_ != 0 ? std::optional(slack_changed_at_ + kSlackDecay) : std::nullopt;
}

// The ledger learns late, and only roughly, what the driver and other programs take. The card's own answer settles it.
void Swapper::heed_refusals(Time now) {
  uint64_t refused = 0;
  for (auto& [id, seat] : seats_)
    refused = std::max(refused, seat.report.refused - std::exchange(seat.refused, seat.report.refused));
  const bool grows = refused != 0 && fits() && now - slack_changed_at_ >= kSlackGrowth;
  if (!grows && (slack_ == 0 || now - slack_changed_at_ < kSlackDecay)) return;
  slack_ = grows ? std::min(std::max(2 * slack_, refused), granted_room_ / 2) : whole_granules(slack_ / 2);
  slack_changed_at_ = now;
  set_room(granted_room_);
}

// A kernel that waits for work which the closed gate holds back would never end. So such a client may go on for a
// while.
void Swapper::watch_eviction(Seat& seat, Time now) {
  const uint64_t resident = seat.report.resident;
  if (seat.progress_at && resident < seat.progress) seat.failures = 0;
  if (resident <= seat.allowance) return seat.progress_at.reset();
  if (!seat.progress_at || resident < seat.progress) {
    seat.progress_at = now;
    seat.progress = resident;
  }
  if (now - *seat.progress_at < kLeavingPatience * (1 << seat.failures)) return;
  seat.failures = std::min(seat.failures + 1, kMaxDoublings);
  seat.excused_until = later_by(now, kLeavingPatience / 2);
  seat.progress_at.reset();
}

void Swapper::follow_cap(Seat& seat, Time now) {
  const std::optional<Scheduler::Savings>& savings = seat.report.savings;
  // Others of its tenant may be spending the same cap, so it does not wait for ever.
  if (!savings || savings->left >= std::min(turn_for(seat.cost), Scheduler::kLongestSaving * savings->fraction) ||
      now - seat.served_at > Scheduler::kLongestSaving || (!seat.active && seat.is_whole())) {
    seat.throttled = false;
  } else if (savings->spent && !seat.loading_since) {
    seat.throttled = true;
    seat.relieved = false;
  }
}

void Swapper::follow(Time now) {
  const Seconds elapsed = now - std::exchange(stepped_at_, now);
  std::map<wire::Priority, double> floors;
  // The order stands still while anyone is leaving, or two equals would each be asked to leave in the other's place.
  const bool evicting = std::any_of(seats_.begin(), seats_.end(), [](const auto& each) {
    return each.second.report.resident > each.second.allowance;
  });
  for (auto& [id, seat] : seats_) {
    if (std::exchange(seat.loaded, seat.report.resident) < seat.report.resident || evicting || !seat.loading_since)
      seat.loaded_at = now;
    // The card may be too small for it now. It must not keep the device from those that fit.
    const bool stalled = now - seat.loaded_at >= kLeavingPatience;
    if (stalled) seat.sheltered = seat.relieved = false;
    if (contested_ && !evicting && seat.running && (!seat.loading_since || stalled))
      seat.pass += elapsed.count() / seat.terms.share;
    if (!seat.competes()) continue;
    double& floor = floors.try_emplace(seat.terms.priority, seat.pass).first->second;
    floor = std::min(floor, seat.pass);
  }
  for (auto& [id, seat] : seats_) {
    watch_eviction(seat, now);
    if (seat.loading_since && seat.is_whole()) {
      seat.cost = now - *std::exchange(seat.loading_since, std::nullopt);
      seat.turn_end = later_by(now, turn_for(seat.cost));
    }
    const bool competed = seat.competes();
    follow_cap(seat, now);
    const bool was_active =
        std::exchange(seat.active, seat.report.wanting || now - seat.report.active_at <
                                                              std::clamp(seat.cost, kShortestPause, kLongestPause));
    // Time that it did not ask for is not owed to it later. Nor is a debt kept once those it is owed to have gone.
    if (const auto floor = floors.find(seat.terms.priority); seat.competes() && !competed && floor != floors.end())
      seat.pass = std::clamp(seat.pass, floor->second, floor->second + turn_for(seat.cost).count() / seat.terms.share);
    if (!seat.active || !was_active || seat.running) seat.served_at = now;
    if (!seat.active) seat.running = false;
    if (!seat.running || (!seat.loading_since && now >= seat.turn_end)) seat.sheltered = seat.relieved = false;
    if (!seat.running) seat.loading_since.reset();
  }
}

std::vector<Swapper::Seat*> Swapper::in_order_of_claim() {
  std::vector<Seat*> seats;
  seats.reserve(seats_.size());
  for (auto& [id, seat] : seats_) seats.push_back(&seat);
  const auto rank = [](const Seat* seat) {
    // Those that are throttled take turns as equals.
    const wire::Priority priority = seat->throttled ? wire::Priority::low : seat->terms.priority;
    return std::tuple(seat->active, seat->competes(), seat->relieved, priority, seat->sheltered, -seat->pass,
                      seat->running, -seat->served_at.time_since_epoch());
  };
  std::stable_sort(seats.begin(), seats.end(), [&](const Seat* a, const Seat* b) {
    return a->active || b->active ? rank(a) > rank(b) : a->report.active_at > b->report.active_at;
  });
  return seats;
}

void Swapper::choose_runners(Time now) {
  wire::Priority highest = wire::Priority::low;
  bool relieving = false;
  uint64_t left = room_;
  for (auto& [id, seat] : seats_) {
    if (seat.competes()) highest = std::max(highest, seat.terms.priority);
    relieving |= seat.relieved;
    if (now < seat.excused_until) left = beyond(left, seat.report.resident);
  }
  for (auto& [id, seat] : seats_) {
    if (relieving || !seat.competes() || seat.terms.priority == highest) continue;
    relieving = seat.relieved = now - seat.served_at > turn_for(seat.cost) * kStarvationFactor;
  }
  contested_ = false;
  const bool all_can_leave = left == room_;
  bool first = true;
  for (Seat* seat : in_order_of_claim()) {
    if (!seat->active) break;
    const uint64_t needed = beyond(seat->terms.size, now < seat->excused_until ? seat->report.resident : 0);
    // Other programs may have left the device too small for anyone. Then the card is left to decide.
    const bool runs = needed <= left || (first && all_can_leave);
    first = false;
    if (runs && !seat->running && !seat->is_whole()) {
      seat->loading_since = now;
      // One that passes a larger waiter must not keep it waiting.
      seat->sheltered = !contested_;
    }
    if (runs && seat->relieved && !seat->running && seat->is_whole())
      seat->turn_end = later_by(now, turn_for(seat->cost));
    seat->running = runs;
    left = beyond(left, runs ? needed : 0);
    contested_ |= !runs;
  }
}

void Swapper::set_targets(Time now) {
  std::vector<Seat*> seats = in_order_of_claim();
  uint64_t all = 0;
  for (Seat* seat : seats) all += seat->target = seat->running ? seat->terms.size : seat->report.resident;
  // Idle clients give way first, the longest idle before the others. Then those whose turn is furthest off.
  std::stable_sort(seats.begin(), seats.end(), [](const Seat* a, const Seat* b) {
    return std::tuple(a->terms.pressing, a->running) > std::tuple(b->terms.pressing, b->running);
  });
  const bool pressed = !seats.empty() && seats.front()->terms.pressing;
  for (auto each = seats.rbegin(); each != seats.rend() && all > room_; ++each) {
    Seat& seat = **each;
    if (now < seat.excused_until || (seat.running && (!pressed || seat.terms.pressing))) continue;
    const uint64_t cut = std::min(seat.target, all - room_);
    seat.target -= cut;
    all -= cut;
  }
  for (Seat* seat : seats) {
    const uint64_t lacking = beyond(seat->terms.size, seat->target);
    if (all + lacking > room_) continue;
    seat->target += lacking;
    all += lacking;
  }
}

bool Swapper::set_allowances() {
  uint64_t targets = 0;
  for (const auto& [id, seat] : seats_) targets += seat.target;
  const bool excused = std::any_of(seats_.begin(), seats_.end(),
                                   [&](const auto& each) { return stepped_at_ < each.second.excused_until; });
  uint64_t free = beyond(excused ? room_ : std::max(room_, targets), occupied());
  bool lowered = false;
  for (Seat* seat : in_order_of_claim()) {
    const uint64_t more = std::min(free, beyond(seat->target, seat->occupied()));
    const uint64_t allowance = std::min(seat->target, seat->occupied() + more);
    free -= more;
    lowered |= std::exchange(seat->allowance, allowance) > allowance;
  }
  return lowered;
}

}  // namespace gpumux::server
