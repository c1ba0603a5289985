// Placement, tenants' rules, pools and the queue.
#include "server/daemon/queue.h"
#include "tests/unit/server/daemon/books.h"
#include "tests/unit/statuses.h"

namespace gpumux::server {
namespace {

using namespace std::chrono_literals;
using wire::Priority;

TEST(Admission, ARefusalSaysWhatWasAskedWhatIsFreeAndWhatWouldHelp) {
  Books ledger({8 * GiB});
  ASSERT_TRUE(ledger.admit(1, bytes(6 * GiB)));
  const Error busy = ledger.admit(2, percent(50)).error();
  EXPECT_EQ(busy.status, kOutOfMemory);
  EXPECT_EQ(
      busy.message,
      "asked for 50% (4 GiB) of device memory, but device 0 has 2 GiB free of 8 GiB; use --wait to queue until another "
      "client ends (see `gpumux status`), or ask for at most 2 GiB with --memory");
  const Error never = ledger.admit(2, bytes(UINT64_MAX)).error();
  EXPECT_EQ(never.status, kOutOfMemory);
  EXPECT_NE(never.message.find("more than a whole budget (8 GiB)"), std::string::npos);
  EXPECT_EQ(never.message.find("free"), std::string::npos);
  EXPECT_EQ(never.message.find("at most"), std::string::npos);
}

TEST(Admission, PercentagesThatAddUpFitWhicheverArePooled) {
  for (const char* first : {"", "a"}) {
    for (const char* second : {"", "a", "b"}) {
      Books ledger({8 * GiB}, {}, 500 * MiB);
      SCOPED_TRACE(text("'{}' and '{}'", first, second));
      ASSERT_TRUE(ledger.admit(1, with(percent(30), {.pool = first})));
      const auto other = ledger.admit(2, with(percent(70), {.pool = second}));
      ASSERT_TRUE(other) << other.error().message;
      EXPECT_GT(other->devices[0].quota, 4 * GiB);
      EXPECT_LE(ledger.usage(0).promised(), 8 * GiB);
      EXPECT_FALSE(ledger.admit(3, with(percent(20), {.pool = first})));
    }
  }
}

TEST(Admission, APercentageShrinksOnlyIfItAddsUpAndFitsNowhereWhole) {
  Books one({8 * GiB}, {.pooled = true}, 400 * MiB);
  ASSERT_TRUE(one.admit(1, percent(99)));
  EXPECT_FALSE(one.admit(2, percent(7)));
  Books two({8 * GiB, 8 * GiB}, {.placement = Placement::pack}, 400 * MiB);
  ASSERT_EQ(two.place(1, with(percent(30), {.pool = "a"})), 0U);
  EXPECT_EQ(two.place(2, percent(70)), 1U);
}

TEST(Admission, APooledClientCanHaveItsTenantsWholePercentage) {
  const Config config{.pooled = true, .defaults = {.memory = {.percent = 30}}};
  Books ledger({8 * GiB}, config, 500 * MiB);
  EXPECT_FALSE(ledger.admit(1, percent(50)));
  ASSERT_TRUE(ledger.admit(1, percent(30)));
  EXPECT_EQ(ledger.usage(0).promised(), resolve({.percent = 30}, 8 * GiB));
  ASSERT_TRUE(ledger.admit(2, bytes(0, "", kBob)));
  EXPECT_EQ(ledger.total(2), ledger.available(2));
}

TEST(Admission, PartitionsAreCountedInWholeGroups) {
  Books ledger(Config{}, {{.memory = GiB, .budget = GiB, .multiprocessors = 132, .groups = 16, .group_size = 8}});
  for (uint64_t id = 0; id < 10; ++id) ASSERT_TRUE(ledger.admit(id, with(bytes(0), {.sms = 2})));
  EXPECT_TRUE(says(ledger.admit(10, with(bytes(0), {.sms = 80})).error(), kUnavailable, "13 of the 16 groups"));
  ASSERT_TRUE(ledger.admit(10, with(bytes(0), {.sms = 40})));
  ASSERT_TRUE(ledger.admit(11, with(bytes(0), {.sms = 1})));
  EXPECT_TRUE(says(ledger.admit(12, with(bytes(0), {.sms = 1})).error(), kUnavailable, "has 0 free"));
  ASSERT_TRUE(ledger.admit(12, with(bytes(0), {.pool = "other", .sms = 3})));
  EXPECT_TRUE(ledger.admit(13, with(bytes(0), {.pool = "other", .sms = 97})));
}

TEST(Admission, DevicesAreSeparateBinsAndClientsSpread) {
  EXPECT_FALSE(Books({8 * GiB, 8 * GiB}).admit(1, bytes(10 * GiB)));
  Books ledger({8 * GiB, 24 * GiB});
  for (uint64_t id = 0; id < 8; ++id) ASSERT_TRUE(ledger.admit(id, bytes(4 * GiB)));
  EXPECT_FALSE(ledger.admit(8, bytes(4 * GiB)));

  Books four({GiB, GiB, GiB, GiB});
  for (uint64_t id = 0; id < 4; ++id) EXPECT_EQ(four.admit(id, bytes(0)).value().devices[0].device, id);
  EXPECT_EQ(four.admit(4, {kAnn, "", {.percent = 100}, {2}}).value().devices[0].device, 2U);
  EXPECT_NE(four.admit(5, {kAnn, "", {.bytes = 1}, {2}}).error().message.find("leave out --device"), std::string::npos);
}

TEST(Admission, AClientWithoutAQuotaAvoidsAFullDevice) {
  Books ledger({GiB, GiB});
  ASSERT_EQ(ledger.admit(0, percent(100)).value().devices[0].device, 0U);
  for (uint64_t id = 1; id < 4; ++id) EXPECT_EQ(ledger.admit(id, bytes(0)).value().devices[0].device, 1U);
}

TEST(Admission, OverheadsLeaveRoomForSixWhereEightFit) {
  Books ledger({8 * GiB, 24 * GiB}, {}, 523 * MiB);
  uint64_t admitted = 0;
  while (ledger.admit(admitted, bytes(4 * GiB))) ++admitted;
  EXPECT_EQ(admitted, 6U);
}

TEST(Admission, PackingFillsOneDeviceBeforeTheNext) {
  Books ledger({8 * GiB, 4 * GiB}, {.placement = Placement::pack});
  EXPECT_EQ(ledger.place(1, bytes(2 * GiB)), 1U);
  EXPECT_EQ(ledger.place(2, bytes(2 * GiB)), 1U);
  EXPECT_EQ(ledger.place(3, bytes(2 * GiB)), 0U);
}

TEST(Admission, AnInstanceIsNeverOneOfSeveralDevices) {
  Books ledger(Config{},
               {{.uuid = "MIG-1", .memory = GiB, .budget = GiB}, {.uuid = "GPU-2", .memory = GiB, .budget = GiB}});
  EXPECT_TRUE(says(ledger.admit(1, {.identity = kAnn, .count = 2}).error(), kInvalidDevice, "MIG instance"));
}

TEST(Admission, ATenantsRulesHold) {
  const Rules rules{
      .memory = {.bytes = 2 * GiB}, .clients = 2, .devices = {"GPU-01"}, .share = 30, .priority = Priority::low};
  Books ledger({8 * GiB, 8 * GiB}, {.tenants = {{"ann", {{1001}, {}, {}, rules}}}});
  EXPECT_TRUE(says(ledger.admit(1, bytes(3 * GiB)).error(), kNotPermitted, "may have 2 GiB of device 1"));
  EXPECT_TRUE(says(ledger.admit(1, {kAnn, "", {}, {0}}).error(), kNotPermitted, "may not use device 0"));
  EXPECT_TRUE(says(ledger.admit(1, with(bytes(0), {.share = 31})).error(), kNotPermitted, "at most 30"));
  EXPECT_TRUE(
      says(ledger.admit(1, with(bytes(0), {.priority = Priority::normal})).error(), kNotPermitted, "at most low"));
  EXPECT_EQ(ledger.place(1, bytes(GiB + MiB)), 1U);
  EXPECT_TRUE(says(ledger.admit(2, bytes(GiB)).error(), kOutOfMemory, "at most 1022 MiB"));
  ASSERT_TRUE(ledger.admit(2, bytes(0)));
  EXPECT_TRUE(says(ledger.admit(3, bytes(0)).error(), kUnavailable, "tenant 'ann' may have 2"));
  EXPECT_TRUE(ledger.admit(3, bytes(7 * GiB, "", kBob)));
  EXPECT_EQ(ledger.policy().in_force("ann", {}), (wire::Terms{30, 0, Priority::low}));
}

TEST(Admission, TenantsWhosePercentagesMakeAWholeFitTogether) {
  const auto tenant = [](uint32_t user, double part) { return Tenant{{user}, {}, {}, {.memory = {.percent = part}}}; };
  Books ledger({10 * GiB}, {.tenants = {{"ann", tenant(1001, 30)}, {"bob", tenant(1002, 70)}}}, 400 * MiB);
  uint64_t admitted = 0;
  while (ledger.admit(admitted, bytes(0))) ++admitted;
  EXPECT_EQ(admitted, 6U);
  ASSERT_TRUE(ledger.charge(0, static_cast<int64_t>(ledger.available(0))));
  EXPECT_TRUE(ledger.admit(9, percent(70, kBob)));
}

TEST(Admission, AListenerNamesItsTenantAndMakesNoOperator) {
  const Books ledger({GiB}, {.operators = {1002}, .tenants = {{"ann", {{1001}}}, {"box", {{}, {{.path = "/box"}}}}}});
  const Policy& policy = ledger.policy();
  EXPECT_EQ(policy.tenant_of({1001, "unix:/box"}), "box");
  EXPECT_EQ(policy.tenant_of(kAnn), "ann");
  EXPECT_EQ(policy.tenant_of(kBob), "user 1002");
  EXPECT_TRUE(policy.is_operator(kBob) && policy.is_operator({0, "unix:/s"}));
  EXPECT_FALSE(policy.is_operator(kAnn) || policy.is_operator({0, "unix:/box"}) ||
               policy.is_operator({{}, "tcp://h:1"}));
}

TEST(Admission, ALeaseHasAProcessLimitAndKeepsItsTerms) {
  Books ledger({GiB}, {.processes_per_lease = 2});
  ASSERT_TRUE(ledger.admit(1, with(bytes(0, "job"), {.limit = 30})));
  EXPECT_EQ(ledger.admit(2, bytes(0, "job")).value().terms.limit, 30);
  EXPECT_TRUE(says(ledger.admit(3, bytes(0, "job")).error(), kUnavailable, "processes_per_lease"));
}

TEST(Admission, DrainingKeepsOutNewLeasesOnly) {
  Books ledger({GiB, GiB});
  ASSERT_EQ(ledger.place(1, bytes(0, "job")), 0U);
  ledger.set_draining(1, true);
  EXPECT_EQ(ledger.place(2, bytes(0)), 0U);
  ledger.set_draining(0, true);
  EXPECT_TRUE(says(ledger.admit(3, bytes(0)).error(), kUnavailable, "is draining"));
  EXPECT_TRUE(ledger.admit(3, bytes(0, "job")));
}

TEST(Pools, MembersShareOneOverheadAndTheirPercentagesAddUp) {
  Books ledger({8 * GiB}, {}, 400 * MiB);
  const uint64_t pool = ledger.admit(1, with(percent(30), {.pool = "p"})).value().pool;
  EXPECT_EQ(ledger.admit(2, with(percent(70), {.pool = "p"})).value().pool, pool);
  EXPECT_EQ(ledger.usage(0).overheads, 532 * MiB);
  EXPECT_LE(ledger.unpromised(0), kGranule);
}

TEST(Pools, BelongToOneTenantUnlessTheOperatorNamesSeveral) {
  Books ledger({GiB, GiB},
               {.pooled = true, .tenants = {{"ann", {{1001}}}, {"bob", {{1002}}}}, .pools = {{"lab", {"ann", "bob"}}}});
  uint64_t id = 0;
  const auto pool_of = [&](const Identity& who, wire::Terms terms) {
    return ledger.admit(++id, {who, "", {}, {0}, 0, std::move(terms)}).value().pool;
  };
  EXPECT_EQ(pool_of(kAnn, {}), pool_of(kAnn, {}));
  EXPECT_NE(pool_of(kAnn, {}), pool_of(kBob, {}));
  EXPECT_EQ(pool_of(kAnn, {.pool = "lab"}), pool_of(kBob, {.pool = "lab"}));
  EXPECT_NE(pool_of(kAnn, {.pool = "lab"}), pool_of({7, "unix:/s"}, {.pool = "lab"}));
  EXPECT_EQ(pool_of(kAnn, {.share = 30}), 0U);
  EXPECT_EQ(ledger.admit(90, {.identity = kAnn, .count = 2}).value().pool, 0U);
  EXPECT_TRUE(says(ledger.admit(91, {.identity = kAnn, .count = 2, .terms = {.pool = "p"}}).error(), kInvalidValue,
                   "a pool is on one"));
}

TEST(Pools, PartitionsAddUpToTheDeviceAtMost) {
  Books ledger({GiB});
  ASSERT_TRUE(ledger.admit(1, with(bytes(0, "job"), {.sms = 30})));
  ASSERT_TRUE(ledger.admit(2, with(bytes(0, "job"), {.sms = 30})));
  EXPECT_TRUE(says(ledger.admit(3, with(bytes(0), {.sms = 71})).error(), kUnavailable, "has 70% free"));
  EXPECT_TRUE(
      says(ledger.admit(3, with(bytes(0), {.pool = "partitioned"})).error(), kUnavailable, "all have one or none"));
  EXPECT_TRUE(ledger.admit(3, with(bytes(0), {.sms = 70})));
}

class QueueTest : public testing::Test {
 protected:
  // Returns its position, or 0 if it is admitted.
  size_t ask(uint64_t id, const Request& request) {
    auto planned = queue.try_to_pass(ledger, request, tickets[id], now);
    if (planned) {
      queue.leave(ledger.policy(), request, tickets[id]);
      carry_out(ledger, *planned, id, Books::kPools + id);
      return 0;
    }
    const Queue::Place place = queue.wait(ledger.policy(), {tickets[id], request}, now).value();
    tickets[id] = place.ticket;
    return place.position;
  }

