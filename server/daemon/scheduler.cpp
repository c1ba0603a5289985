#include "server/daemon/scheduler.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

namespace gpumux::server {
namespace {

using namespace std::chrono_literals;
using wire::Demand;
using wire::Permit;
using Seconds = Scheduler::Seconds;

// A handover costs 0.2 ms of the device's time, or 0.5 ms if the client waits for each launch. So a round in which each
// ready party has a turn lasts this long, unless that would make their turns too short.
constexpr Seconds kRound = 64ms;
constexpr Seconds kTurnInACrowd = 16ms;
// How long a new holder waits for the last one's work to end, and a granted worker may take to show up.
constexpr auto kPatience = 20ms;
// A party that asked this recently is only between two requests, and keeps up to as much of what it is owed.
constexpr auto kMemory = 50ms;
constexpr auto kStarvation = 100ms;
constexpr auto kRelief = 5ms;
// The pause after a relief, against the time that it really took.
constexpr int kReliefPause = 20;
// For how long an idle capped client keeps the others on turns.
constexpr auto kCappedMemory = 1s;
constexpr auto kQuietPeriod = 250ms;
constexpr auto kShortestSleep = 50us;

// What a cap must have saved up before it opens: enough for a burst that is long against a handover, unless the pause
// before it would be long.
Seconds savings_for(double fraction) { return std::min<Seconds>(20ms, 100ms * fraction) * (1 - fraction); }

Scheduler::Time after(Scheduler::Time now, Seconds delay) {
  return now + std::chrono::ceil<std::chrono::nanoseconds>(std::clamp<Seconds>(delay, kShortestSleep, 1h));
}

}  // namespace

void Scheduler::unseat(uint64_t id) {
  const auto node = seats_.extract(id);
  gpu_time_ += node.mapped().busy();
}

std::optional<Scheduler::Time> Scheduler::step(Time now) {
  wake_.reset();
  charge(now - std::exchange(stepped_at_, now));
  raise_floors();
  gather(now);
  bound_credits(now);
  end_relief(now);
  if (now - period_start_ >= contention_.period()) end_period(now);
  if (parties_.size() > 1) wake_by(after(period_start_, quiet_ ? kQuietPeriod : contention_.period()));
  turns_ = must_take_turns(now) || (contention_.wants_turns() && parties_.size() > 1);
  if (turns_) choose_holder(now);
  set_permits(now);
  return wake_;
}

// The driver slices time evenly between those whose work overlaps.
void Scheduler::charge(Seconds elapsed) {
  const auto engaged =
      std::count_if(parties_.begin(), parties_.end(), [](const auto& each) { return each.second.engaged; });
  const Seconds each = turns_ && engaged != 0 ? elapsed / engaged : Seconds{};
  for (auto& [id, party] : parties_) {
    if (!party.engaged) continue;
    party.held += each;
    party.pass += each.count() / party.weight;
    if (relief_ && relief_->party == id) relief_->held += each;
  }
  std::set<std::pair<std::string_view, uint64_t>> spenders;
  for (const auto& [id, seat] : seats_) {
    for (const auto& [name, fraction] : seat.terms.caps) {
      const auto bucket = buckets_.find(name);
      if (bucket != buckets_.end() && seat.demand == Demand::engaged && spenders.emplace(name, seat.terms.party).second)
        bucket->second.left -= each;
    }
  }
  for (auto& [name, bucket] : buckets_) {
    const Seconds enough = savings_for(bucket.fraction);
    const Seconds most = enough + (bucket.saving ? kLongestSaving : kRound / 2) * bucket.fraction;
    if (bucket.left < most) bucket.left = std::min(bucket.left + elapsed * bucket.fraction, most);
    bucket.open = bucket.left >= (bucket.open ? Seconds{1ns} : enough);
  }
}

std::optional<Scheduler::Savings> Scheduler::savings(uint64_t id) const {
  std::optional<Savings> least;
  for (const auto& [name, fraction] : seats_.at(id).terms.caps) {
    const auto bucket = buckets_.find(name);
    if (bucket != buckets_.end() && (!least || bucket->second.left < least->left))
      least = {fraction, bucket->second.left, !bucket->second.open};
  }
  return least;
}

bool Scheduler::is_within_caps(const Seat& seat) const {
  return std::all_of(seat.terms.caps.begin(), seat.terms.caps.end(),
                     [&](const auto& cap) { return buckets_.at(cap.first).open; });
}

// Makes the parties and the buckets what the seats say now.
void Scheduler::gather(Time now) {
  for (auto& [id, party] : parties_) {
    if (party.ready) party.ready_at = now;
    party.priority = wire::Priority::low;
    party.seated = party.engaged = party.ready = false;
  }
  // A debt outlives its seats, or a tenant could shed it by starting anew.
  std::erase_if(buckets_, [](const auto& each) { return !each.second.named && each.second.open; });
  for (auto& [name, bucket] : buckets_) bucket.named = bucket.saving = false;
  for (auto& [id, seat] : seats_) {
    for (const auto& [name, fraction] : seat.terms.caps) {
      Bucket& bucket = buckets_.try_emplace(name, Bucket{.left = savings_for(fraction)}).first->second;
      bucket.fraction = fraction;
      bucket.named = true;
      bucket.saving |= seat.latest.away;
    }
    if (seat.demand != Demand::idle || seat.latest.demand != Demand::idle) seat.wanted_at = now;
    if (seat.demand != Demand::waiting || seat.permit != Permit::granted) seat.granted_at = now;
    seat.demand = seat.latest.demand;
    seat.absent = seat.demand == Demand::waiting && (seat.absent || now - seat.granted_at >= kPatience);

    Party& party = parties_[seat.terms.party];
    party.seated = true;
    party.priority = std::max(party.priority, seat.terms.priority);
    party.engaged |= seat.demand == Demand::engaged;
    party.ready |= seat.demand != Demand::idle && !seat.absent && is_within_caps(seat);
  }
  std::erase_if(parties_, [](const auto& each) { return !each.second.seated; });
  if (holder_ && !parties_.contains(*holder_)) holder_.reset();
  for (const auto& [id, weight] : weights([](const Party& party) { return party.ready; }))
    parties_.at(id).weight = weight;
}

std::map<uint64_t, double> Scheduler::weights(const std::function<bool(const Party&)>& competes) const {
  using Group = std::pair<std::string_view, wire::Priority>;
  const auto group_of = [&](const Terms& terms) { return Group(terms.tenant, parties_.at(terms.party).priority); };
  std::map<std::pair<Group, uint64_t>, uint32_t> asked;
  for (const auto& [id, seat] : seats_) {
    uint32_t& most = asked[{group_of(seat.terms), seat.terms.party}];
    most = std::max(most, seat.terms.share);
  }
  std::map<Group, double> sums;
  for (const auto& [who, share] : asked) sums[who.first] += competes(parties_.at(who.second)) ? share : 0;

  std::map<uint64_t, double> result;
  for (const auto& [id, seat] : seats_) {
    const Terms& terms = seat.terms;
    const double share = asked.at({group_of(terms), terms.party});
    const double sum = sums.at(group_of(terms)) + (competes(parties_.at(terms.party)) ? 0 : share);
    const bool exceeds = terms.tenant_share != 0 && sum > terms.tenant_share;
    result[terms.party] = std::max(result[terms.party], exceeds ? share * terms.tenant_share / sum : share);
  }
  return result;
}

// From those who wanted the time that has just been charged. One that is capped, or asks little, soon drops out.
void Scheduler::raise_floors() {
  std::map<wire::Priority, double> least;
  for (const auto& [id, party] : parties_) {
    if (!party.ready) continue;
    double& pass = least.try_emplace(party.priority, party.pass).first->second;
    pass = std::min(pass, party.pass);
  }
  for (const auto& [priority, pass] : least) floors_[priority] = std::max(floors_[priority], pass);
}

Seconds Scheduler::lead() const {
  const auto ready =
      std::count_if(parties_.begin(), parties_.end(), [](const auto& each) { return each.second.ready; });
  return std::max(kTurnInACrowd, kRound / std::max<ptrdiff_t>(ready, 2)) / 2;
}

// Time that a party did not ask for is not owed to it later.
void Scheduler::bound_credits(Time now) {
  const Seconds ahead = lead();
  std::map<uint64_t, double> lifts;
  for (auto& [id, party] : parties_) {
    const double floor = floors_[party.priority];
    if (std::exchange(party.ranked_in, party.priority).value_or(party.priority) != party.priority) party.pass = floor;
    const Seconds credit = now - party.ready_at < kMemory ? kMemory : ahead;
    lifts[id] = std::max(0.0, floor - credit.count() / party.weight - party.pass);
  }
  // Those that one cap has held back rise together, and so keep their order for when it opens.
  for (const auto& [cap, ids] : held_back_) {
    double most = 0;
    for (const uint64_t id : ids) most = std::max(most, lifts[id]);
    for (const uint64_t id : ids) lifts[id] = most;
  }
  for (auto& [id, party] : parties_) party.pass += lifts.at(id);

  held_back_.clear();
  for (const auto& [id, seat] : seats_) {
    const Party& party = parties_.at(seat.terms.party);
    for (const auto& [name, fraction] : seat.terms.caps) {
      if (seat.demand != Demand::idle && !party.ready && !buckets_.at(name).open)
        held_back_[{name, party.priority}].insert(seat.terms.party);
    }
  }
}

void Scheduler::end_period(Time now) {
  const Seconds period = now - std::exchange(period_start_, now);
  Seconds busy{};
  for (const auto& [id, seat] : seats_) busy += seat.busy();
  const double overlap = std::max(1.0, busy / period);
  gpu_time_ += busy / overlap;
  quiet_ = busy == Seconds{};

  Contention::Samples samples;
  const auto asked = [&](const Party& party) { return now - party.ready_at < period; };
  for (const auto& [id, weight] : weights(asked)) {
    Party& party = parties_.at(id);
    samples[id] = {.weight = weight, .asked = asked(party), .held = std::exchange(party.held, {})};
  }
  for (auto& [id, seat] : seats_) {
    Contention::Sample& sample = samples.at(seat.terms.party);
    sample.busy = std::min(period, sample.busy + seat.busy());
    sample.operations += seat.latest.operations - seat.counted.operations;
    seat.gpu_time += seat.busy() / overlap;
    seat.counted = seat.latest;
  }
  if (must_take_turns(now)) {
    contention_ = {};
    return;
  }
  const bool tried = contention_.is_trying();
  contention_.judge(samples, period);
  // The next turns make up for what the trial gave to whom.
  for (auto& [id, party] : parties_) {
    if (tried && contention_.wants_turns()) party.pass += samples.at(id).held.count() / samples.at(id).weight;
  }
}

// A client of lower priority must keep little work on the device even while the higher one is idle.
bool Scheduler::must_take_turns(Time now) const {
  return std::any_of(parties_.begin(), parties_.end(),
                     [&](const auto& each) { return each.second.priority != parties_.begin()->second.priority; }) ||
         std::any_of(seats_.begin(), seats_.end(), [&](const auto& each) {
           return !each.second.terms.caps.empty() && now - each.second.wanted_at < kCappedMemory;
         });
}

// The party that outranks all others, if one does. It never has to ask.
std::optional<uint64_t> Scheduler::sole_leader() const {
  const auto outranks_all = [&](const auto& one) {
    return std::all_of(parties_.begin(), parties_.end(), [&](const auto& other) {
      return other.first == one.first || other.second.priority < one.second.priority;
    });
  };
  const auto found = std::find_if(parties_.begin(), parties_.end(), outranks_all);
  return found != parties_.end() ? std::optional(found->first) : std::nullopt;
}

void Scheduler::end_relief(Time now) {
  if (!relief_) return;
  if (const auto found = parties_.find(relief_->party); turns_ && found != parties_.end()) {
    const Party& party = found->second;
    const bool outranked = std::any_of(parties_.begin(), parties_.end(), [&](const auto& each) {
      return each.second.ready && each.second.priority > party.priority;
    });
    if (now < relief_->until || (party.engaged && outranked)) return;
  }
  next_relief_ = after(now, kReliefPause * relief_->held);
  relief_.reset();
}

// Of the priority that has waited longest, the party that is owed most.
std::optional<uint64_t> Scheduler::find_starving(Time now) {
  const wire::Priority held = parties_.at(*holder_).priority;
  std::map<wire::Priority, Time> since;
  std::optional<std::tuple<Time, wire::Priority, double, uint64_t>> first;
  for (const auto& [id, party] : parties_) {
    if (!party.ready || party.priority == held) continue;
    since[party.priority] = starving_since_.try_emplace(party.priority, now).first->second;
    const std::tuple rank(since[party.priority], party.priority, party.pass, id);
    if (party.priority < held) first = std::min(first.value_or(rank), rank);
  }
  starving_since_ = std::move(since);
  if (!first || relief_) return std::nullopt;
  const Time due = std::max(next_relief_, std::get<Time>(*first) + kStarvation);
  if (now >= due) return std::get<uint64_t>(*first);
  wake_by(due);
  return std::nullopt;
}

void Scheduler::choose_holder(Time now) {
  const auto before = [](const Party& a, const Party& b) {
    return std::pair(b.priority, a.pass) < std::pair(a.priority, b.pass);
  };
  // The best of those that are ready, beside the holder.
  const auto find_rival = [&] {
    auto best = parties_.end();
    for (auto each = parties_.begin(); each != parties_.end(); ++each) {
      if (each->second.ready && each->first != holder_ &&
          (best == parties_.end() || before(each->second, best->second)))
        best = each;
    }
    return best;
  };
  const auto lead_left = [ahead = lead()](const Party& holder, const Party& rival) {
    return rival.pass + ahead.count() / std::max(holder.weight, rival.weight) - holder.pass;
  };
  const auto hand_to = [&](uint64_t party) {
    if (holder_) parties_.at(*holder_).closed_at = now;
    holder_ = party;
    handed_over_ = false;
    if (relief_) relief_->until = {};
  };
  const auto in_relief = [&] { return relief_ && now < relief_->until; };

  if (const auto rival = find_rival(); rival != parties_.end()) {
    const Party* holder = holder_ ? &parties_.at(*holder_) : nullptr;
    const bool stays = holder != nullptr && holder->ready &&
                       (in_relief() || holder->priority > rival->second.priority ||
                        (holder->priority == rival->second.priority && lead_left(*holder, rival->second) > 0));
    if (!stays) hand_to(rival->first);
  }
  if (!holder_) return;
  if (const auto starving = find_starving(now)) {
    hand_to(*starving);
    handed_over_ = true;
    relief_ = {*starving, now + kRelief};
    starving_since_.erase(parties_.at(*starving).priority);
  }
  const Party& holder = parties_.at(*holder_);
  if (in_relief()) wake_by(relief_->until);
  if (const auto rival = find_rival(); rival != parties_.end() && rival->second.priority == holder.priority)
    wake_by(after(now, Seconds(lead_left(holder, rival->second) * holder.weight)));

  // Overlap with a lower priority's last work costs the holder no more than waiting for it would.
  const auto in_the_way = std::find_if(parties_.begin(), parties_.end(), [&](const auto& each) {
    const Party& other = each.second;
    return &other != &holder && other.engaged && other.priority >= holder.priority && now - other.closed_at < kPatience;
  });
  handed_over_ |= in_the_way == parties_.end();
  if (!handed_over_) wake_by(in_the_way->second.closed_at + kPatience);
}

void Scheduler::set_permits(Time now) {
  const std::optional<uint64_t> leader = turns_ ? sole_leader() : std::nullopt;
  for (auto& [id, seat] : seats_) {
    const uint64_t party = seat.terms.party;
    if (!turns_) {
      // A capped client has to say when it wants the device.
      seat.permit = !seat.terms.caps.empty() ? Permit::closed : parties_.size() > 1 ? Permit::shared : Permit::open;
    } else if (!is_within_caps(seat)) {
      seat.permit = Permit::closed;
    } else if (party == leader || seat.absent || (party == holder_ && handed_over_)) {
      seat.permit = Permit::granted;
    } else {
      seat.permit = party == holder_ ? Permit::next : Permit::closed;
    }
    if (seat.permit == Permit::granted && seat.demand == Demand::waiting && !seat.absent) wake_by(now + kPatience);
    for (const auto& [name, fraction] : seat.terms.caps) {
      const Bucket& bucket = buckets_.at(name);
      if (!bucket.open) wake_by(after(now, (savings_for(fraction) - bucket.left) / fraction));
      if (bucket.open && seat.demand == Demand::engaged) wake_by(after(now, bucket.left / (1 - fraction)));
    }
  }
}

}  // namespace gpumux::server
