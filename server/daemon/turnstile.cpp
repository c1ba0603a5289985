#include "server/daemon/turnstile.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

namespace gpumux::server {

Result<std::unique_ptr<Turnstile>> Turnstile::start(size_t devices) {
  Fd wake(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake) return fail_errno("eventfd");
  return std::unique_ptr<Turnstile>(new Turnstile(devices, std::move(wake)));
}

Turnstile::Turnstile(size_t devices, Fd wake)
    : wake_(std::move(wake)), schedulers_(devices), bins_(devices), thread_([this] { run(); }) {}

Turnstile::~Turnstile() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  ::eventfd_write(wake_.get(), 1);
  thread_.join();
}

void Turnstile::run() {
  ::pthread_setname_np(::pthread_self(), "gpumux-turns");
  ::prctl(PR_SET_TIMERSLACK, 1000);
  for (std::unique_lock lock(mutex_); !stopping_; lock.lock()) {
    const std::optional<Scheduler::Time> deadline = step();
    lock.unlock();
    const auto now = std::chrono::steady_clock::now();
    const int64_t left = std::chrono::nanoseconds(std::max(deadline.value_or(now), now) - now).count();
    const timespec timeout{left / std::nano::den, left % std::nano::den};
    pollfd watched{.fd = wake_.get(), .events = POLLIN};
    if (eventfd_t count = 0; ::ppoll(&watched, 1, deadline ? &timeout : nullptr, nullptr) > 0)
      ::eventfd_read(wake_.get(), &count);
  }
}

std::optional<Scheduler::Time> Turnstile::step() {
  for (const auto& [id, client] : clients_) {
    for (size_t ordinal = 0; ordinal < client.devices.size(); ++ordinal) {
      const wire::Seat& seat = client.seat(ordinal);
      const bool away = seat.tenure.wanting.load() || bins_[client.devices[ordinal]].swapper.awaits_savings(id);
      schedulers_[client.devices[ordinal]].report(
          id, {seat.demand.load(), seat.busy_ns.load(), seat.operations.load(), away});
    }
  }
  std::optional<Scheduler::Time> deadline = step_swappers();
  const auto now = std::chrono::steady_clock::now();
  for (Scheduler& scheduler : schedulers_) {
    if (const auto next = scheduler.step(now)) deadline = std::min(deadline.value_or(*next), *next);
  }
  for (const auto& [id, client] : clients_) {
    for (size_t ordinal = 0; ordinal < client.devices.size(); ++ordinal) {
      std::atomic<wire::Permit>& permit = client.seat(ordinal).permit;
      const wire::Permit decided = schedulers_[client.devices[ordinal]].permit(id);
      if (permit.load() == decided) continue;
      // Without turns, the worker has not told us of its latest demand.
      if (permit.exchange(decided) >= wire::Permit::shared) deadline = now;
      client.bell->ring();
    }
  }
  return deadline;
}

std::optional<Scheduler::Time> Turnstile::step_swappers() {
  std::optional<Scheduler::Time> deadline;
  for (Bin& bin : bins_) {
    if (bin.lodgers.clients.empty()) continue;
    const auto now = std::chrono::steady_clock::now();
    for (const auto& [id, lodger] : bin.lodgers.clients) {
      const wire::Seat& seat = clients_.at(id).seat(0);
      // A worker that waits for its turn sleeps.
      const Swapper::Time active_at(std::chrono::nanoseconds(seat.tenure.active_ns.load()));
      bin.swapper.report(id, {seat.tenure.resident.load(), seat.tenure.wanting.load(),
                              seat.demand.load() == wire::Demand::waiting ? now : std::min(active_at, now),
                              seat.tenure.refused.load(), schedulers_[clients_.at(id).devices.front()].savings(id)});
    }
    if (const auto next = bin.swapper.step(now)) deadline = std::min(deadline.value_or(*next), *next);
    for (const auto& [id, lodger] : bin.lodgers.clients) {
      const Client& client = clients_.at(id);
      wire::Tenure& tenure = client.seat(0).tenure;
      const uint64_t allowance = bin.swapper.allowance(id);
      if (tenure.allowance.load() == allowance && tenure.swap_target.load() == lodger.swap_target) continue;
      tenure.allowance = allowance;
      tenure.swap_target = lodger.swap_target;
      client.bell->ring();
    }
  }
  return deadline;
}

