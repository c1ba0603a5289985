// The worker processes, from their start until they are reaped, and the spare ones that wait for clients.
#pragma once

#include "server/daemon/ledger.h"
#include "server/daemon/poller.h"
#include "server/daemon/spawn.h"

namespace gpumux::server {

// A worker's id is also that of its account, while it is a spare or a pool. No client has such an id.
class Crew {
 public:
  struct Hired {
    uint64_t id;
    bool was_spare;
  };
  struct Ended {
    uint64_t id;
    pid_t pid;
    int wait_status;
  };

  Crew(WorkerCommand command, Ledger& ledger, const Poller& poller);

  // A worker for the client of `account`; with none, for a pool.
  Result<Hired> hire(const std::vector<size_t>& devices, std::optional<uint64_t> account);
  // One that does not take the message is killed, and reaping reports it.
  void tell(uint64_t id, Bytes frame, std::span<const int> descriptors = {});
  void kill(uint64_t id);
  [[nodiscard]] pid_t pid_of(uint64_t id) const { return hands_.at(id).process.pid; }

  // Takes what it has measured to the ledger.
  void on_socket(uint64_t id);
  // Those that have ended, spare ones aside. Their accounts are for the caller to release.
  std::vector<Ended> reap();

  // Starts and ends spare workers. Returns whether one is due later.
  bool tend_spares();
  // Ends the spare workers whose memory clients need. Returns whether one of them has yet to go.
  bool make_room(size_t device);
  // Kills them all, and starts no more.
  void disband();

  [[nodiscard]] size_t ready_spares(size_t device) const;
  [[nodiscard]] size_t size() const { return hands_.size(); }

 private:
  struct Hand {
    Worker process;
    std::vector<size_t> devices;
    uint64_t account;
    bool for_pool;
    bool spare = false;
    bool killed = false;
    bool ready = false;  // It has a context.
  };

  Result<uint64_t> start(const std::vector<size_t>& devices, bool warm, bool for_pool);
  // The oldest first.
  [[nodiscard]] std::vector<uint64_t> live_spares(size_t device) const;
  void lose_spare(uint64_t id, int wait_status);

  const WorkerCommand command_;
  Ledger& ledger_;
  const Poller& poller_;
  std::map<uint64_t, Hand> hands_;
  std::vector<Clock::time_point> next_spare_;  // By device.
  uint64_t last_id_ = uint64_t{1} << 48;
  bool disbanded_ = false;
};

}  // namespace gpumux::server
