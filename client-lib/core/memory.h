// The address window and what is allocated in it.
#pragma once

#include <deque>
#include <functional>

#include "client-lib/core/foreign_addresses.h"
#include "client-lib/core/objects.h"
#include "wire/posix.h"

namespace gpumux::client {

class Call;

// Pinned or registered host memory.
struct HostBlock {
  enum class Sharing {
    shared,    // The worker maps the same pages.
    mirrored,  // The worker has a copy, which transfers update.
    exposed,   // The same, but kernels can reach it, so it is kept in step by comparing with `twin`.
  };

  MutableBytes bytes;   // Where the CPU has it.
  uint64_t remote = 0;  // Where the device has its first byte.
  uint64_t alias = 0;   // Where kernels have it, on a device that cannot use the host's addresses.
  Range region;         // Whole pages in the window.
  Sharing sharing = Sharing::mirrored;
  unsigned flags = 0;  // CU_MEMHOSTALLOC_*.
  bool registered = false;
  bool freed = false;
  Mapping pages;  // Unless the program owns them.
  Mapping twin;

  // While it is mirrored.
  std::map<uint64_t, Range> downloads;  // Offsets that the worker has yet to send, by transfer.
  std::vector<Point> uses;              // The latest transfer in each stream.
  unsigned transfers_starting = 0;
  bool being_exposed = false;
};

using HostBlockPtr = std::shared_ptr<HostBlock>;

struct Allocation {
  enum class Kind { device, global, host, managed, pool, graph, mapped, imported };

  Range range;
  Kind kind;
  Context* context;
  uint64_t id;
  HostBlockPtr block;  // Registered memory has two entries: one at each of its addresses.
  wire::Handle pool{};
  bool sync_memops = false;
  uint64_t remote = 0;  // Of a managed variable, if the device has it at another address.
};

struct Memory {
  std::vector<Mapping> windows;  // The first, and those added for large reservations.
  Range host_window;
  uint64_t host_page = page_size();  // The larger of ours and the server's.
  ForeignAddresses foreign;
  RangeAllocator device_addresses;
  RangeAllocator host_addresses;
  std::map<uint64_t, uint64_t> chunks;  // Sizes by start.
  std::map<uint64_t, Allocation> allocations;
  std::multimap<uint64_t, Allocation> of_graphs;  // Those whose lives do not overlap may share addresses.
  uint64_t last_id = 0;
  bool has_spilled = false;
  std::string spill_refusal;  // The last that was logged.
  Range kept_window;          // In a pool, whose members' windows share the worker's addresses.
  // Host addresses that the worker has yet to clear, oldest first, and their total size. See msg::Unmap.
  std::deque<Range> lingering;
  uint64_t lingering_bytes = 0;

  std::vector<HostBlockPtr> exposed;
  size_t hidden_mirrors = 0;  // Those that a launch's parameters could expose.
  bool has_aliases = false;
  std::vector<HostBlockPtr> graph_mirrors;  // Of pageable memory that a graph copies.

  // The allocation that holds `address`, or null. Valid until the lock is released.
  Allocation* find(uint64_t address);
  // The same for a whole range. Adjacent mappings of the program's may hold it together, and then this is the first.
  Allocation* find(Range range);
  Allocation& add(Range range, Allocation::Kind kind, Context& context, HostBlockPtr block = nullptr);
  // Whether the address is reserved for CUDA's memory, in a window or as a foreign one, and so never the program's own.
  [[nodiscard]] bool in_window(uint64_t address) const;
  // The chunk that holds `address`, which must be in one.
  [[nodiscard]] Range chunk_of(uint64_t address) const;
};

// Agrees on a window with the worker.
CUresult open_window(Call& call);
// Takes addresses for device memory, for which the window grows if it must.
CUresult take_addresses(Call& call, uint64_t size, uint64_t alignment, uint64_t& address);

// Asks what the client could still map on the device, and brings its total up to date.
CUresult ask_available(Call& call, Device& device, uint64_t& available);
// Whether `size` is more than the device's total, even now: the operator may have raised that. With unlimited spill,
// more than the total may be available, and then it must exceed that too.
bool exceeds_total(Call& call, Device& device, uint64_t size);

// Maps `size` bytes, in the window unless the worker chooses other addresses. The size is a multiple of the device's
// granule, and is charged. Caches are given up before it fails.
CUresult map_chunk(Call& call, Device& device, uint64_t size, Range& chunk);
// No work that uses it is unfinished.
CUresult unmap_chunk(Call& call, Range chunk);

CUresult allocate_device(Call& call, Context& context, size_t size, CUdeviceptr& address);
// Waits for the client's earlier work, as the driver does.
CUresult free_device(Call& call, CUdeviceptr address);
// Gives back the empty chunks beyond `keep` bytes.
CUresult trim_device(Call& call, Device& device, uint64_t keep);
// The same, down to the cache's usual size.
CUresult trim_cache(Call& call, Device& device);
// Repeats `attempt` while it runs out of memory and there are caches on the device to give up, or chunks to spill.
CUresult with_room(Call& call, Device& device, const std::function<CUresult()>& attempt);
// The same for memory that can spill, as `attempt` says. If it does while caches hold room, it is undone and taken
// again.
CUresult with_least_spill(Call& call, Device& device, const std::function<CUresult(bool&)>& attempt,
                          const std::function<CUresult()>& undo);

CUresult allocate_host(Call& call, Context& context, size_t size, unsigned flags, void*& pointer);
CUresult register_host(Call& call, Context& context, MutableBytes bytes, unsigned flags);
// For memory that the program has allocated or registered, as `registered` says.
CUresult free_host(Call& call, void* pointer, bool registered);
// A mirror that holds the bytes, and is in no table. It is freed some time after the last graph that uses it.
CUresult mirror_for_graph(Call& call, Context& context, MutableBytes bytes, HostBlockPtr& block);

// Frees all that the context owns. Its work is complete.
void free_all_of(Call& call, Context& context);

}  // namespace gpumux::client