bool Turnstile::lodge(size_t device, const Lodgers& lodgers) {
  const std::lock_guard lock(mutex_);
  Bin& bin = bins_.at(device);
  if (bin.lodgers != lodgers) {
    bin.lodgers = lodgers;
    bin.swapper.set_room(lodgers.room);
    for (const auto& [id, lodger] : lodgers.clients) bin.swapper.seat(id, lodger.terms);
    // The second gives out what the first has taken back.
    step_swappers();
    step_and_wake();
  }
  return bin.swapper.fits();
}

Turnstile::Tenure Turnstile::tenure(uint64_t client) {
  const std::lock_guard lock(mutex_);
  const wire::Tenure& tenure = clients_.at(client).seat(0).tenure;
  return {tenure.resident.load(), tenure.allowance.load(), tenure.swap_space.load()};
}

void Turnstile::Traffic::add(const wire::Tenure& tenure) {
  bytes_in += tenure.bytes_in.load();
  bytes_out += tenure.bytes_out.load();
  in_ns += tenure.in_ns.load();
  out_ns += tenure.out_ns.load();
}

// The thread's deadline may be outdated by the step.
void Turnstile::step_and_wake() {
  step();
  ::eventfd_write(wake_.get(), 1);
}

Result<Fd> Turnstile::add(uint64_t client, std::vector<size_t> devices, wire::Doorbell& bell,
                          const Scheduler::Terms& terms) {
  const size_t size = devices.size() * sizeof(wire::Seat);
  auto file = make_memory_file("gpumux-seats", size);
  auto seats = file ? Mapping::of_file(file->get(), size) : tl::unexpected(file.error());
  if (!seats) return tl::unexpected(seats.error());
  const std::lock_guard lock(mutex_);
  for (const size_t device : devices) schedulers_.at(device).seat(client, terms);
  clients_.emplace(client, Client{std::move(devices), std::move(*seats), &bell});
  step_and_wake();
  return file;
}

void Turnstile::change(uint64_t client, const Scheduler::Terms& terms) {
  const std::lock_guard lock(mutex_);
  const auto found = clients_.find(client);
  if (found == clients_.end()) return;
  for (const size_t device : found->second.devices) schedulers_[device].seat(client, terms);
  ::eventfd_write(wake_.get(), 1);
}

Turnstile::Tenure Turnstile::remove(uint64_t client) {
  const std::lock_guard lock(mutex_);
  if (!clients_.contains(client)) return {};
  // Its last turn is charged before it goes.
  step();
  const Client& leaving = clients_.at(client);
  for (const size_t device : leaving.devices) schedulers_[device].unseat(client);
  const wire::Tenure& tenure = leaving.seat(0).tenure;
  const Tenure last{tenure.resident.load(), tenure.allowance.load(), tenure.swap_space.load()};
  Bin& bin = bins_[leaving.devices.front()];
  bin.departed.add(tenure);
  bin.swapper.unseat(client);
  bin.lodgers.clients.erase(client);
  bin.swapper.set_room(bin.lodgers.room -= std::min(bin.lodgers.room, std::max(last.resident, last.allowance)));
  clients_.erase(client);
  ::eventfd_write(wake_.get(), 1);
  return last;
}

Turnstile::Times Turnstile::times() {
  const std::lock_guard lock(mutex_);
  step_and_wake();
  Times times;
  for (const Scheduler& scheduler : schedulers_) {
    times.devices.push_back(scheduler.gpu_time().count());
    times.taking_turns.push_back(scheduler.takes_turns());
  }
  for (const Bin& bin : bins_) times.device_traffic.push_back(bin.departed);
  for (const auto& [id, client] : clients_) {
    times.client_traffic[id].add(client.seat(0).tenure);
    times.device_traffic[client.devices.front()].add(client.seat(0).tenure);
    for (const size_t device : client.devices) times.clients[id].push_back(schedulers_[device].gpu_time(id).count());
  }
  return times;
}

}  // namespace gpumux::server
