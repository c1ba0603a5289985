#include "server/daemon/desk.h"

#include <cuda.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <numeric>

#include "idl/handshake_generated.h"
#include "server/daemon/handshake.h"
#include "server/daemon/listener.h"
#include "server/daemon/snapshots.h"
#include "server/daemon/view.h"
#include "server/report/json.h"
#include "wire/frame.h"
#include "wire/log.h"
#include "wire/plain_name.h"

namespace gpumux::server {
namespace {

constexpr uint32_t kBriefRetryMs = 10;

// The head of the queue is let in soon after there is room, and a long queue is no burden.
uint32_t retry_ms(size_t position) { return static_cast<uint32_t>(std::min<size_t>(80 + 20 * position, 1000)); }

Result<ucred> identify(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) return peer;
  return tl::unexpected<Error>({fail_errno("cannot identify the client").value().message, CUDA_ERROR_UNKNOWN});
}

template <class Message>
Result<> check_version(const Message& message) {
  return negotiate(message.min_version(), message.max_version()).map([](uint16_t /*version*/) {});
}

Frame queued(Queue::Place place, const Error& reason, uint32_t retry) {
  wire::Builder builder;
  return frame_of(wire::finish(builder, msg::CreateQueuedDirect(builder, place.ticket, place.position, reason.status,
                                                                reason.message.c_str(), retry)));
}

}  // namespace

Result<std::unique_ptr<Desk>> Desk::open(Offer offer, ConfigSource source, WorkerCommand command,
                                         const Poller& poller) {
  auto turnstile = Turnstile::start(offer.devices.size());
  if (!turnstile) return tl::unexpected(turnstile.error());
  std::unique_ptr<Desk> desk(
      new Desk(std::move(offer), std::move(source), std::move(command), std::move(*turnstile), poller));
  if (const auto applied = desk->apply_config(); !applied) return tl::unexpected(applied.error());
  return desk;
}

Desk::Desk(Offer offer, ConfigSource source, WorkerCommand command, std::unique_ptr<Turnstile> turnstile,
           const Poller& poller)
    : offer_(std::move(offer)),
      source_(std::move(source)),
      ledger_(offer_.devices),
      turnstile_(std::move(turnstile)),
      roster_(std::move(command), ledger_, *turnstile_, poller) {}

Result<Admission> Desk::admit(const msg::Hello& hello, const Peer& peer, int wake_eventfd) {
  const std::lock_guard lock(mutex_);
  auto admission = consider(hello, {.listener = peer.listener, .key = peer.key},
                            {.pid = hello.pid(),
                             .origin = peer.name,
                             .extra_file = wake_eventfd,
                             .has_gone = peer.has_gone,
                             .reconnect = source_.config().reconnect});
  if (!admission) {
    ++roster_.counters.refused;
    log::warn("refused a client at {}: {}", peer.name, admission.error().message);
  }
  return admission;
}

Result<Frame> Desk::admit_local(const msg::Hello& hello, Fd& socket, const std::string& listener) {
  const auto peer = identify(socket.get());
  if (!peer) return tl::unexpected(peer.error());
  const auto pinned = make_memory_file("gpumux-pinned", wire::kPinnedFileSize);
  if (!pinned) {
    return tl::unexpected<Error>(
        {text("cannot create the file for pinned memory: {}", pinned.error().message), CUDA_ERROR_UNKNOWN});
  }
  // The kernel gives 0 for a process outside our namespace, and some sandboxes give our own pid.
  const uint32_t pid = peer->pid > 0 && peer->pid != ::getpid() ? static_cast<uint32_t>(peer->pid) : hello.pid();

  const std::lock_guard lock(mutex_);
  auto admission = consider(hello, {peer->uid, listener},
                            {.pid = pid, .origin = text("user {}", peer->uid), .extra_file = pinned->get()});
  if (!admission) {
    ++roster_.counters.refused;
    return tl::unexpected(admission.error());
  }
  const auto* client = std::get_if<RemoteClient>(&*admission);
  if (client == nullptr) return std::get<Frame>(std::move(*admission));
  wire::Builder builder;
  roster_.welcome(client->id, std::move(socket),
                  wire::finish(builder, msg::CreateAdmitted(builder, client->version, client->id)),
                  std::array{client->channel_file.get(), pinned->get()});
  return Frame{};
}

