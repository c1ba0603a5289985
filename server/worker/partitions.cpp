#include "server/worker/partitions.h"

#include <algorithm>

#include "wire/log.h"

namespace gpumux::worker {
namespace {

Result<> make_green(Device& device, std::vector<CUdevResource> resources) {
  CUdevResourceDesc description = nullptr;
  GPUMUX_TRY(cuDevResourceGenerateDesc, &description, resources.data(), resources.size());
  GPUMUX_TRY(cuGreenCtxCreate, &device.green, description, device.native, CU_GREEN_CTX_DEFAULT_STREAM);
  return {};
}

Result<CUdevResource> all_multiprocessors(const Device& device) {
  CUdevResource whole{};
  GPUMUX_TRY(cuDeviceGetDevResource, device.native, &whole, CU_DEV_RESOURCE_TYPE_SM);
  return whole;
}

Result<std::vector<CUdevResource>> split(const CUdevResource& whole) {
  unsigned count = whole.sm.smCount;
  std::vector<CUdevResource> units(count);
  CUdevResource remainder{};
  // The driver rounds the size up to the least that it can do.
  GPUMUX_TRY(cuDevSmResourceSplitByCount, units.data(), &count, &whole, &remainder, 0, 1);
  units.resize(count);
  if (remainder.type == CU_DEV_RESOURCE_TYPE_SM && remainder.sm.smCount != 0) units.push_back(remainder);
  if (units.empty()) return refusal(CUDA_ERROR_NOT_SUPPORTED, "the driver cannot divide this device");
  return units;
}

}  // namespace

std::vector<size_t> choose_units(const std::vector<unsigned>& units, double wanted) {
  std::vector<size_t> best;
  unsigned most = 0;
  for (const bool with_last : {false, true}) {
    std::vector<size_t> chosen;
    unsigned count = 0;
    const auto consider = [&](size_t unit) {
      if (units[unit] == 0 || count + units[unit] > wanted + 0.5) return;
      chosen.push_back(unit);
      count += units[unit];
    };
    if (with_last) consider(units.size() - 1);
    for (size_t unit = 0; unit + 1 < units.size(); ++unit) consider(unit);
    if (count > std::exchange(most, std::max(most, count))) best = chosen;
  }
  const auto smallest =
      std::min_element(units.begin(), units.end(), [](unsigned a, unsigned b) { return a - 1 < b - 1; });
  if (best.empty() && *smallest != 0) best.push_back(smallest - units.begin());
  return best;
}

Groups groups_of(const Device& device) {
  const auto units = all_multiprocessors(device).and_then(split);
  if (!units) return {};
  const unsigned size = units->front().sm.smCount;
  const auto is_whole = [&](const CUdevResource& unit) { return unit.sm.smCount >= size; };
  return {static_cast<unsigned>(std::count_if(units->begin(), units->end(), is_whole)), size};
}

Result<std::vector<CUdevResource>> Partitions::take(const CUdevResource& whole, uint64_t key, double percent) {
  const std::lock_guard lock(mutex_);
  if (units_.empty()) {
    GPUMUX_LET(units, split(whole));
    units_ = std::move(units);
  }
  if (!partitions_.contains(key)) {
    std::vector<unsigned> free;
    free.reserve(units_.size());
    for (const CUdevResource& unit : units_) free.push_back(unit.sm.smCount);
    for (const auto& [other, partition] : partitions_) {
      for (const size_t unit : partition.units) free[unit] = 0;
    }
    std::vector<size_t> chosen = choose_units(free, whole.sm.smCount * percent / 100);
    if (chosen.empty()) {
      return refusal(CUDA_ERROR_DEVICE_UNAVAILABLE,
                     text("the device has {} groups of multiprocessors, and other members hold "
                          "them all; a partition takes at least one",
                          units_.size()));
    }
    partitions_[key].units = std::move(chosen);
  }
  Partition& partition = partitions_[key];
  ++partition.members;
  std::vector<CUdevResource> resources;
  resources.reserve(partition.units.size());
  for (const size_t unit : partition.units) resources.push_back(units_[unit]);
  return resources;
}

Result<> Partitions::join(Device& device, uint64_t key, double percent) {
  const auto whole = all_multiprocessors(device);
  if (percent == 0) {
    const Result<> made = whole.and_then([&](const CUdevResource& all) { return make_green(device, {all}); });
    if (made) return {};
    device.green = nullptr;
    log::debug("a member has plain streams: {}", made.error().message);
    return {};
  }
  return whole.and_then([&](const CUdevResource& all) { return take(all, key, percent); })
      .and_then([&](const std::vector<CUdevResource>& resources) {
        for (const CUdevResource& each : resources) device.multiprocessors += each.sm.smCount;
        Result<> made = make_green(device, resources);
        if (!made) leave(key);
        return made;
      })
      .map_error([&](const Error& error) {
        return Error{text("no partition for --sms {}%: {}", percent, error.message), error.status};
      });
}

void Partitions::leave(uint64_t key) {
  const std::lock_guard lock(mutex_);
  if (const auto found = partitions_.find(key); found != partitions_.end() && --found->second.members == 0)
    partitions_.erase(found);
}

}  // namespace gpumux::worker
