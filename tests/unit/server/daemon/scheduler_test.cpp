// The scheduler against a model of workers and a time-slicing device, in simulated time. Each client is judged by the
// work that it finishes.
#include "server/daemon/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace gpumux::server {
namespace {

using namespace std::chrono_literals;
using wire::Demand;
using wire::Permit;
using wire::Priority;
using Micros = std::chrono::microseconds;

constexpr Micros kTick = 10us;

struct Load {
  Micros kernel = 1ms;
  int batch = 0;  // It waits after so many. 0: never.
  Micros gap{};   // After that wait.
};

struct Client {
  Load load;
  Scheduler::Report report;
  bool stopped = false;
  int in_flight = 0, in_batch = 0;
  Micros progress{};  // Of the oldest kernel.
  Micros next_launch{}, active_at{}, slowest_batch{};
  Micros done{};
};

class Model {
 public:
  Client& add(const Load& load, Scheduler::Terms terms = {}) {
    const uint64_t id = ++last_id_;
    if (terms.party == 0) terms.party = id;
    scheduler.seat(id, terms);
    wake_ = now_;
    return clients_[id] = {.load = load, .next_launch = now_};
  }
  void change(uint64_t id, Scheduler::Terms terms) {
    terms.party = id;
    scheduler.seat(id, terms);
    wake_ = now_;
  }
  void remove(uint64_t id) {
    scheduler.unseat(id);
    clients_.erase(id);
    wake_ = now_;
  }

  // Returns each client's part of the time, by what it has finished.
  std::vector<double> run(Micros length) {
    for (auto& [id, client] : clients_) client.done = {};
    for (const Micros end = now_ + length; now_ < end; now_ += kTick) {
      if (now_ >= wake_) step();
      for (auto& [id, client] : clients_) work(client, scheduler.permit(id));
      run_device();
    }
    std::vector<double> parts;
    parts.reserve(clients_.size());
    for (const auto& [id, client] : clients_) parts.push_back(1.0 * client.done / length);
    return parts;
  }

  Scheduler scheduler;
  size_t steps = 0;
  Micros switching = 100us;

 private:
  void step() {
    ++steps;
    for (const auto& [id, client] : clients_) scheduler.report(id, client.report);
    const Scheduler::Time start(1000h);
    const auto next = scheduler.step(start + now_);
    wake_ = next ? std::chrono::ceil<Micros>(*next - start) : Micros::max();
  }

  void work(Client& client, Permit permit) {
    if (client.stopped) return;
    const Load& load = client.load;
    const auto wants = [&] { return now_ >= client.next_launch && (load.batch == 0 || client.in_batch < load.batch); };
    const int64_t window = permit == Permit::open
                               ? 512
                               : std::clamp<int64_t>(1400us / load.kernel, 2, 64) * (permit == Permit::shared ? 8 : 1);
    for (; permit >= Permit::granted && wants() && client.in_flight < window; ++client.in_flight, ++client.in_batch) {
      ++client.report.operations;
    }
    if (client.in_flight != 0) client.active_at = now_;
    const bool lingers =
        client.report.demand == Demand::engaged && permit == Permit::granted && now_ - client.active_at < 300us;
    const Demand demand = client.in_flight != 0 || lingers ? Demand::engaged : wants() ? Demand::waiting : Demand::idle;
    // The scheduler's thread takes a while to wake.
    if (std::exchange(client.report.demand, demand) != demand && permit < Permit::shared)
      wake_ = std::min(wake_, now_ + 50us);
  }

  // Slices of 2 ms. A switch takes `switching`.
  void run_device() {
    for (auto& [id, client] : clients_)
      client.report.busy_ns += client.in_flight != 0 ? std::chrono::nanoseconds(kTick).count() : 0;
    const auto has_work = [](const auto& each) { return each.second.in_flight != 0; };
    auto owner = clients_.find(owner_);
    if (owner == clients_.end() || !has_work(*owner) || now_ >= switched_at_ + 2ms) {
      auto next = std::find_if(clients_.upper_bound(owner_), clients_.end(), has_work);
      if (next == clients_.end()) next = std::find_if(clients_.begin(), clients_.end(), has_work);
      if (next == clients_.end()) return;
      if (std::exchange(owner_, next->first) != next->first) switched_at_ = now_ + switching;
      owner = next;
    }
    if (now_ >= switched_at_) advance(owner->second);
  }

