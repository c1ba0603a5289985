#include "server/worker/inventory.h"

#include <cstdlib>

#include "idl/supervision_generated.h"
#include "server/worker/device.h"
#include "server/worker/nvml.h"
#include "server/worker/partitions.h"

namespace gpumux::worker {
namespace {

using Cards = std::vector<flatbuffers::Offset<msg::Card>>;

Bytes finish(wire::Builder& builder, const Result<Cards>& cards) {
  if (!cards)
    return wire::finish(builder, msg::CreateInventoryDirect(builder, 0, nullptr, cards.error().message.c_str()));
  int version = 0;
  cu().cuDriverGetVersion(&version);
  return wire::finish(builder, msg::CreateInventoryDirect(builder, version, &*cards));
}

flatbuffers::Offset<msg::Card> add_card(wire::Builder& builder, const Device& device, uint64_t context = 0,
                                        uint64_t taken = 0, Groups groups = {}) {
  size_t memory = 0;
  cu().cuDeviceTotalMem(&memory, device.native);
  return msg::CreateCardDirect(builder, device.name().c_str(), device.uuid.c_str(), memory, device.architecture / 10,
                               device.architecture % 10, device.bus().c_str(), context, taken,
                               device.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0,
                               device.attribute(CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0,
                               device.attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) != 0,
                               device.attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) != 0, device.maps_memory,
                               device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), groups.count, groups.size);
}

// NVML takes no notice of the variable.
bool is_visible(const nvml::Card& card) {
  const char* setting = std::getenv("CUDA_VISIBLE_DEVICES");
  if (setting == nullptr) return true;
  for (std::string_view list = setting; !list.empty();) {
    const std::string_view name = list.substr(0, list.find(','));
    if (name == std::to_string(card.index)) return true;
    if (name.find('-') != std::string_view::npos && (card.uuid.starts_with(name) || card.parent.starts_with(name)))
      return true;
    list.remove_prefix(std::min(list.size(), name.size() + 1));
  }
  return false;
}

// The difference that a second context makes, since what others hold of the card is not known.
uint64_t size_of_context(const Device& device, uint64_t used) {
  if (const auto own = nvml::own_memory(device.uuid)) return std::min(*own, used);
  CUcontext second = nullptr;
  if (cu().cuCtxCreate(&second, nullptr, 0, device.native) != CUDA_SUCCESS) return used;
  const uint64_t with_both = card_used().value_or(0);
  cu().cuCtxDestroy(second);
  return with_both >= used ? std::min(with_both - used, used) : used;
}

Result<Cards> measure(wire::Builder& builder) {
  const char* uuid = std::getenv("CUDA_VISIBLE_DEVICES");
  GPUMUX_LET(device, Device::find(uuid != nullptr ? uuid : "", 0));
  return device->open().and_then(card_used).map([&](uint64_t used) {
    const uint64_t context = size_of_context(*device, used);
    return Cards{add_card(builder, *device, context, used - context, groups_of(*device))};
  });
}

}  // namespace

Bytes inventory(wire::Builder& builder, const Result<>& loaded) {
  return finish(builder, loaded.map([&] {
    Cards cards;
    // CUDA shows a process one instance at most.
    const std::vector<nvml::Card> with_instances = nvml::cards_with_instances();
    for (const nvml::Card& card : with_instances) {
      if (is_visible(card))
        cards.push_back(msg::CreateCardDirect(builder, card.name.c_str(), card.uuid.c_str(), card.memory));
    }
    if (!with_instances.empty()) return cards;
    for (const auto& device : Device::all()) cards.push_back(add_card(builder, *device));
    return cards;
  }));
}

Bytes survey(wire::Builder& builder, const Result<>& loaded) {
  return finish(builder, loaded.and_then([&] { return measure(builder); }));
}

}  // namespace gpumux::worker
