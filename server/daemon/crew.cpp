#include "server/daemon/crew.h"

#include <sys/wait.h>

#include <algorithm>

#include "idl/supervision_generated.h"
#include "wire/frame.h"
#include "wire/log.h"
#include "wire/socket.h"

namespace gpumux::server {
namespace {

// Making a context holds the driver's locks, which would slow the start of the client that took the last spare.
constexpr std::chrono::milliseconds kSpareDelay{300};
constexpr std::chrono::seconds kDelayAfterFailure{30};

flatbuffers::Offset<msg::Confinement> describe_confinement(wire::Builder& builder,
                                                           const std::optional<Confinement>& given) {
  if (!given) return {};
  return msg::CreateConfinement(builder, given->user, builder.CreateVector(given->groups),
                                builder.CreateVectorOfStrings(given->hidden),
                                builder.CreateVectorOfStrings(given->writable));
}

}  // namespace

Crew::Crew(WorkerCommand command, Ledger& ledger, const Poller& poller)
    : command_(std::move(command)), ledger_(ledger), poller_(poller), next_spare_(ledger.bins().size()) {}

Result<uint64_t> Crew::start(const std::vector<size_t>& devices, bool warm, bool for_pool) {
  std::vector<std::string> uuids;
  uuids.reserve(devices.size());
  for (const size_t device : devices) uuids.push_back(ledger_.bins().at(device).card.uuid);
  WorkerCommand command = command_;
  if (for_pool) widen_for_pool(command.environment);
  auto process = spawn(std::move(command), uuids);
  if (!process) return tl::unexpected(process.error());
  const uint64_t id = ++last_id_;
  const Hand& hand = hands_.emplace(id, Hand{std::move(*process), devices, id, for_pool}).first->second;
  if (!poller_.watch(hand.process.socket.get(), {Source::worker, id})) kill(id);
  wire::Builder builder;
  const auto confinement = describe_confinement(builder, command_.confinement);
  tell(id, wire::finish(builder, msg::CreatePrepare(builder, builder.CreateVectorOfStrings(uuids), warm, confinement)));
  return id;
}

std::vector<uint64_t> Crew::live_spares(size_t device) const {
  std::vector<uint64_t> ids;
  for (const auto& [id, hand] : hands_) {
    if (hand.spare && !hand.killed && hand.devices.front() == device) ids.push_back(id);
  }
  return ids;
}

size_t Crew::ready_spares(size_t device) const {
  const std::vector<uint64_t> spares = live_spares(device);
  return std::count_if(spares.begin(), spares.end(), [&](uint64_t id) { return hands_.at(id).ready; });
}

Result<Crew::Hired> Crew::hire(const std::vector<size_t>& devices, std::optional<uint64_t> account) {
  const bool for_pool = !account;
  std::vector<uint64_t> spares = devices.size() == 1 ? live_spares(devices.front()) : std::vector<uint64_t>{};
  std::erase_if(spares, [&](uint64_t id) { return hands_.at(id).for_pool != for_pool; });
  for (const size_t device : devices) next_spare_[device] = std::max(next_spare_[device], Clock::now() + kSpareDelay);
  // Under swap, a context must wait until there is room for it.
  const bool warm = for_pool && ledger_.oversubscription() == Oversubscription::off;
  return (spares.empty() ? start(devices, warm, for_pool) : spares.front()).map([&](uint64_t id) {
    Hand& hand = hands_.at(id);
    hand.account = account.value_or(id);
    if (std::exchange(hand.spare, false)) ledger_.release(id);
    return Hired{id, !spares.empty()};
  });
}

void Crew::tell(uint64_t id, Bytes frame, std::span<const int> descriptors) {
  if (!wire::send_packet(hands_.at(id).process.socket.get(), frame, descriptors)) kill(id);
}

void Crew::kill(uint64_t id) {
  Hand& hand = hands_.at(id);
  hand.killed = true;
  hand.process.kill();
}

void Crew::on_socket(uint64_t id) {
  const auto found = hands_.find(id);
  if (found == hands_.end()) return;
  Hand& hand = found->second;
  const auto packet = wire::receive_packet(hand.process.socket.get());
  const auto* measured = packet ? wire::read<msg::Measured>(packet->frame) : nullptr;
  if (measured == nullptr || measured->device() >= hand.devices.size()) {
    // One that hung up is ending, and reaping will tell how.
    if (packet && !packet->frame.empty()) kill(id);
    if (hand.account == id && ledger_.accounts().contains(id)) ledger_.seal(id);
    return poller_.forget(hand.process.socket.get());
  }
  hand.ready = true;
  if (measured->uncharged() >= 0) ledger_.measure_worker(hand.account, measured->device(), measured->uncharged());
  ledger_.measure_card(hand.devices[measured->device()], measured->card());
}

void Crew::lose_spare(uint64_t id, int wait_status) {
  const Hand& hand = hands_.at(id);
  if (!hand.killed || !WIFSIGNALED(wait_status)) {
    log::warn("a spare worker (pid {}) {}; the next starts in {} s", hand.process.pid, describe_exit(wait_status),
              kDelayAfterFailure.count());
    next_spare_[hand.devices.front()] = Clock::now() + kDelayAfterFailure;
  }
  ledger_.release(id);
}

std::vector<Crew::Ended> Crew::reap() {
  std::vector<Ended> ended;
  int status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    const auto found =
        std::find_if(hands_.begin(), hands_.end(), [&](const auto& entry) { return entry.second.process.pid == pid; });
    if (found == hands_.end()) continue;  // An orphan, if this is a container's first process.
    if (found->second.spare) {
      lose_spare(found->first, status);
    } else {
      ended.push_back({found->first, pid, status});
    }
    poller_.forget(found->second.process.socket.get());
    hands_.erase(found);
  }
  return ended;
}

// On a device without clients a spare is in nobody's way, and it keeps the card measured.
bool Crew::make_room(size_t device) {
  const Usage usage = ledger_.usage(device);
  if (usage.clients == 0 || usage.in_spares <= ledger_.unpromised(device)) return false;
  for (const uint64_t id : live_spares(device)) kill(id);
  return true;
}

bool Crew::tend_spares() {
  bool due = false;
  for (size_t device = 0; device < next_spare_.size() && !disbanded_; ++device) {
    const Ledger::Bin& bin = ledger_.bins()[device];
    const size_t wanted = bin.draining ? 0 : ledger_.policy().config().spares;
    const bool for_pool = ledger_.policy().config().pooled;
    for (const uint64_t id : live_spares(device)) {
      if (hands_.at(id).for_pool != for_pool) kill(id);
    }
    const std::vector<uint64_t> spares = live_spares(device);
    for (size_t i = wanted; i < spares.size(); ++i) kill(spares[i]);
    if (make_room(device) || spares.size() >= wanted) continue;
    if (ledger_.usage(device).in_spares + bin.card.context > ledger_.unpromised(device)) continue;
    due = true;
    if (Clock::now() < next_spare_[device]) continue;
    const auto id = start({device}, true, for_pool);
    if (id) {
      hands_.at(*id).spare = true;
      ledger_.open(*id, {.role = Account::Role::spare, .devices = {{.device = device}}});
    } else {
      log::warn("no spare worker for device {}: {}", device, id.error().message);
      next_spare_[device] = Clock::now() + kDelayAfterFailure;
    }
  }
  return due;
}

void Crew::disband() {
  disbanded_ = true;
  for (const auto& [id, hand] : hands_) kill(id);
}

}  // namespace gpumux::server
