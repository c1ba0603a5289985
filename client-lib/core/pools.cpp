// The life of pools, and how they grow and shrink.
#include "client-lib/core/pools.h"

#include <algorithm>

#include "client-lib/core/streams.h"

namespace gpumux::client {
namespace {

// Holds the pools through steps that release the lock.
std::vector<PoolPtr> snapshot(const Pools& pools) {
  std::vector<PoolPtr> all;
  all.reserve(pools.all.size());
  for (const auto& [handle, pool] : pools.all) all.push_back(pool);
  return all;
}

// Chunks pass through the device's cache. So a pool with no release threshold, which is emptied at every wait, grows
// again with no round trip.
bool give_back(Call& call, const Pool& pool, const std::vector<Range>& chunks) {
  Device& device = *pool.device;
  if (pool.destroyed && pool.heap.reserved() == 0) call.core.pools->all.erase(pool.handle);
  if (chunks.empty()) return false;
  for (const Range chunk : chunks) device.heap->add_chunk(chunk);
  trim_cache(call, device);
  return true;
}

// Acts on the frees that are known to be complete. Returns whether any was of memory that is in no pool.
bool retire_frees(Call& call) {
  Pools& pools = *call.core.pools;
  for (const auto& [handle, pool] : pools.all) settle(pools, *pool);
  std::vector<PendingFrees::Release> due;
  for (auto each = pools.pending.begin(); each != pools.pending.end();) {
    PendingFrees& frees = each->second;
    const uint64_t completed = frees.latest.stream->completed;
    for (; !frees.releases.empty() && frees.releases.front().first <= completed; frees.releases.pop_front())
      due.push_back(std::move(frees.releases.front().second));
    std::erase_if(frees.followers, [&](const auto& follower) { return follower.second <= completed; });
    if (frees.latest.reached()) call.destroy(frees.event);
    each = frees.latest.reached() ? pools.pending.erase(each) : std::next(each);
  }
  for (const PendingFrees::Release& release : due) release(call);
  return !due.empty();
}

CUresult make_room_within_limit(Call& call, Pool& pool, uint64_t size) {
  const Pools& pools = *call.core.pools;
  const auto fits = [&] { return pool.heap.reserved() + pool.growing + size <= pool.limit; };
  if (fits()) return CUDA_SUCCESS;
  if (!pools.impatient.contains(&call)) {
    GPUMUX_CHECK(catch_up(call, pool.heap.frees_in_empty_chunks(), true));
    settle(pools, pool);
  }
  give_back(call, pool, pool.heap.shrink_to(pool.limit - std::min(pool.limit, pool.growing + size)));
  return fits() ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

}  // namespace

PoolPtr create_pool(Core& core, Device& device) {
  auto pool = std::make_shared<Pool>();
  pool->handle = wire::make_handle(wire::Kind::pool, ++core.pools->last_serial);
  pool->device = &device;
  core.pools->all.emplace(pool->handle, pool);
  return pool;
}

DevicePools& pools_of(Core& core, Device& device) {
  DevicePools& own = core.pools->devices[device.ordinal];
  if (!own.standard) own.standard = own.current = create_pool(core, device);
  return own;
}

PoolPtr find_pool(const Core& core, CUmemoryPool handle) {
  const auto found = core.pools->all.find(from_api(handle));
  return found != core.pools->all.end() && !found->second->destroyed ? found->second : nullptr;
}

void destroy_pool(Call& call, Pool& pool) {
  DevicePools& own = pools_of(call.core, *pool.device);
  if (own.current.get() == &pool) own.current = own.standard;
  pool.destroyed = true;
  pool.release_threshold = 0;
  trim_pool(call, pool, 0);
}

void settle(const Pools& pools, Pool& pool) {
  for (const wire::Handle stream : pool.heap.unsettled_streams())
    pool.heap.settle(stream, pools.pending.at(stream).latest.stream->completed);
}

CUresult catch_up(Call& call, const std::vector<FreedAt>& frees, bool waiting) {
  std::map<wire::Handle, uint64_t> furthest;
  for (const FreedAt& freed : frees) furthest[freed.stream] = std::max(furthest[freed.stream], freed.position);
  std::vector<Point> points;
  for (const auto& [stream, position] : furthest) {
    const Point point{call.core.pools->pending.at(stream).latest.stream, position};
    if (!point.reached()) points.push_back(point);
  }
  if (points.empty()) return CUDA_SUCCESS;
  // A host function that holds up a free may be waiting for the very thread that is here.
  if (waiting && !call.core.callbacks.may_write_memory()) return reach(call, points);
  // Unlike query(), this leaves the failure of a deferred call for the program's own wait.
  for (const Point& point : points) {
    call.connection.send([&](wire::Builder& builder) {
      return msg::CreateWatch(builder, 0, wire::raw(point.stream->handle), point.position);
    });
  }
  return call.ask([](wire::Builder& builder, uint64_t request) { return msg::CreateWatch(builder, request); }).status;
}

CUresult grow(Call& call, Pool& pool, uint64_t size, Range& chunk) {
  Device& device = *pool.device;
  chunk.size = device.heap->chunk_size(size);
  GPUMUX_CHECK(make_room_within_limit(call, pool, chunk.size));
  if (const auto cached = device.heap->allocate(chunk.size)) {
    chunk.start = *cached;
  } else {
    const uint64_t asked = chunk.size;
    pool.growing += asked;
    const CUresult status = map_chunk(call, device, asked, chunk);
    pool.growing -= asked;
    GPUMUX_CHECK(status);
  }
  pool.heap.add_chunk(chunk);
  pool.reserved_high = std::max(pool.reserved_high, pool.heap.reserved());
  return CUDA_SUCCESS;
}

void trim_pool(Call& call, Pool& pool, uint64_t keep) {
  settle(*call.core.pools, pool);
  give_back(call, pool, pool.heap.shrink_keeping(keep));
}

bool release_settled(Call& call, const Device& device) {
  bool any = retire_frees(call);
  for (const PoolPtr& pool : snapshot(*call.core.pools)) {
    if (pool->device == &device) any |= give_back(call, *pool, pool->heap.shrink_to(0));
  }
  return any;
}

bool release_idle_pool_memory(Call& call, Device& device) {
  const Pools& pools = *call.core.pools;
  if (release_settled(call, device)) return true;
  if (pools.impatient.contains(&call)) return false;
  std::vector<FreedAt> frees;
  for (const auto& [handle, pool] : pools.all) {
    if (pool->device != &device) continue;
    for (const FreedAt& freed : pool->heap.frees_in_empty_chunks()) frees.push_back(freed);
  }
  for (const auto& [stream, pending] : pools.pending) {
    if (!pending.releases.empty()) frees.push_back({stream, pending.releases.back().first});
  }
  return catch_up(call, frees, true) == CUDA_SUCCESS && release_settled(call, device);
}

void trim_pools_after_wait(Call& call) {
  Pools& pools = *call.core.pools;
  if (!pools.due_at_wait) return;
  retire_frees(call);
  pools.due_at_wait = !pools.pending.empty();
  for (const PoolPtr& pool : snapshot(pools)) give_back(call, *pool, pool->heap.shrink_to(pool->release_threshold));
}

}  // namespace gpumux::client
