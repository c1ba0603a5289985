#include "server/daemon/inventory.h"

#include <poll.h>
#include <sys/wait.h>

#include <cerrno>

#include "idl/supervision_generated.h"
#include "wire/frame.h"
#include "wire/log.h"
#include "wire/socket.h"

namespace gpumux::server {
namespace {

// A driver without persistence mode takes seconds for each card.
constexpr int kPatienceSeconds = 120;
// A little more than an H100's.
constexpr uint64_t kUsualContext = 528 * MiB;

Inventory read_inventory(const msg::Inventory& message, const Environment& environment) {
  Inventory inventory{.driver_version = message.driver_version(), .absence = std::string(wire::view(message.error()))};
  if (inventory.absence.empty() && message.cards() != nullptr) {
    for (const msg::Card* card : *message.cards()) {
      inventory.devices.push_back({std::string(wire::view(card->name())), std::string(wire::view(card->uuid())),
                                   card->memory(), card->major(), card->minor(), 0,
                                   std::string(wire::view(card->pci_bus_id())), card->context(), card->taken(),
                                   card->integrated(), card->maps_host(), card->pages(), card->has_hmm(),
                                   card->maps_memory(), card->multiprocessors(), card->groups(), card->group_size()});
    }
  }
  if (!inventory.devices.empty()) return inventory;
  if (inventory.absence.empty()) inventory.absence = "the driver shows no device";
  if (const auto visible = environment.find("CUDA_VISIBLE_DEVICES"); visible != environment.end()) {
    inventory.absence += text(" (CUDA_VISIBLE_DEVICES is '{}')", visible->second);
  }
  return inventory;
}

Result<Inventory> collect(const Result<Worker>& worker, const WorkerCommand& command) {
  if (!worker) return tl::unexpected(worker.error());

  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(kPatienceSeconds);
  if (!becomes_ready(worker->socket.get(), POLLIN, deadline).value_or(false)) {
    // A process that is stuck in the driver may not die, so it is not waited for.
    worker->kill();
    return fail("the driver did not list its devices within {} s; see whether nvidia-smi hangs too", kPatienceSeconds);
  }
  const auto packet = wire::receive_packet(worker->socket.get());
  const auto* message = packet ? wire::read<msg::Inventory>(packet->frame) : nullptr;
  // One that hung up is on its way out, with an exit status that is worth having.
  if (!packet || !packet->frame.empty()) worker->kill();
  int status = 0;
  while (::waitpid(worker->pid, &status, 0) < 0 && errno == EINTR) continue;
  if (message != nullptr) return read_inventory(*message, command.environment);
  return fail("the worker {} {} without listing the devices", command.arguments.front(), describe_exit(status));
}

}  // namespace

Result<Inventory> take_inventory(WorkerCommand command) {
  command.arguments.emplace_back("--inventory");
  return collect(spawn(command), command);
}

void survey(const WorkerCommand& command, std::vector<Device>& devices) {
  WorkerCommand surveyor = command;
  surveyor.arguments.emplace_back("--survey");
  std::vector<Result<Worker>> workers;
  workers.reserve(devices.size());
  for (const Device& device : devices) workers.push_back(spawn(surveyor, {&device.uuid, 1}));
  for (size_t i = 0; i < devices.size(); ++i) {
    const auto found = collect(workers[i], {command.arguments});
    if (found && found->devices.size() == 1) {
      const std::string uuid = devices[i].uuid;
      devices[i] = found->devices.front();
      devices[i].uuid = uuid;
      continue;
    }
    devices[i].context = kUsualContext;
    log::warn("cannot measure {}, so a context is taken to need {}: {}", devices[i].uuid,
              wire::format_size(kUsualContext), found ? found->absence : found.error().message);
  }
}

std::string format_driver_version(int version) { return text("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace gpumux::server