Result<Admission> Desk::consider(const msg::Hello& hello, const Identity& identity, Roster::Arrival arrival) {
  if (closed_) return tl::unexpected<Error>({*closed_, CUDA_ERROR_NO_DEVICE});
  if (const auto allowed = ledger_.policy().check_entry(identity); !allowed) return tl::unexpected(allowed.error());
  const auto version = negotiate(hello.min_version(), hello.max_version());
  if (!version) return tl::unexpected(version.error());
  const auto request = read_request(hello, identity, offer_.devices);
  if (!request) return tl::unexpected(request.error());
  arrival.program = wire::plain_name(wire::view(hello.program()));

  claims_.drop(request->lease);
  roster_.follow_swap();
  auto planned = queue_.try_to_pass(ledger_, *request, hello.ticket(), Clock::now());
  const auto final = planned ? std::nullopt : hopeless(ledger_, *request, planned.error().error);
  if (!planned && !final) {
    return put_off(hello, {.ticket = hello.ticket(),
                           .request = *request,
                           .program = arrival.program,
                           .pid = arrival.pid,
                           .reason = planned.error().error});
  }
  queue_.leave(ledger_.policy(), *request, hello.ticket());
  if (final) return tl::unexpected(*final);
  const std::chrono::milliseconds reconnect = arrival.reconnect;
  return roster_.enrol(std::move(*planned), std::move(arrival)).map([&](RemoteClient client) {
    client.version = *version;
    client.reconnect = reconnect;
    return Admission(std::move(client));
  });
}

Result<Frame> Desk::put_off(const msg::Hello& hello, Queue::Waiter waiter) {
  const bool soon = roster_.expects_memory();
  if (!hello.wait())
    return soon ? Result<Frame>(queued({}, waiter.reason, kBriefRetryMs)) : tl::unexpected(waiter.reason);
  waiter.reason.message.resize(wire::without_advice_to_wait(waiter.reason.message).size());
  const Error reason = waiter.reason;
  const std::string who = text("{} (pid {})", waiter.program, waiter.pid);
  return queue_.wait(ledger_.policy(), std::move(waiter), Clock::now()).map([&](Queue::Place place) {
    if (place.ticket != hello.ticket())
      log::info("{} is number {} in the queue: {}", who, place.position, reason.message);
    return queued(place, reason, retry_ms(place.position));
  });
}

void Desk::dismiss(uint64_t id, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  roster_.dismiss(id, reason);
}

std::optional<Result<Frame>> Desk::answer(Bytes question, const Peer& peer) {
  const std::lock_guard lock(mutex_);
  const Identity identity{.listener = peer.listener, .key = peer.key};
  if (const auto allowed = ledger_.policy().check_entry(identity); !allowed) return tl::unexpected(allowed.error());
  return answer_as(question, identity);
}

bool Desk::lets_in(const std::string& listener, const std::optional<wire::PublicKey>& key) {
  const std::lock_guard lock(mutex_);
  return ledger_.policy().check_entry({.listener = listener, .key = key}).has_value();
}

void Desk::advertise(std::vector<std::string> addresses) {
  const std::lock_guard lock(mutex_);
  keyed_addresses_ = std::move(addresses);
}

std::optional<Result<Frame>> Desk::answer_local(Bytes question, int socket, const std::string& listener) {
  const auto peer = identify(socket);
  if (!peer) return tl::unexpected(peer.error());
  const std::lock_guard lock(mutex_);
  return answer_as(question, {peer->uid, listener});
}

std::optional<Result<Frame>> Desk::answer_as(Bytes question, const Identity& identity) {
  if (const auto* query = wire::read<msg::ViewQuery>(question)) {
    const msg::Hello* hello = query->hello();
    if (hello == nullptr) return fail("malformed message: a ViewQuery with no Hello");
    return check_version(*hello)
        .and_then([&] { return read_request(*hello, identity, offer_.devices); })
        .and_then([&](const Request& request) {
          const Prospect prospect = query->claim() ? claims_.stake(ledger_, queue_, request, Clock::now()) : Prospect{};
          return view_for(request, offer_, ledger_, roster_, prospect);
        });
  }
  Result<> done;
  if (const auto* query = wire::read<msg::StatusQuery>(question)) {
    done = check_version(*query);
  } else if (const auto* order = wire::read<msg::Drain>(question)) {
    done = check_version(*order).and_then([&] { return drain(*order, identity); });
  } else if (const auto* change = wire::read<msg::ChangeTenant>(question)) {
    done = check_version(*change).and_then([&] { return change_tenant(*change, identity); });
  } else {
    return std::nullopt;
  }
  return done.map([&] {
    const Policy& policy = ledger_.policy();
    const std::string json = status_json(
        snapshot_for(policy.is_operator(identity) ? std::nullopt : std::optional(policy.tenant_of(identity))));
    wire::Builder builder;
    return frame_of(wire::finish(builder, msg::CreateStatusReportDirect(builder, json.c_str())));
  });
}

