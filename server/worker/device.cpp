#include "server/worker/device.h"

#include <array>

#include "server/worker/fallbacks.h"

namespace gpumux::worker {
namespace {

CUuuid uuid_of(CUdevice device) {
  CUuuid uuid{};
  cu().cuDeviceGetUuid(&uuid, device);
  return uuid;
}

std::string uuid_text(CUdevice device) {
  std::string out = "GPU";
  size_t index = 0;
  for (const char byte : uuid_of(device).bytes) {
    if (index == 0 || (index >= 4 && index <= 10 && index % 2 == 0)) out += '-';
    out += text("{:02x}", static_cast<uint8_t>(byte));
    ++index;
  }
  return out;
}

}  // namespace

std::string Device::bus() const {
  std::array<char, 32> bus{};
  cu().cuDeviceGetPCIBusId(bus.data(), bus.size() - 1, native);
  return bus.data();
}

std::string Device::name() const {
  std::array<char, 256> name{};
  cu().cuDeviceGetName(name.data(), name.size() - 1, native);
  return name.data();
}

int Device::attribute(CUdevice_attribute id) const {
  int value = 0;
  cu().cuDeviceGetAttribute(&value, id, native);
  return value;
}

std::vector<std::unique_ptr<Device>> Device::all() {
  int count = 0;
  cu().cuDeviceGetCount(&count);
  std::vector<std::unique_ptr<Device>> devices;
  for (int i = 0; i < count; ++i) {
    Device& device = *devices.emplace_back(std::make_unique<Device>());
    cu().cuDeviceGet(&device.native, i);
    device.uuid = uuid_text(device.native);
    device.architecture = device.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                          device.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    device.maps_memory = device.attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0;
    device.exports_memory = device.attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) != 0;
  }
  return devices;
}

Result<std::unique_ptr<Device>> Device::find(std::string_view uuid, uint32_t ordinal) {
  for (std::unique_ptr<Device>& device : all()) {
    // The driver does not say whether a UUID is that of a MIG instance.
    if (!uuid.ends_with(device->uuid.substr(device->uuid.find('-')))) continue;
    device->uuid = uuid;
    device->ordinal = ordinal;
    return std::move(device);
  }
  return tl::unexpected(Error{text("the driver no longer shows {}", uuid), CUDA_ERROR_NO_DEVICE});
}

CUmemAllocationProp Device::memory_properties() const {
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, native}};
}

CUmemAllocationProp Device::spill_properties() const {
  // A host without NUMA says -1.
  const int node = std::max(attribute(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID), 0);
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, node}};
}

Result<> Device::open() {
  if (!maps_memory || attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) == 0)
    avoid_client_addresses();
  if (const CUresult status = cu().cuDevicePrimaryCtxRetain(&context_, native)) {
    if (status != CUDA_ERROR_OUT_OF_MEMORY) return driver_error("cuDevicePrimaryCtxRetain", status);
    return refusal(status, "the card has no memory or no hardware queues for another context; a --pool shares one");
  }
  activate();
  const CUmemAllocationProp properties = memory_properties();
  granularity = 2 * MiB;
  if (maps_memory) {
    GPUMUX_TRY(cuMemGetAllocationGranularity, &granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  }
  GPUMUX_TRY(cuCtxGetStreamPriorityRange, &least_priority, &greatest_priority);
  return {};
}

CUcontext Device::context_of_nodes() const {
  CUcontext context = context_;
  if (green != nullptr) cu().cuCtxFromGreenCtx(&context, green);
  return context;
}

CUresult Device::create_stream(CUstream& stream, int priority) const {
  if (green != nullptr) return cu().cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, priority);
  return cu().cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, priority);
}

flatbuffers::Offset<msg::Device> Device::describe(wire::Builder& builder) const {
  std::vector<msg::Attribute> attributes;
  for (int id = 1; id < CU_DEVICE_ATTRIBUTE_MAX; ++id) {
    int value = 0;
    if (cu().cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(id), native) == CUDA_SUCCESS) {
      const bool partitioned = id == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT && multiprocessors != 0;
      attributes.emplace_back(id, partitioned ? multiprocessors : value);
    }
  }

  const CUuuid raw = uuid_of(native);
  const std::vector<uint8_t> uuid_bytes(std::begin(raw.bytes), std::end(raw.bytes));
  return msg::CreateDeviceDirect(builder, name().c_str(), &uuid_bytes, bus().c_str(), total, &attributes);
}

Result<uint64_t> card_used() {
  size_t free = 0;
  size_t total = 0;
  GPUMUX_TRY(cuMemGetInfo, &free, &total);
  return total - free;
}

}  // namespace gpumux::worker
