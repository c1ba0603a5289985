// Whose turn it is on one device. Pure logic over an injected clock. docs/sharing.md gives the rules.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "server/daemon/contention.h"
#include "wire/seat.h"
#include "wire/terms.h"

namespace gpumux::server {

class Scheduler {
 public:
  using Time = std::chrono::steady_clock::time_point;
  using Seconds = Contention::Seconds;

  struct Terms {
    uint64_t party = 0;  // Seats of one party take their turns together, on the best of their terms.
    uint32_t share = wire::kUsualShare;
    wire::Priority priority = wire::Priority::normal;
    std::map<std::string, double>
        caps;  // Fractions of the device's time, below 1. Seats that name the same cap share it.
    // The weights of a tenant's ready parties of one priority are scaled down to this sum. 0: no bound.
    std::string tenant;
    uint32_t tenant_share = 0;
  };
  // As in wire::Seat.
  struct Report {
    wire::Demand demand = wire::Demand::idle;
    uint64_t busy_ns = 0;
    uint64_t operations = 0;
    bool away = false;  // It cannot work until its memory is swapped in.
  };
  // Of the cap that has least time left.
  struct Savings {
    double fraction = 0;
    Seconds left{};
    bool spent = false;
  };
  // A cap saves up for this long while a seat is away, since the seat can spend only in its next turn on the device.
  static constexpr Seconds kLongestSaving{30};

  // Adds a seat, or changes its terms. These three take effect at the next step.
  void seat(uint64_t id, Terms terms) { seats_[id].terms = std::move(terms); }
  void unseat(uint64_t id);
  void report(uint64_t id, const Report& report) { seats_.at(id).latest = report; }

  // Charges the time since the last step, and sets the permits. Returns when to step again if nothing is reported.
  std::optional<Time> step(Time now);

  [[nodiscard]] wire::Permit permit(uint64_t id) const { return seats_.at(id).permit; }
  [[nodiscard]] std::optional<Savings> savings(uint64_t id) const;
  [[nodiscard]] bool takes_turns() const { return turns_; }
  // Time in which several had work on the device is split among them.
  [[nodiscard]] Seconds gpu_time(uint64_t id) const { return seats_.at(id).gpu_time; }
  [[nodiscard]] Seconds gpu_time() const { return gpu_time_; }

 private:
  struct Seat {
    Terms terms;
    Report latest, counted;                    // The second is as of the last period's end.
    wire::Demand demand = wire::Demand::idle;  // As of the last step.
    wire::Permit permit = wire::Permit::closed;
    Time wanted_at, granted_at;
    bool absent = false;  // Its worker has not taken up a turn. It keeps the permit, and holds nobody up.
    Seconds gpu_time{};

    // In this period.
    [[nodiscard]] Seconds busy() const { return std::chrono::nanoseconds(latest.busy_ns - counted.busy_ns); }
  };
  struct Party {
    double weight = 0;
    wire::Priority priority = wire::Priority::low;
    std::optional<wire::Priority> ranked_in;  // A pass means something only among those of one priority.
    bool seated = false;
    bool engaged = false;
    bool ready = false;  // It has work, and no cap holds that back.
    double pass = 0;     // Seconds held, divided by the weight.
    Time ready_at, closed_at;
    Seconds held{};  // In this period.
  };
  // A turn for a party that is outranked. It lasts until the party's work has left the device.
  struct Relief {
    uint64_t party;
    Time until;  // Of its permit.
    Seconds held{};
  };
  struct Bucket {
    double fraction = 0;
    Seconds left{};
    bool open = true;
    bool named = false;   // By a seat.
    bool saving = false;  // For one that is away.
  };

  void charge(Seconds elapsed);
  void gather(Time now);
  void raise_floors();
  // How far the heavier of two parties may get ahead of its due, which is half of its turn.
  [[nodiscard]] Seconds lead() const;
  void bound_credits(Time now);
  // By party. A tenant's share is divided among those that compete.
  [[nodiscard]] std::map<uint64_t, double> weights(const std::function<bool(const Party&)>& competes) const;
  void end_period(Time now);
  [[nodiscard]] bool must_take_turns(Time now) const;
  void choose_holder(Time now);
  void end_relief(Time now);
  [[nodiscard]] std::optional<uint64_t> find_starving(Time now);
  void set_permits(Time now);
  [[nodiscard]] bool is_within_caps(const Seat& seat) const;
  [[nodiscard]] std::optional<uint64_t> sole_leader() const;
  void wake_by(Time time) { wake_ = std::min(wake_.value_or(time), time); }

  std::map<uint64_t, Seat> seats_;
  std::map<uint64_t, Party> parties_;
  std::map<std::string, Bucket> buckets_;
  std::map<wire::Priority, double> floors_;        // The least pass among those who have been ready.
  std::map<wire::Priority, Time> starving_since_;  // Some of that priority are ready, and none holds the turn.
  std::map<std::pair<std::string, wire::Priority>, std::set<uint64_t>> held_back_;  // Parties, by their closed cap.
  Contention contention_;
  bool turns_ = false;
  bool quiet_ = true;  // In the last period.
  std::optional<uint64_t> holder_;
  bool handed_over_ = false;  // Those before the holder have left the device, or had their time to.
  std::optional<Relief> relief_;
  Time next_relief_;
  Time stepped_at_, period_start_;
  std::optional<Time> wake_;
  Seconds gpu_time_{};
};

}  // namespace gpumux::server