Result<> Desk::check_operator(const Identity& identity, std::string_view deed) const {
  if (ledger_.policy().is_operator(identity)) return {};
  return tl::unexpected<Error>(
      {text("only the operator may {}: root, the server's own user or one of its `operators`, on "
            "a Unix socket that is not a tenant's own",
            deed),
       CUDA_ERROR_NOT_PERMITTED});
}

Result<> Desk::drain(const msg::Drain& order, const Identity& identity) {
  if (auto allowed = check_operator(identity, "drain"); !allowed) return allowed;
  if (stopping_ && order.cancel()) return fail("the server is stopping, and that cannot be undone");
  return find_devices(offer_.devices, wire::view(order.device())).map([&](std::vector<size_t> devices) {
    if (devices.empty()) {
      devices.resize(offer_.devices.size());
      std::iota(devices.begin(), devices.end(), 0);
    }
    for (const size_t device : devices) ledger_.set_draining(device, !order.cancel());
    log::info("{}: {}", list_devices(devices), order.cancel() ? "admitting clients again" : "draining");
  });
}

Result<> Desk::change_tenant(const msg::ChangeTenant& order, const Identity& identity) {
  if (auto allowed = check_operator(identity, "change tenants"); !allowed) return allowed;
  TenantChange change{.name = std::string(wire::view(order.name())), .remove = order.remove()};
  if (order.settings() != nullptr) {
    for (const msg::Setting* each : *order.settings())
      change.settings.emplace_back(wire::view(each->key()), wire::view(each->value()));
  }
  return source_.change(change, check()).and_then([&] {
    log::info("user {} has {} tenant '{}'", *identity.user, change.remove ? "removed" : "changed", change.name);
    return apply_config();
  });
}

Result<Policy> Desk::policy_of(const Config& config) const {
  const std::vector<wire::Address> listened = listen_addresses(config.startup.listen);
  for (const auto& [name, tenant] : config.tenants) {
    for (const wire::Address& address : tenant.listeners) {
      const bool fixed = address.scheme != wire::Address::Scheme::tcp || address.port != 0;
      if (fixed && std::find(listened.begin(), listened.end(), address) != listened.end()) continue;
      return fail("{}: {} must be spelled as in `listen` or --listen, and not have port 0",
                  config.origins.describe("tenants." + name, "listeners"), wire::to_string(address));
    }
  }
  return Policy::create(config, offer_.devices, ::sysconf(_SC_PHYS_PAGES) * page_size(), ::geteuid());
}

ConfigSource::Check Desk::check() const {
  return [this](const Config& config) { return policy_of(config).map([](const Policy& /*usable*/) {}); };
}

Result<> Desk::apply_config() {
  return policy_of(source_.config()).map([&](Policy policy) {
    ledger_.set_policy(std::move(policy));
    roster_.update_terms();
  });
}

void Desk::reload(bool at_once) {
  const std::lock_guard lock(mutex_);
  if (source_.reload(check(), at_once)) static_cast<void>(apply_config());
}

Snapshot Desk::snapshot_for(const std::optional<std::string>& tenant) {
  roster_.follow_swap();
  Snapshot snapshot =
      take_snapshot(ledger_, roster_, turnstile_->times(), queue_.waiters(ledger_.policy(), Clock::now()), tenant);
  snapshot.driver_version = offer_.driver_version;
  snapshot.simulated = offer_.simulated;
  snapshot.stopping = stopping_;
  snapshot.keyed_addresses = keyed_addresses_;
  if (!tenant) {
    snapshot.config_path = source_.path();
    snapshot.config_error = source_.error();
  }
  return snapshot;
}

Snapshot Desk::snapshot() {
  const std::lock_guard lock(mutex_);
  return snapshot_for(std::nullopt);
}

std::chrono::milliseconds Desk::begin_stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  for (size_t device = 0; device < offer_.devices.size(); ++device) ledger_.set_draining(device, true);
  return source_.config().drain_timeout;
}

void Desk::close(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  closed_ = reason;
  roster_.close(reason);
}

}  // namespace gpumux::server