  void advance(Client& client) const {
    if ((client.progress += kTick) < client.load.kernel) return;
    client.progress = {};
    client.done += client.load.kernel;
    if (--client.in_flight != 0 || client.in_batch != client.load.batch) return;
    client.in_batch = 0;
    client.slowest_batch = std::max(client.slowest_batch, now_ + kTick - client.next_launch);
    client.next_launch = now_ + kTick + client.load.gap;
  }

  std::map<uint64_t, Client> clients_;
  uint64_t last_id_ = 0, owner_ = 0;
  Micros now_{}, wake_{}, switched_at_{};
};

double alone(const Load& load) {
  Model model;
  model.add(load);
  return model.run(400ms)[0];
}

TEST(Scheduler, WeightsHoldForTinyAndLongKernelsWithAndWithoutWaits) {
  const Load tiny{20us};
  const Load tiny_waiting{20us, 1, 10us};
  const Load waiting{1ms, 1, 10us};
  for (const auto& [light, heavy] : {std::pair{tiny, Load{}},
                                     {Load{}, tiny},
                                     {tiny_waiting, waiting},
                                     {waiting, tiny_waiting},
                                     {tiny_waiting, tiny_waiting},
                                     {Load{5ms}, tiny}}) {
    Model model;
    model.add(light, {.share = 30});
    model.add(heavy, {.share = 70});
    model.run(300ms);
    const std::vector<double> parts = model.run(1500ms);
    const double first = parts[0] / alone(light);
    const double second = parts[1] / alone(heavy);
    SCOPED_TRACE(testing::Message() << light.kernel.count() << '/' << light.batch << ' ' << heavy.kernel.count() << '/'
                                    << heavy.batch);
    EXPECT_NEAR(first, 0.3, 0.02);
    EXPECT_NEAR(second, 0.7, 0.02);
    EXPECT_GE(first + second, 0.97);
  }
}

TEST(Scheduler, SlowHandoversCostTwoClientsUnderThreePercent) {
  const Load load{20us};
  Model model;
  model.switching = 450us;
  model.add(load, {.share = 30});
  model.add(load, {.share = 70});
  model.run(300ms);
  const std::vector<double> parts = model.run(3s);
  EXPECT_GE((parts[0] + parts[1]) / alone(load), 0.97);
}

TEST(Scheduler, TurnsAreShorterInACrowd) {
  for (const auto& [count, longest_wait] : {std::pair{2, 36ms}, {4, 80ms}}) {
    Model model;
    const Client& first = model.add({1ms, 1, 10us});
    for (int i = 1; i < count; ++i) model.add({1ms, 1, 10us});
    model.run(2s);
    EXPECT_LE(first.slowest_batch, longest_wait) << count;
  }
}

TEST(Scheduler, AnOverrunIsADebt) {
  Model model;
  model.add({40ms}, {.share = 30});
  model.add({}, {.share = 70});
  model.run(3s);
  const std::vector<double> parts = model.run(6s);
  EXPECT_NEAR(parts[0] / (parts[0] + parts[1]), 0.3, 0.02);
}

TEST(Scheduler, AWeightLeavesALoneClientAloneAndIdleTimeIsNotOwed) {
  Model model;
  model.add({}, {.share = 30});
  EXPECT_GT(model.run(1s)[0], 0.998);
  EXPECT_EQ(model.steps, 1U);
  Client& other = model.add({}, {.share = 70});
  other.stopped = true;
  EXPECT_GT(model.run(1s)[0], 0.998);
  EXPECT_EQ(model.scheduler.permit(1), Permit::shared);
  EXPECT_NEAR(model.scheduler.gpu_time(1).count(), 2, 0.06);
  other.stopped = false;
  model.run(250ms);
  EXPECT_NEAR(model.run(500ms)[0], 0.3, 0.03);
  model.remove(2);
  model.run(1ms);
  EXPECT_EQ(model.scheduler.permit(1), Permit::open);
}

TEST(Scheduler, ANewcomerIsOwedNothingForWhatALightOrCappedClientLeft) {
  const Scheduler::Terms barely_capped{.caps = {{"light", 0.9}}};
  for (const auto& [load, terms] :
       {std::pair{Load{}, Scheduler::Terms{.caps = {{"lease", 0.25}}}}, {Load{100us, 1, 20ms}, barely_capped}}) {
    Model model;
    model.add({});
    model.add(load, terms);
    const double before = model.run(3s)[0];
    model.add({});
    EXPECT_NEAR(model.run(500ms)[0], before / 2, 0.05);
  }
}

TEST(Scheduler, ALiftedCapLeavesLittleCredit) {
  Model model;
  model.add({});
  model.add({}, {.caps = {{"lease", 0.25}}});
  model.run(3s);
  model.change(2, {.caps = {{"lease", 0.99}}});
  EXPECT_GT(model.run(500ms)[0], 0.42);
}

TEST(Scheduler, AChangeOfPriorityBringsNeitherDebtNorCredit) {
  for (const auto& [mover, to] : {std::pair{1, Priority::normal}, {2, Priority::high}}) {
    Model model;
    model.add({}, {.priority = Priority::high});
    model.add({}, {.priority = Priority::normal});
    model.add({}, {.priority = Priority::low}).stopped = true;
    model.run(2s);
    model.change(mover, {.priority = to});
    const std::vector<double> parts = model.run(300ms);
    EXPECT_NEAR(parts[0], parts[1], 0.07) << mover;
  }
}

TEST(Scheduler, ATenantsShareIsDividedAmongItsReadyLeases) {
  const Scheduler::Terms many{.share = 60, .tenant = "many", .tenant_share = 60};
  Model model;
  model.add({}, {.share = 40, .tenant = "one", .tenant_share = 40});
  model.add({}, many);
  model.add({}, many);
  model.add({}, {.share = 30, .tenant = "many", .tenant_share = 60});
  model.add({}, many).stopped = true;
  model.run(500ms);
  std::vector<double> parts = model.run(2s);
  EXPECT_NEAR(parts[0], 0.4, 0.02);
  EXPECT_NEAR(parts[1], 0.24, 0.02);
  EXPECT_NEAR(parts[3], 0.12, 0.02);

  // Leases that ask for less than the rule, all together, get what they ask for.
  model.remove(3);
  model.change(2, {.share = 10, .tenant = "many", .tenant_share = 60});
  model.run(500ms);
  parts = model.run(2s);
  EXPECT_NEAR(parts[0], 0.5, 0.02);
  EXPECT_NEAR(parts[1], 0.125, 0.02);
}

TEST(Scheduler, ACapHoldsAloneAndInCompany) {
  for (const Load& load : {Load{20us}, Load{}, Load{1ms, 1, 10us}, Load{10ms}}) {
    Model model;
    model.add(load, {.caps = {{"lease", 0.3}}});
    EXPECT_NEAR(model.run(2s)[0] / alone(load), 0.3, 0.02) << load.kernel.count();
  }
  Model model;
  model.add({}, {.caps = {{"tenant", 0.2}}});
  model.add({}, {.caps = {{"tenant", 0.2}}});
  model.add({});
  const std::vector<double> parts = model.run(3s);
  EXPECT_NEAR(parts[0], 0.1, 0.02);
  EXPECT_NEAR(parts[1], 0.1, 0.02);
  EXPECT_NEAR(parts[2], 0.8, 0.02);
}

// Each burst costs a client that waits for its launches about 0.5 ms.
TEST(Scheduler, ACapOpensInLongBurstsWithBoundedPauses) {
  for (const double fraction : {0.05, 0.3, 0.7}) {
    Model model;
    model.add({20us}, {.caps = {{"lease", fraction}}});
    int bursts = 0, pause = 0, longest_pause = 0;
    for (int millisecond = 0; millisecond < 2000; ++millisecond) {
      const bool worked = model.run(1ms)[0] > 0;
      bursts += worked && pause != 0 ? 1 : 0;
      pause = worked ? 0 : pause + 1;
      longest_pause = std::max(longest_pause, pause);
    }
    EXPECT_GE(2000 * fraction / bursts, fraction < 0.2 ? 5 : 20) << fraction;
    EXPECT_LE(longest_pause, fraction < 0.2 ? 125 : 55) << fraction;
  }
}

TEST(Scheduler, ACapSavesUpOnlyWhileItsClientIsSwappedOut) {
  for (const bool away : {false, true}) {
    Model model;
    Client& client = model.add({}, {.caps = {{"own", 0.1}}});
    client.stopped = true;
    client.report.away = away;
    model.run(5s);
    client.stopped = client.report.away = false;
    model.change(1, {.caps = {{"own", 0.1}}});
    EXPECT_NEAR(model.run(1s)[0], away ? 0.6 : 0.11, 0.03);
  }
}

TEST(Scheduler, StartingAnewShedsNoDebt) {
  Model model;
  model.add({100ms, 1, 1s}, {.caps = {{"tenant", 0.1}}});
  model.run(110ms);
  model.remove(1);
  model.run(10ms);
  model.add({}, {.caps = {{"tenant", 0.1}}});
  EXPECT_EQ(model.run(700ms)[0], 0);
  EXPECT_GT(model.run(300ms)[0], 0);
}

TEST(Scheduler, ABatchDoesNotHoldUpAHighPriorityAndIsNotStarvedByIt) {
  Model model;
  model.add({}, {.priority = Priority::low});
  Client& urgent = model.add({1ms, 10, 17300us}, {.priority = Priority::high});
  EXPECT_GT(model.run(2s)[0], 0.55);
  EXPECT_LT(urgent.slowest_batch, 13ms);
  urgent.load = {};
  const std::vector<double> parts = model.run(1s);
  EXPECT_GT(parts[0], 0.01);
  EXPECT_GT(parts[1], 0.9);
}

TEST(Scheduler, ReliefCostsAHighPriorityLittleHoweverManyWaitAndHoweverLongTheirKernels) {
  for (const auto& [count, kernel] : {std::pair{20, 1ms}, {1, 30ms}, {3, 10ms}}) {
    Model model;
    model.add({}, {.priority = Priority::high});
    for (int lease = 0; lease < count; ++lease) model.add({kernel}, {.priority = Priority::low});
    const std::vector<double> parts = model.run(3s);
    EXPECT_GT(parts[0], 0.92) << count;
    EXPECT_GT(*std::min_element(parts.begin(), parts.end()), 0) << count;
  }
}

TEST(Scheduler, ReliefReachesEachLowerPriority) {
  Model model;
  for (const Priority priority : {Priority::high, Priority::normal, Priority::low})
    model.add({}, {.priority = priority});
  const std::vector<double> parts = model.run(2s);
  EXPECT_GT(parts[0], 0.92);
  EXPECT_GT(parts[1], 0.01);
  EXPECT_GT(parts[2], 0.01);
}

TEST(Scheduler, ClientsThatLeaveGapsFillEachOthers) {
  const Load gappy{1ms, 1, 700us};
  for (const uint32_t share : {30, 70}) {
    Model model;
    model.add(gappy, {.share = share});
    model.add(gappy, {.share = 70});
    const std::vector<double> parts = model.run(5s);
    EXPECT_GT(parts[0] + parts[1], 0.87) << share;
  }
}

TEST(Scheduler, AWorkerThatStopsHoldsNobodyUp) {
  for (const Demand when : {Demand::waiting, Demand::engaged}) {
    Model model;
    Client& stuck = model.add({});
    model.add({}, {.caps = {{"lease", 0.99}}});
    model.run(300ms);
    while (stuck.report.demand != when) model.run(kTick);
    stuck.stopped = true;
    model.run(100ms);
    EXPECT_GT(model.run(500ms)[1], 0.97);
  }
}

TEST(Scheduler, APartysSeatsShareItsTurn) {
  Model model;
  for (int member = 0; member < 3; ++member) model.add({}, {.party = 9});
  model.add({});
  model.run(500ms);
  EXPECT_NEAR(model.run(1s)[3], 0.5, 0.03);
}

}  // namespace
}  // namespace gpumux::server
