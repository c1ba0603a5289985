// A server's state at one moment, as far as the asker may see it. Sizes are in bytes.
#pragma once

#include "server/config/config.h"

namespace gpumux::server {

struct Snapshot {
  // Where what programs have allocated is now. The first three add up to it.
  struct Whereabouts {
    uint64_t resident = 0;
    uint64_t spilled = 0;
    uint64_t swapped = 0;
    uint64_t immovable = 0;   // The part of `resident` that swap cannot move.
    uint64_t swapped_in = 0;  // Counters: the bytes that have been copied so far.
    uint64_t swapped_out = 0;
    double swap_in_seconds = 0;  // And the time spent on that.
    double swap_out_seconds = 0;
  };
  // As in server::Device.
  struct Abilities {
    bool integrated = false, maps_host = false, pages = false, has_hmm = false, maps_memory = true;
  };
  struct Device {
    std::string name, uuid;
    int major = 0, minor = 0;
    Abilities abilities;
    uint64_t memory = 0;
    uint64_t budget = 0;
    uint64_t used = 0;                    // What programs have allocated.
    uint64_t promised = 0;                // Quotas and the overheads of workers, used or not.
    uint64_t free = 0;                    // Neither promised nor held.
    uint64_t overhead = 0;                // What the driver and libraries hold in the workers, spare ones included.
    uint64_t outside = 0;                 // What other programs hold of the card.
    std::optional<uint64_t> driver_used;  // The driver's last figure for the whole card.
    size_t clients = 0;
    size_t spares = 0;
    double gpu_seconds = 0;  // For which any client has had work on it.
    bool taking_turns = false;
    bool draining = false;
    Whereabouts whereabouts;
    uint64_t worker_overhead = 0;  // What admission reserves beside a quota for a worker, a pool's included.
    uint64_t member_overhead = 0;  // And for a member of a pool.
  };
  struct Holding {
    size_t device = 0;
    uint64_t quota = 0;  // Zero: it has none.
    uint64_t total = 0;  // What it sees as the device's memory.
    uint64_t used = 0;
    uint64_t overhead = 0;
    double gpu_seconds = 0;
    Whereabouts whereabouts;
    uint64_t swap_space = 0;  // That its worker has pinned.
  };
  struct Client {
    uint64_t id = 0;
    std::string program;  // The client's own text.
    std::string tenant;
    uint32_t pid = 0;
    int worker_pid = 0;
    bool remote = false;
    uint64_t lease = 0;  // Zero without a quota.
    wire::Terms terms;   // Those in force: it always has a share and a priority.
    uint64_t pinned = 0;
    uint64_t host = 0;  // Pinned memory included.
    std::vector<Holding> devices;
    wire::Amount spill;  // As its lease asked for it.
  };
  struct Waiter {
    size_t position = 0;
    std::string program;  // The client's own text.
    std::string tenant;
    uint32_t pid = 0;
    wire::Priority priority = wire::Priority::normal;
    double seconds = 0;
    std::string reason;
  };
  // Each one in the configuration, and each other that has a client: "user 1000", "listener tcp://0.0.0.0:7400".
  struct TenantUse {
    std::string name;
    bool configured = false;
    Tenant tenant;
    size_t clients = 0;
    uint64_t used = 0;  // On all devices.
    uint64_t pinned = 0;
    uint64_t host = 0;
  };
  // Since the server started.
  struct Counters {
    uint64_t admitted = 0;
    uint64_t refused = 0;
    uint64_t refused_allocations = 0;
    uint64_t lost_workers = 0;  // That ended by themselves, with a failure.
    uint64_t warm_starts = 0;
  };

  int driver_version = 0;  // 13000 for 13.0.
  bool simulated = false;
  bool as_operator = false;  // Otherwise the lists below hold only the asker's tenant, and the two texts are empty.
  bool stopping = false;
  std::string config_path, config_error;
  uint64_t host_budget = 0;
  uint64_t host_used = 0;
  Rules defaults;
  Counters counters;
  std::vector<Device> devices;
  std::vector<Client> clients;
  std::vector<Waiter> queue;
  std::vector<TenantUse> tenants;
  Oversubscription oversubscribe = Oversubscription::off;
  std::vector<std::string> keyed_addresses;  // Of its encrypted listeners, as a client writes them.
};

}  // namespace gpumux::server
