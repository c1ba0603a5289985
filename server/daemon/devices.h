// Which cards a server offers, and how much of each.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "wire/bytes.h"
#include "wire/size.h"

namespace gpumux::server {

// Device memory is mapped in steps of this, so a quota is a whole number of them.
inline constexpr uint64_t kGranule = 2 * MiB;

// By which percentages that add up may seem not to.
inline constexpr double kPercentRounding = 1e-6;

constexpr uint64_t whole_granules(uint64_t bytes) { return bytes - bytes % kGranule; }
// How far `a` is above `b`, or 0.
constexpr uint64_t beyond(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

// The bytes that `memory` stands for in `whole`, in granules. Bytes are rounded up, so that what was asked for fits in
// the result. A percentage is rounded down, so that parts which add up to 100% fit in the whole.
uint64_t resolve(const wire::Amount& memory, uint64_t whole);

struct Device {
  std::string name;
  std::string uuid;
  uint64_t memory = 0;
  int major = 0;
  int minor = 0;
  uint64_t budget = 0;
  std::string pci_bus_id;
  uint64_t context = 0;     // What a worker's context takes.
  uint64_t taken = 0;       // What other programs held when the server started.
  bool integrated = false;  // It shares the host's memory.
  bool maps_host = false;   // Host memory can be mapped at device addresses, which spill needs.
  bool pages = false;       // It has managed memory that the driver pages.
  bool has_hmm = false;     // It can page ordinary memory too.
  bool maps_memory = true;  // It has the virtual memory calls, which swap needs.
  unsigned multiprocessors = 0;
  unsigned groups = 0;  // That --sms divides them into. 0 if the driver cannot.
  unsigned group_size = 0;

  // A process can use one MIG instance, and then no other device.
  [[nodiscard]] bool is_instance() const { return uuid.starts_with("MIG-"); }
};

// What a server offers. It does not change while the server runs.
struct Offer {
  std::vector<Device> devices;
  int driver_version = 0;
  bool simulated = false;
};

// What the --device options ask for. At most one list has entries; neither means every card of the host.
struct DeviceChoice {
  std::vector<std::string> cards;   // Indexes or UUIDs.
  std::vector<uint64_t> simulated;  // Sizes.
};

Result<DeviceChoice> parse_device_choice(const std::vector<std::string>& options);

// By index, or by a UUID or enough of its start to tell it from the others.
Result<size_t> find_device(std::span<const Device> devices, std::string_view wanted);

// Distinct ones, between commas.
Result<std::vector<size_t>> find_devices(std::span<const Device> devices, std::string_view list);

// The cards that `wanted` names, or all if it is empty.
Result<std::vector<Device>> choose_devices(const std::vector<Device>& found, const std::vector<std::string>& wanted);

// With no `budget`, each gets what other programs leave of it.
Result<> set_budgets(std::vector<Device>& devices, const wire::Amount& budget);

}  // namespace gpumux::server
