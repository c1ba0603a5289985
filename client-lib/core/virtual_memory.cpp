#include "client-lib/core/virtual_memory.h"

#include <algorithm>

#include "client-lib/core/devices.h"
#include "idl/virtual_memory_generated.h"

namespace gpumux::client {
namespace {

bool is_reserved(const VirtualMemory& state, Range range) {
  // Reservations that touch count as one.
  auto each = state.reservations.upper_bound(range.start);
  if (each == state.reservations.begin()) return false;
  const uint64_t start = (--each)->first;
  for (uint64_t end = start; each != state.reservations.end() && each->first == end; ++each) {
    end += each->second;
    if (within(range.start, range.size, start, end - start)) return true;
  }
  return false;
}

// The mappings that overlap the range.
std::vector<Range> mappings_in(const VirtualMemory& state, Range range) {
  std::vector<Range> found;
  auto each = state.mappings.upper_bound(range.start);
  if (each != state.mappings.begin()) --each;
  for (; each != state.mappings.end() && each->first < range.end(); ++each) {
    if (const Range mapping{each->first, each->second.physical->size}; mapping.end() > range.start)
      found.push_back(mapping);
  }
  return found;
}

bool covers(Range range, const std::vector<Range>& mappings) {
  return mappings.empty() || (range.start <= mappings.front().start && mappings.back().end() <= range.end());
}

CUresult ask_to_release(Call& call, wire::Handle handle) {
  return call
      .ask([&](wire::Builder& builder, uint64_t request) {
        return msg::CreateReleasePhysical(builder, request, wire::raw(handle));
      })
      .status;
}

CUresult drop_if_unused(Call& call, const Physical& physical) {
  if (physical.references != 0 || physical.mappings != 0) return CUDA_SUCCESS;
  const wire::Handle handle = physical.handle;
  call.core.virtual_memory->physicals.erase(handle);
  return ask_to_release(call, handle);
}

}  // namespace

CUresult add_physical(Call& call, Device& device, const CUmemAllocationProp& properties,
                      const std::function<Reply(uint64_t)>& ask, CUmemGenericAllocationHandle& handle) {
  GPUMUX_CHECK(open_service(call, device));
  auto& table = call.core.virtual_memory->physicals;
  PhysicalPtr physical;
  Reply reply;
  const auto attempt = [&](bool& spilled) {
    physical = table.create();
    table.erase(physical->handle);
    reply = ask(wire::raw(physical->handle));
    spilled = reply.value(2) != 0;
    return reply.status;
  };
  GPUMUX_CHECK(with_least_spill(call, device, attempt, [&] { return ask_to_release(call, physical->handle); }));
  physical->device = &device;
  physical->size = reply.value(0);
  physical->properties = properties;
  physical->properties.allocFlags.compressionType = reply.value(1);
  table.adopt(physical);
  return give(&handle, wire::raw(physical->handle));
}

CUresult release_physical(Call& call, Physical& physical) {
  if (physical.references == 0) return CUDA_ERROR_INVALID_VALUE;
  --physical.references;
  return drop_if_unused(call, physical);
}

CUresult map_physical(Call& call, const PhysicalPtr& physical, uint64_t address) {
  VirtualMemory& state = *call.core.virtual_memory;
  const Exclusive changing(call, state.busy);
  GPUMUX_CHECK(changing.status());
  const Range range{address, physical->size};
  if (physical->references == 0 || address % physical->device->heap->granule() != 0 || !is_reserved(state, range) ||
      !mappings_in(state, range).empty())
    return CUDA_ERROR_INVALID_VALUE;
  ++physical->mappings;
  if (const CUresult status = call.ask([&](wire::Builder& builder, uint64_t request) {
                                    return msg::CreateMapPhysical(builder, request, wire::raw(physical->handle),
                                                                  address);
                                  })
                                  .status) {
    --physical->mappings;
    drop_if_unused(call, *physical);
    return status;
  }
  state.mappings[address] = {physical};
  call.core.memory.add(range, Allocation::Kind::mapped, *physical->device->service);
  return CUDA_SUCCESS;
}

CUresult unmap_physical(Call& call, Range range) {
  VirtualMemory& state = *call.core.virtual_memory;
  const Exclusive changing(call, state.busy);
  GPUMUX_CHECK(changing.status());
  if (range.size == 0 || !is_reserved(state, range)) return CUDA_ERROR_INVALID_VALUE;
  const std::vector<Range> mappings = mappings_in(state, range);
  if (!covers(range, mappings)) return CUDA_ERROR_INVALID_VALUE;
  GPUMUX_CHECK(call.ask([&](wire::Builder& builder, uint64_t request) {
                     return msg::CreateUnmapPhysical(builder, request, range.start, range.size);
                   })
                   .status);
  for (const Range mapping : mappings) {
    call.core.memory.allocations.erase(mapping.start);
    const PhysicalPtr physical = state.mappings.extract(mapping.start).mapped().physical;
    --physical->mappings;
    GPUMUX_CHECK(drop_if_unused(call, *physical));
  }
  return CUDA_SUCCESS;
}

CUresult set_access(Call& call, Range range, std::span<const CUmemAccessDesc> grants) {
  VirtualMemory& state = *call.core.virtual_memory;
  const Exclusive changing(call, state.busy);
  GPUMUX_CHECK(changing.status());
  if (range.size == 0 || call.core.memory.find(range) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const std::vector<Range> mappings = mappings_in(state, range);
  if (mappings.empty() || !covers(range, mappings)) return CUDA_ERROR_INVALID_VALUE;
  std::map<CUdevice, CUmemAccess_flags> access;
  for (const CUmemAccessDesc& grant : grants) {
    if (grant.location.type != CU_MEM_LOCATION_TYPE_DEVICE || !is_known(grant.flags)) return CUDA_ERROR_INVALID_VALUE;
    if (static_cast<size_t>(grant.location.id) >= call.core.devices.size()) return CUDA_ERROR_INVALID_VALUE;
    access[grant.location.id] = grant.flags;
  }
  std::vector<msg::DeviceAccess> sent;
  for (const auto& [ordinal, flags] : access) sent.emplace_back(call.core.devices[ordinal].remote, flags);
  GPUMUX_CHECK(call.ask([&](wire::Builder& builder, uint64_t request) {
                     return msg::CreateSetAccessDirect(builder, request, range.start, range.size, &sent);
                   })
                   .status);
  for (const Range mapping : mappings) {
    for (const auto& [ordinal, flags] : access) state.mappings.at(mapping.start).access[ordinal] = flags;
  }
  return CUDA_SUCCESS;
}

}  // namespace gpumux::client
