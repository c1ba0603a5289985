// Stream-ordered allocation. Pools exist only in the client: the worker sees their chunks, and an event at each free.
#pragma once

#include "client-lib/core/core.h"
#include "client-lib/core/pool_heap.h"

namespace gpumux::client {

struct Pool {
  wire::Handle handle{};
  Device* device = nullptr;
  uint64_t limit = UINT64_MAX;
  bool destroyed = false;  // It stays until its last allocation is freed.

  bool exportable = false;
  bool imported = false;     // It only holds what other processes have allocated.
  uint64_t identity = 0;     // The same in every process, once it is shared.
  std::set<CUdevice> peers;  // Other devices that may reach it.

  uint64_t release_threshold = 0;
  bool follows_events = true;
  bool opportunistic = true;
  bool adds_dependencies = true;

  PoolHeap heap;
  uint64_t growing = 0;  // The bytes of chunks that are being mapped.
  uint64_t used = 0, used_high = 0, reserved_high = 0;
};

using PoolPtr = std::shared_ptr<Pool>;

struct DevicePools {
  PoolPtr standard;
  PoolPtr current;
};

// A stream's frees that are not known to be complete. Every unsettled piece of a pool has one.
struct PendingFrees {
  using Release = std::function<void(Call&)>;

  Point latest;
  wire::Handle event{};                               // Recorded at `latest`.
  std::map<wire::Handle, uint64_t> followers;         // The position that each of these streams waits for.
  std::deque<std::pair<uint64_t, Release>> releases;  // Of memory that is in no pool, by position.
};

struct Pools {
  std::map<wire::Handle, PoolPtr> all;
  uint64_t last_serial = 0;
  std::map<CUdevice, DevicePools> devices;
  std::map<wire::Handle, PendingFrees> pending;
  bool due_at_wait = false;         // A wait may have something to settle or release.
  std::set<const Call*> impatient;  // These have a better way than waiting for memory to be released.
};

DevicePools& pools_of(Core& core, Device& device);
PoolPtr create_pool(Core& core, Device& device);
// Null unless the program may use the handle.
PoolPtr find_pool(const Core& core, CUmemoryPool handle);
void destroy_pool(Call& call, Pool& pool);
// Releases what is idle, while `keep` bytes remain.
void trim_pool(Call& call, Pool& pool, uint64_t keep);

// Neither takes a capturing stream.
CUresult allocate_pooled(Call& call, const PoolPtr& pool, const StreamPtr& stream, size_t size, CUdeviceptr& address);
CUresult free_in_stream(Call& call, const StreamPtr& stream, CUdeviceptr address);
// `waiter` has been made to wait for `point`, so it may reuse what was freed before that.
void note_stream_wait(Core& core, const Stream& waiter, const Point& point);

// cuMemFree of an allocation of Kind::pool. The client's earlier work is complete.
CUresult free_pooled(Call& call, CUdeviceptr address);
// Gives back what pools hold unused on the device, before an allocation fails. Returns whether there was any.
bool release_idle_pool_memory(Call& call, Device& device);
// The same, but only what needs no wait.
bool release_settled(Call& call, const Device& device);
// The program's wait has succeeded: pools shrink to their release thresholds.
void trim_pools_after_wait(Call& call);
// Lets every stream have the pool's memory whose frees are known to be complete.
void settle(const Pools& pools, Pool& pool);
// Finds out which of the frees are complete. If `waiting` and it is safe, waits for them all.
CUresult catch_up(Call& call, const std::vector<FreedAt>& frees, bool waiting);
// Adds a chunk, within the pool's limit.
CUresult grow(Call& call, Pool& pool, uint64_t size, Range& chunk);

}  // namespace gpumux::client
