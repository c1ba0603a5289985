// The window, the table of allocations, and device memory.
#include "client-lib/core/graphs.h"
#include "client-lib/core/managed.h"
#include "client-lib/core/pools.h"
#include "client-lib/core/shared_memory.h"
#include "client-lib/core/streams.h"
#include "client-lib/core/virtual_memory.h"
#include "idl/virtual_memory_generated.h"
#include "wire/log.h"
#include "wire/size.h"
#include "wire/switches.h"

namespace gpumux::client {
namespace {

// Far from where Linux puts heaps, libraries and stacks, so it is usually free in both processes.
constexpr uint64_t kUsualBase = 0x200000000000;
// For a process or a GPU with 39 or 40 bits of addresses.
constexpr uint64_t kLowBase = 64 * GiB;
constexpr uint64_t kLargestDeviceWindow = 1024 * GiB;
constexpr uint64_t kSmallestDeviceWindow = 256 * MiB;
constexpr uint64_t kWindowAlignment = 32 * MiB;
constexpr uint64_t kLargestReservation = 32 * kLargestDeviceWindow;
// Where the members of a pool extend their windows: between a position-independent program and its libraries.
constexpr Range kCommonGround{88 * kLargestDeviceWindow, 34 * kLargestDeviceWindow};
constexpr uint64_t kCacheSize = 32 * MiB;

CUresult offer_window(Call& call, uint64_t address, uint64_t device_size, bool last_resort) {
  const uint64_t host_size = std::min<uint64_t>(device_size / 2, wire::kPinnedFileSize);
  auto window = Mapping::reserve(address, device_size + host_size + kWindowAlignment);
  if (!window) return CUDA_ERROR_OUT_OF_MEMORY;
  const uint64_t base = round_up(address_of(window->data()), kWindowAlignment);
  GPUMUX_CHECK(call.ask([&](wire::Builder& builder, uint64_t request) {
                     return msg::CreateOpenWindow(builder, request, base, device_size, host_size, last_resort);
                   })
                   .status);
  Memory& memory = call.core.memory;
  memory.windows.push_back(std::move(*window));
  memory.host_window = {base + device_size, host_size};
  memory.device_addresses.give({base, device_size});
  memory.host_addresses.give(memory.host_window);
  return CUDA_SUCCESS;
}

CUresult ask_to_unmap(Call& call, uint64_t address) {
  return call.ask([&](wire::Builder& builder, uint64_t request) { return msg::CreateUnmap(builder, request, address); })
      .status;
}

// Offers addresses of the window, if any are left, and keeps them only if the chunk is there.
Reply ask_to_map(Call& call, const Device& device, bool anywhere, Range& chunk) {
  RangeAllocator& addresses = call.core.memory.device_addresses;
  const auto offered = addresses.take(chunk.size, device.heap->granule());
  if (!offered && !anywhere) return {.status = CUDA_ERROR_OUT_OF_MEMORY};
  Reply reply = call.ask([&](wire::Builder& builder, uint64_t request) {
    return msg::CreateMapDevice(builder, request, device.remote, offered.value_or(0), chunk.size, anywhere);
  });
  if (offered && (reply.status != CUDA_SUCCESS || reply.value(0) != 0)) addresses.give({*offered, chunk.size});
  chunk.start = reply.value(0) != 0 ? reply.value(0) : offered.value_or(0);
  return reply;
}

bool claim_foreign(Core& core, Range chunk) {
  const auto& variables = core.managed->variable_pages;
  const auto next = variables.lower_bound(chunk.start);
  return (next == variables.end() || next->first >= chunk.end()) && core.memory.foreign.claim(chunk);
}

CUresult try_to_map(Call& call, const Device& device, uint64_t size, Range& chunk, bool& spilled) {
  chunk.size = size;
  Reply reply = ask_to_map(call, device, true, chunk);
  GPUMUX_CHECK(reply.status);
  if (const uint64_t chosen = reply.value(0); chosen != 0 && !claim_foreign(call.core, chunk)) {
    GPUMUX_CHECK(ask_to_unmap(call, chosen));
    reply = ask_to_map(call, device, false, chunk);
    if (reply.status != CUDA_SUCCESS) {
      log::error(
          "cannot allocate {}: the server's driver put it at {:#x}, where this process has memory of its own. Run the "
          "program again",
          wire::format_size(size), chosen);
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
  }
  call.core.memory.chunks[chunk.start] = size;
  spilled = reply.value(1) != 0;
  return CUDA_SUCCESS;
}

void note_spill(Memory& memory) {
  if (std::exchange(memory.has_spilled, true)) return;
  log::warn(
      "device memory is full, so some has spilled to host memory and the program will run slower; raise --memory or "
      "--slice to avoid this");
}

// Whether chunks have spilled to make room for what was just refused.
bool spill_for_it(Call& call, const Device& device) {
  if (!call.core.opcodes.contains(msg::kOpcode<msg::MakeRoom>)) return false;
  Memory& memory = call.core.memory;
  const Reply reply = call.ask(
      [&](wire::Builder& builder, uint64_t request) { return msg::CreateMakeRoom(builder, request, device.remote); });
  if (reply.status == CUDA_SUCCESS) note_spill(memory);
  // Only a client that may spill is given a cause, since it expects never to run out.
  if (!reply.note.empty() && std::exchange(memory.spill_refusal, reply.note) != reply.note)
    log::warn("out of memory: {}", reply.note);
  return reply.status == CUDA_SUCCESS;
}

CUresult extend_window(Call& call, uint64_t address, uint64_t size) {
  auto window = Mapping::reserve(address, size + kWindowAlignment);
  if (!window) return CUDA_ERROR_OUT_OF_MEMORY;
  const uint64_t base = round_up(address_of(window->data()), kWindowAlignment);
  GPUMUX_CHECK(call.ask([&](wire::Builder& builder, uint64_t request) {
                     return msg::CreateExtendWindow(builder, request, base, size);
                   })
                   .status);
  call.core.memory.windows.push_back(std::move(*window));
  call.core.memory.device_addresses.give({base, size});
  return CUDA_SUCCESS;
}

CUresult grow_window(Call& call, uint64_t size) {
  const Memory& memory = call.core.memory;
  CUresult status = CUDA_ERROR_OUT_OF_MEMORY;
  if (memory.kept_window.size == 0) {
    const Mapping& last = memory.windows.back();
    const uint64_t end = address_of(last.data()) + last.size();
    const uint64_t growth = round_up(size, 4 * kLargestDeviceWindow);
    for (const Range offer : {Range{round_up(end, kLargestDeviceWindow), growth}, Range{0, growth},
                              Range{round_up(end, kWindowAlignment), round_up(size, kWindowAlignment)}}) {
      if (status == CUDA_ERROR_OUT_OF_MEMORY) status = extend_window(call, offer.start, offer.size);
    }
    return status;
  }
  // Other members may have been there first.
  const uint64_t growth = round_up(size, kLargestDeviceWindow / 2);
  for (uint64_t at = kCommonGround.start; at + growth < kCommonGround.end() && status == CUDA_ERROR_OUT_OF_MEMORY;
       at += growth + kWindowAlignment)
    status = extend_window(call, at, growth);
  return status;
}

}  // namespace

Allocation* Memory::find(uint64_t address) {
  const auto next = allocations.upper_bound(address);
  if (next != allocations.begin() && address < std::prev(next)->second.range.end()) return &std::prev(next)->second;
  Allocation* widest = nullptr;
  for (auto each = of_graphs.begin(); each != of_graphs.end() && each->first <= address; ++each) {
    if (each->second.range.end() > (widest != nullptr ? widest->range.end() : address)) widest = &each->second;
  }
  return widest;
}

Allocation* Memory::find(Range range) {
  Allocation* first = find(range.start);
  for (const Allocation* last = first; last != nullptr; last = find(last->range.end())) {
    const bool mapped = last->kind == Allocation::Kind::mapped;
    if (!mapped && last != first) break;
    if (within(range.start, range.size, first->range.start, last->range.end() - first->range.start)) return first;
    if (!mapped) break;
  }
  return nullptr;
}

Allocation& Memory::add(Range range, Allocation::Kind kind, Context& context, HostBlockPtr block) {
  return allocations.emplace(range.start, Allocation{range, kind, &context, ++last_id, std::move(block)}).first->second;
}

bool Memory::in_window(uint64_t address) const {
  return foreign.contains(address) || std::any_of(windows.begin(), windows.end(), [&](const Mapping& each) {
           return within(address, 1, address_of(each.data()), each.size());
         });
}

Range Memory::chunk_of(uint64_t address) const {
  const auto [start, size] = *std::prev(chunks.upper_bound(address));
  return {start, size};
}

CUresult open_window(Call& call) {
  // It is known once the first offer has been answered.
  const Range& kept = call.core.memory.kept_window;
  for (const bool last_resort : {false, true}) {
    for (uint64_t size = kLargestDeviceWindow; size >= kSmallestDeviceWindow; size /= 2) {
      for (const uint64_t address : {kUsualBase, kUsualBase + 4 * kLargestDeviceWindow, kLowBase, uint64_t{0}}) {
        if (kept.size != 0 && size + size / 2 > kept.size) break;
        const CUresult status = offer_window(call, kept.size != 0 ? kept.start : address, size, last_resort);
        // A worker that had no memory for its context ends with that status too.
        if (status != CUDA_ERROR_OUT_OF_MEMORY || call.core.connection.failure() != CUDA_SUCCESS) return status;
      }
    }
  }
  log::error("no range of addresses is free in both this process and its worker; check 'ulimit -v' on both sides");
  return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult take_addresses(Call& call, uint64_t size, uint64_t alignment, uint64_t& address) {
  if (size > kLargestReservation || alignment > kLargestDeviceWindow) return CUDA_ERROR_OUT_OF_MEMORY;
  Memory& memory = call.core.memory;
  for (;;) {
    // Programs reserve far more than they map, which must leave room for ordinary allocations.
    const bool leaves_room = memory.device_addresses.free_bytes() >= size + memory.host_window.size / 2;
    if (const auto taken = leaves_room ? memory.device_addresses.take(size, alignment) : std::nullopt)
      return give(&address, *taken);
    const CUresult status = grow_window(call, size + alignment + memory.host_window.size / 2);
    if (status == CUDA_SUCCESS) continue;
    const auto taken = memory.device_addresses.take(size, alignment);
    return taken ? give(&address, *taken) : status;
  }
}

CUresult ask_available(Call& call, Device& device, uint64_t& available) {
  const Reply reply = call.ask(
      [&](wire::Builder& builder, uint64_t request) { return msg::CreateMemoryInfo(builder, request, device.remote); });
  GPUMUX_CHECK(reply.status);
  available = reply.value(0);
  device.total = reply.value(1);
  return CUDA_SUCCESS;
}

bool exceeds_total(Call& call, Device& device, uint64_t size) {
  if (size <= device.total) return false;
  uint64_t available = 0;
  ask_available(call, device, available);
  return size > device.total && size - std::min(size, device.heap->cached_bytes()) > available;
}

CUresult with_room(Call& call, Device& device, const std::function<CUresult()>& attempt) {
  for (bool graphs_trimmed = false;;) {
    const CUresult status = attempt();
    if (status != CUDA_ERROR_OUT_OF_MEMORY || call.connection.failure() != CUDA_SUCCESS) return status;
    if (device.heap->cached_bytes() != 0) {
      GPUMUX_CHECK(trim_device(call, device, 0));
    } else if (release_idle_pool_memory(call, device)) {
      continue;
    } else if (device.graphs_allocated && !std::exchange(graphs_trimmed, true)) {
      GPUMUX_CHECK(manage_graph_memory(call, device, msg::GraphMemoryAction::trim).status);
    } else if (!spill_for_it(call, device)) {
      return status;
    }
  }
}

CUresult with_least_spill(Call& call, Device& device, const std::function<CUresult(bool&)>& attempt,
                          const std::function<CUresult()>& undo) {
  bool spilled = false;
  const auto take = [&] { return with_room(call, device, [&] { return attempt(spilled); }); };
  GPUMUX_CHECK(take());
  if (!spilled) return CUDA_SUCCESS;
  // What idle graphs give up is not known, so pieces are left to move into it.
  if (device.graphs_allocated) manage_graph_memory(call, device, msg::GraphMemoryAction::trim);
  // The allocation has succeeded, so nothing here may wait for the device's work.
  if (release_settled(call, device) || device.heap->cached_bytes() != 0) {
    GPUMUX_CHECK(trim_device(call, device, 0));
    GPUMUX_CHECK(undo());
    GPUMUX_CHECK(take());
  }
  if (spilled) note_spill(call.core.memory);
  return CUDA_SUCCESS;
}

CUresult map_chunk(Call& call, Device& device, uint64_t size, Range& chunk) {
  return with_least_spill(
      call, device, [&](bool& spilled) { return try_to_map(call, device, size, chunk, spilled); },
      [&] { return unmap_chunk(call, chunk); });
}

CUresult unmap_chunk(Call& call, Range chunk) {
  // These go first, since the worker may give a foreign chunk's addresses to another thread as soon as they are free.
  Memory& memory = call.core.memory;
  memory.chunks.erase(chunk.start);
  call.core.virtual_memory->exported.erase(chunk.start);
  GPUMUX_CHECK(ask_to_unmap(call, chunk.start));
  if (!memory.foreign.contains(chunk.start)) memory.device_addresses.give(chunk);
  return CUDA_SUCCESS;
}

CUresult trim_device(Call& call, Device& device, uint64_t keep) {
  for (const Range chunk : device.heap->trim(keep)) GPUMUX_CHECK(unmap_chunk(call, chunk));
  return CUDA_SUCCESS;
}

CUresult trim_cache(Call& call, Device& device) {
  // Room that the cache keeps is room that spilled pieces cannot come back to.
  const uint64_t size = call.core.memory.has_spilled ? device.heap->granule() : kCacheSize;
  return trim_device(call, device, wire::enabled(wire::Optimisation::cache) ? size : 0);
}

CUresult allocate_device(Call& call, Context& context, size_t size, CUdeviceptr& address) {
  Device& device = *context.device;
  DeviceHeap& heap = *device.heap;
  if (exceeds_total(call, device, size)) return CUDA_ERROR_OUT_OF_MEMORY;
  std::optional<uint64_t> placed;
  while (!(placed = heap.allocate(size))) {
    Range chunk;
    GPUMUX_CHECK(map_chunk(call, device, heap.chunk_size(size), chunk));
    heap.add_chunk(chunk);
  }
  address = *placed;
  call.core.memory.add({address, size}, Allocation::Kind::device, context);
  return CUDA_SUCCESS;
}

CUresult free_device(Call& call, CUdeviceptr address) {
  using Kind = Allocation::Kind;
  Memory& memory = call.core.memory;
  const auto kind_at = [&]() -> std::optional<Kind> {
    if (memory.of_graphs.contains(address)) return Kind::graph;
    const auto found = memory.allocations.find(address);
    if (found == memory.allocations.end() || found->second.kind == Kind::global || found->second.kind == Kind::host)
      return std::nullopt;
    return found->second.kind;
  };
  if (!kind_at()) return CUDA_ERROR_INVALID_VALUE;
  // As natively, freeing a pool's memory waits for nothing.
  if (kind_at() == Kind::pool) return free_pooled(call, address);
  GPUMUX_CHECK(reach_everything(call));
  const std::optional<Kind> kind = kind_at();
  if (kind == Kind::managed) return free_managed(call, address);

  if (kind == Kind::imported && memory.find(address)->pool != wire::Handle::null) return close_import(call, address);
  if (kind == Kind::graph) return free_of_graph(call, nullptr, address);
  if (kind != Kind::device) return CUDA_ERROR_INVALID_VALUE;
  const Allocation allocation = std::move(memory.allocations.extract(address).mapped());
  Device& device = *allocation.context->device;
  device.heap->free(allocation.range);
  return trim_cache(call, device);
}

void free_all_of(Call& call, Context& context) {
  std::vector<std::pair<void*, bool>> host;
  std::erase_if(call.core.memory.allocations, [&](const auto& entry) {
    const Allocation& allocation = entry.second;
    if (allocation.context != &context) return false;
    if (allocation.block && pointer_to(entry.first) == allocation.block->bytes.data()) {
      host.emplace_back(allocation.block->bytes.data(), allocation.block->registered);
    }
    if (allocation.kind == Allocation::Kind::device) context.device->heap->free(allocation.range);
    return !allocation.block;
  });
  for (const auto& [pointer, registered] : host) free_host(call, pointer, registered);
  trim_device(call, *context.device, 0);
}

}  // namespace gpumux::client
