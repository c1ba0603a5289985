// Divides a device's multiprocessors among the members of a pool.
#pragma once

#include <map>
#include <mutex>

#include "server/worker/device.h"

namespace gpumux::worker {

// Which of the free `units` (their sizes; 0 if taken) make a partition: as many as `wanted`, rounded, has room for, and
// at least one. The last unit is the split's remainder.
std::vector<size_t> choose_units(const std::vector<unsigned>& units, double wanted);

struct Groups {
  unsigned count = 0;  // The remainder is not one.
  unsigned size = 0;
};
// The smallest parts that the device's multiprocessors divide into, or none if the driver cannot divide them.
Groups groups_of(const Device& device);

// Any thread may call it.
class Partitions {
 public:
  // Gives the device a green context. With a `percent`, that has the multiprocessors of the partition `key`, which
  // others with the same key share until they have all left. Without, it has them all, or an old driver gives it none.
  Result<> join(Device& device, uint64_t key, double percent);
  void leave(uint64_t key);

 private:
  struct Partition {
    std::vector<size_t> units;
    size_t members = 0;
  };

  Result<std::vector<CUdevResource>> take(const CUdevResource& whole, uint64_t key, double percent);

  std::mutex mutex_;
  std::vector<CUdevResource> units_;  // From one split, since only those can be put together.
  std::map<uint64_t, Partition> partitions_;
};

}  // namespace gpumux::worker