  Books ledger{{8 * GiB}};
  Queue queue;
  Queue::Time now;
  std::map<uint64_t, uint64_t> tickets;
};

TEST_F(QueueTest, SmallRequestsDoNotStarveALargeOne) {
  ASSERT_EQ(ask(1, bytes(4 * GiB)), 0U);
  EXPECT_EQ(ask(2, bytes(7 * GiB)), 1U);
  EXPECT_EQ(ask(3, bytes(2 * GiB)), 2U);
  EXPECT_EQ(ask(4, bytes(GiB)), 3U);
  ledger.release(1);
  // Room is kept for the first until it asks again.
  EXPECT_EQ(ask(3, bytes(2 * GiB)), 2U);
  EXPECT_EQ(ask(2, bytes(7 * GiB)), 0U);
  EXPECT_EQ(ask(4, bytes(GiB)), 2U);
  now += Queue::kTicketLife - 1ms;
  EXPECT_EQ(ask(4, bytes(GiB)), 2U);
  now += 2ms;
  EXPECT_EQ(ask(4, bytes(GiB)), 0U);
}

TEST_F(QueueTest, PriorityGoesFirstButNotForEver) {
  const Request low = with(bytes(8 * GiB), {.priority = Priority::low});
  const Request high = with(bytes(8 * GiB), {.priority = Priority::high});
  ASSERT_EQ(ask(1, high), 0U);
  ASSERT_EQ(ask(0, low), 1U);
  uint64_t running = 1;
  for (; running < 200; ++running, now += 1s) {
    const size_t position = ask(running + 1, high);
    ledger.release(running);
    if (ask(0, low) == 0) break;
    ASSERT_EQ(position, 1U);
    ASSERT_EQ(ask(running + 1, high), 0U);
  }
  EXPECT_EQ(running, 121U);
}

TEST_F(QueueTest, AWaiterHoldsUpOnlyThoseWhoWantWhatItWaitsFor) {
  ledger = Books({8 * GiB, 8 * GiB}, {.defaults = {.clients = 2}});
  ASSERT_EQ(ask(1, bytes(6 * GiB, "job")), 0U);
  ASSERT_EQ(ask(2, bytes(7 * GiB)), 0U);
  EXPECT_EQ(ask(3, bytes(0)), 1U);
  EXPECT_EQ(ask(4, bytes(4 * GiB, "", kBob)), 2U);
  EXPECT_EQ(ask(5, bytes(GiB, "", kBob)), 0U);
  EXPECT_EQ(ledger.account(5).devices[0].device, 1U);
}

TEST_F(QueueTest, ALeasesLaterProcessPassesTheQueue) {
  ASSERT_EQ(ask(1, bytes(4 * GiB, "job")), 0U);
  ASSERT_EQ(ask(2, bytes(8 * GiB)), 1U);
  EXPECT_EQ(ask(3, bytes(4 * GiB, "job")), 0U);
}

TEST_F(QueueTest, AnothersTicketIsWorthNothingAndTheQueueIsBounded) {
  ASSERT_EQ(ask(1, percent(100)), 0U);
  ASSERT_EQ(ask(2, bytes(GiB)), 1U);
  tickets[3] = tickets[2];
  EXPECT_EQ(ask(3, bytes(GiB, "", kBob)), 2U);
  for (size_t more = 1; more < Queue::kMaxOfTenant; ++more)
    ASSERT_TRUE(queue.wait(ledger.policy(), {0, bytes(GiB)}, now));
  EXPECT_TRUE(says(queue.wait(ledger.policy(), {0, bytes(GiB)}, now).error(), kUnavailable, "the queue is full"));
}

}  // namespace
}  // namespace gpumux::server
