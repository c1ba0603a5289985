// Whose movable memory is on one device. Pure logic over an injected clock. docs/oversubscription.md gives the rules.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <vector>

#include "server/daemon/scheduler.h"
#include "wire/terms.h"

namespace gpumux::server {

class Swapper {
 public:
  using Time = std::chrono::steady_clock::time_point;
  using Seconds = std::chrono::duration<double>;

  struct Terms {
    uint64_t size = 0;  // Of its movable memory.
    uint32_t share = wire::kUsualShare;
    wire::Priority priority = wire::Priority::normal;
    bool pressing = false;  // Its worker waits for the daemon, so it may be unable to move anything.

    bool operator==(const Terms&) const = default;
  };
  // As in wire::Tenure.
  struct Report {
    uint64_t resident = 0;
    bool wanting = false;
    Time active_at;
    uint64_t refused = 0;
    std::optional<Scheduler::Savings> savings;  // If it has a cap.
  };

  // These take effect at the next step.
  void set_room(uint64_t bytes) {
    granted_room_ = bytes;
    room_ = bytes - std::min(slack_, bytes / 2);
  }
  void seat(uint64_t id, const Terms& terms) { seats_[id].terms = terms; }
  void unseat(uint64_t id) { seats_.erase(id); }
  void report(uint64_t id, const Report& report) { seats_.at(id).report = report; }

  // Sets the allowances. Room that it takes from one goes to another only at a later step, whose reports must have
  // been read after the lower allowance was published. Returns when to step again if nothing is reported.
  std::optional<Time> step(Time now);

  [[nodiscard]] uint64_t allowance(uint64_t id) const { return seats_.at(id).allowance; }
  // Whether it has given way because its cap is spent, so that the cap should save up, even while it is idle.
  [[nodiscard]] bool awaits_savings(uint64_t id) const {
    const auto seat = seats_.find(id);
    return seat != seats_.end() && seat->second.throttled && !seat->second.is_whole();
  }
  // Whether all that is on the device, or may be put there, is within the room.
  [[nodiscard]] bool fits() const { return occupied() <= room_; }

 private:
  struct Seat {
    Terms terms;
    Report report;
    uint64_t allowance = 0;
    uint64_t target = 0;
    uint64_t refused = 0;  // As of the last step.
    bool active = false;
    bool throttled = false;  // It has spent its cap, and comes last until that has saved enough for a turn.
    bool running = false;    // It is to have all its memory.
    bool sheltered = false;  // Its turn cannot be cut short by an equal.
    bool relieved = false;   // Nor by anyone.
    std::optional<Time> loading_since;
    Time turn_end, served_at, loaded_at;
    uint64_t loaded = 0;
    Seconds cost{};   // How long its memory last took to come back.
    double pass = 0;  // Seconds on the device while others waited, divided by the share.
    // While it is asked to leave.
    std::optional<Time> progress_at;
    uint64_t progress = 0;
    unsigned failures = 0;
    Time excused_until;

    [[nodiscard]] bool competes() const { return active && !throttled; }
    [[nodiscard]] uint64_t occupied() const { return std::max(allowance, report.resident); }
    [[nodiscard]] bool is_whole() const { return report.resident >= terms.size; }
  };

  [[nodiscard]] uint64_t occupied() const;
  void heed_refusals(Time now);
  void follow(Time now);
  static void follow_cap(Seat& seat, Time now);
  static void watch_eviction(Seat& seat, Time now);
  [[nodiscard]] std::vector<Seat*> in_order_of_claim();
  void choose_runners(Time now);
  void set_targets(Time now);
  // Returns whether any has been lowered.
  bool set_allowances();

  std::map<uint64_t, Seat> seats_;
  uint64_t granted_room_ = 0;
  uint64_t slack_ = 0;  // How much less than that the card seems to have.
  uint64_t room_ = 0;
  Time slack_changed_at_;
  bool contested_ = false;  // An active client has to wait.
  Time stepped_at_;
};

}  // namespace gpumux::server
