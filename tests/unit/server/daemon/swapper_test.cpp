// The Swapper, with workers that move memory at a steady rate.
#include "server/daemon/swapper.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "wire/bytes.h"

namespace gpumux::server {
namespace {

using namespace std::chrono_literals;
using wire::Priority;

constexpr auto kSwapTick = 1ms;
constexpr uint64_t kPerTick = 64 * MiB;

struct Job {
  Swapper::Terms terms;
  bool busy = true;
  bool stuck = false;
  uint64_t resident = 0;
  Swapper::Time active_at;
  int ran = 0;  // Ticks.
  uint64_t moved_out = 0;
  uint64_t refused = 0;
  bool capped = false;  // By the card's one cap.
};

class Card {
 public:
  explicit Card(uint64_t room) : room_(room) { swapper.set_room(room); }

  Job& add(uint64_t size, uint32_t share = 100, Priority priority = Priority::normal) {
    return jobs[jobs.size()] = {{size, share, priority}};
  }

  void run(std::chrono::milliseconds length) {
    for (const Swapper::Time end = now_ + length; now_ < end; now_ += kSwapTick) {
      for (const auto& [id, job] : jobs) {
        swapper.seat(id, job.terms);
        swapper.report(id, {job.resident, job.busy && job.resident < job.terms.size, job.active_at, job.refused,
                            job.capped ? std::optional(cap) : std::nullopt});
      }
      swapper.step(now_);
      save();
      uint64_t all = 0;
      for (auto& [id, job] : jobs) {
        act(job, swapper.allowance(id));
        all += job.resident;
      }
      most = std::max(most, all);
    }
  }

  [[nodiscard]] bool stayed_within_room() const { return most <= room_; }

  Swapper swapper;
  std::map<uint64_t, Job> jobs;
  Scheduler::Savings cap{.fraction = 0.1};
  uint64_t most = 0;
  uint64_t really_has = UINT64_MAX;

 private:
  // As the scheduler does.
  void save() {
    const bool away = std::ranges::any_of(jobs, [&](const auto& each) {
      const Job& job = each.second;
      return job.capped && ((job.busy && job.resident < job.terms.size) || swapper.awaits_savings(each.first));
    });
    if (away || cap.left < 10ms) cap.left += kSwapTick * cap.fraction;
    cap.spent = cap.left < kSwapTick;
  }

  void act(Job& job, uint64_t allowance) {
    if (job.busy) job.active_at = now_;
    if (job.resident > allowance) {
      const uint64_t bytes = job.stuck ? 0 : std::min(kPerTick, job.resident - allowance);
      job.resident -= bytes;
      job.moved_out += bytes;
    } else if (job.resident < job.terms.size) {
      const uint64_t bytes = std::min({kPerTick, allowance - job.resident, job.terms.size - job.resident});
      uint64_t all = bytes;
      for (const auto& [id, each] : jobs) all += each.resident;
      (all <= really_has ? job.resident : job.refused) += bytes;
    } else if (job.busy && !(job.capped && cap.spent)) {
      ++job.ran;
      if (job.capped) cap.left -= kSwapTick;
    }
  }

  uint64_t room_;
  Swapper::Time now_ = Swapper::Time() + 1h;
};

TEST(Swapper, ThoseThatFitTogetherRunTogether) {
  Card card(10 * GiB);
  const Job& a = card.add(4 * GiB);
  const Job& b = card.add(6 * GiB);
  card.run(5s);
  EXPECT_GT(std::min(a.ran, b.ran), 4800);
  EXPECT_EQ(a.moved_out + b.moved_out, 0);
  EXPECT_EQ(card.swapper.step(Swapper::Time() + 2h), std::nullopt);
}

TEST(Swapper, TurnsAreEqualAndLongAgainstASwap) {
  Card card(10 * GiB);
  for (int i = 0; i < 3; ++i) card.add(6 * GiB);
  card.run(60s);
  int all = 0;
  for (const auto& [id, job] : card.jobs) {
    EXPECT_NEAR(job.ran, 19000, 2000);
    all += job.ran;
  }
  EXPECT_GT(all, 60000 * 0.94);
  EXPECT_TRUE(card.stayed_within_room());
}

TEST(Swapper, ACappedJobLeavesTheRestOfTheTimeToOthers) {
  for (const Priority priority : {Priority::normal, Priority::high}) {
    Card card(10 * GiB);
    Job& capped = card.add(8 * GiB, 100, priority);
    capped.capped = true;
    const Job& other = card.add(8 * GiB);
    card.run(200s);
    EXPECT_NEAR(capped.ran, 19000, 1500);
    EXPECT_GT(other.ran, 175000);
  }
}

TEST(Swapper, JobsThatShareACapEachGetSomeOfIt) {
  for (const bool in_company : {false, true}) {
    Card card(10 * GiB);
    card.cap.fraction = 0.3;
    Job& first = card.add(8 * GiB);
    Job& second = card.add(8 * GiB);
    first.capped = second.capped = true;
    if (in_company) card.add(8 * GiB);
    card.run(300s);
    EXPECT_GT(first.ran + second.ran, 80000) << in_company;
    EXPECT_GT(std::min(first.ran, second.ran), in_company ? 15000 : 35000) << in_company;
  }
}

TEST(Swapper, ACappedJobThatHasRestedTakesOverAtOnce) {
  Card card(10 * GiB);
  Job& capped = card.add(8 * GiB, 100, Priority::high);
  capped.capped = true;
  card.add(8 * GiB);
  card.run(1s);
  capped.busy = false;
  card.run(40s);
  const int before = capped.ran;
  capped.busy = true;
  card.run(1s);
  EXPECT_GT(capped.ran - before, 700);
}

TEST(Swapper, WeightsApply) {
  Card card(10 * GiB);
  const Job& light = card.add(8 * GiB, 30);
  const Job& heavy = card.add(8 * GiB, 70);
  card.run(120s);
  EXPECT_NEAR(100.0 * light.ran / (light.ran + heavy.ran), 30, 2);
}

TEST(Swapper, AHigherPriorityGoesAtOnceAndALowerOneStillGetsOn) {
  Card card(10 * GiB);
  const Job& low = card.add(6 * GiB, 100, Priority::low);
  card.run(1s);
  const Job& high = card.add(6 * GiB, 100, Priority::high);
  card.run(150ms);
  EXPECT_GT(high.ran, 0);
  const int before = low.ran;
  card.run(100s);
  EXPECT_GT(low.ran, before + 1000);
  EXPECT_GT(high.ran, 88000);
}

TEST(Swapper, OnlyWhatIsNeededLeavesAndTheLongestIdleFirst) {
  Card card(10 * GiB);
  Job& older = card.add(3 * GiB);
  Job& newer = card.add(3 * GiB);
  const Job& busy = card.add(3 * GiB);
  card.run(1s);
  older.busy = false;
  card.run(1s);
  newer.busy = false;
  card.run(1s);
  const Job& newcomer = card.add(5 * GiB);
  card.run(1s);
  EXPECT_EQ(older.moved_out, 3 * GiB);
  EXPECT_EQ(newer.moved_out, GiB);
  EXPECT_EQ(busy.moved_out, 0);
  EXPECT_GT(newcomer.ran, 900);
}

TEST(Swapper, ATurnEndsEarlyWhenItsHolderIdlesButSurvivesAShortPause) {
  Card card(10 * GiB);
  Job& first = card.add(8 * GiB);
  card.run(200ms);
  const Job& second = card.add(8 * GiB);
  first.busy = false;
  card.run(50ms);
  first.busy = true;
  card.run(100ms);
  EXPECT_EQ(first.moved_out, 0);
  first.busy = false;
  card.run(300ms);
  EXPECT_GT(second.ran, 0);
}

TEST(Swapper, OneThatDoesNotLeaveIsSkippedAndAskedAgain) {
  Card card(10 * GiB);
  Job& stuck = card.add(4 * GiB);
  Job& other = card.add(5 * GiB);
  card.run(1s);
  stuck.stuck = true;
  stuck.busy = false;
  card.run(1s);
  other.busy = false;
  card.run(1s);
  const Job& small = card.add(5 * GiB);
  card.run(3s);
  EXPECT_GT(small.ran, 0);
  const Job& large = card.add(9 * GiB);
  const int before = small.ran;
  card.run(20s);
  EXPECT_EQ(large.ran, 0);
  EXPECT_GT(small.ran, before + 10000) << "it waits for one that cannot run";
  stuck.stuck = false;
  card.run(30s);
  EXPECT_GT(large.ran, 0);
  EXPECT_TRUE(card.stayed_within_room());
}

TEST(Swapper, SmallClientsDoNotStarveALargeOne) {
  Card card(10 * GiB);
  for (int i = 0; i < 6; ++i) card.add(3 * GiB);
  card.run(3s);
  const Job& large = card.add(9 * GiB);
  card.run(60s);
  EXPECT_GT(large.ran, 10000);
  for (const auto& [id, job] : card.jobs) EXPECT_GT(job.ran, 10000);
}

TEST(Swapper, MemoryComesBackWhenRoomAppears) {
  Card card(10 * GiB);
  Job& idle = card.add(6 * GiB);
  card.run(1s);
  idle.busy = false;
  Job& other = card.add(8 * GiB);
  card.run(1s);
  ASSERT_EQ(idle.resident, 2 * GiB);
  other.terms.size = other.resident = GiB;
  card.run(1s);
  EXPECT_EQ(idle.resident, 6 * GiB);
}

TEST(Swapper, OneThatWaitsForTheDaemonLeavesLast) {
  Card card(10 * GiB);
  Job& pressing = card.add(4 * GiB);
  const Job& runner = card.add(6 * GiB);
  card.run(1s);
  pressing.busy = false;
  card.run(1s);
  pressing.terms.pressing = pressing.stuck = true;
  card.swapper.set_room(9 * GiB);
  card.run(100ms);
  EXPECT_TRUE(card.swapper.fits());
  EXPECT_EQ(runner.moved_out, GiB);
}

TEST(Swapper, MoreLeavesWhenTheCardHasLessThanTheLedgerThinks) {
  Card card(10 * GiB);
  card.really_has = 9 * GiB;
  Job& idle = card.add(6 * GiB);
  card.run(1s);
  idle.busy = false;
  Job& newcomer = card.add(6 * GiB);
  card.run(1s);
  EXPECT_GT(newcomer.ran, 0);
  EXPECT_GE(idle.resident, 2 * GiB);
  card.really_has = 10 * GiB;
  newcomer.terms.size = newcomer.resident = 4 * GiB;
  card.run(120s);
  EXPECT_EQ(idle.resident, 6 * GiB);
}

TEST(Swapper, OneThatTheCardIsTooSmallForDoesNotKeepOthersOut) {
  Card card(10 * GiB);
  card.really_has = 7 * GiB;
  const Job& large = card.add(9 * GiB);
  card.run(1s);
  const Job& small = card.add(2 * GiB);
  card.run(30s);
  EXPECT_EQ(large.ran, 0);
  EXPECT_GT(small.ran, 2000);
}

TEST(Swapper, OfTwoEqualsOneIsAskedToLeaveAndNotEachInTurn) {
  Card card(10 * GiB);
  for (int twice = 0; twice < 2; ++twice) card.add(4 * GiB);
  card.run(3s);
  for (auto& [id, job] : card.jobs) job.stuck = true;
  card.add(4 * GiB);
  card.run(10ms);
  const std::pair first(card.swapper.allowance(0), card.swapper.allowance(1));
  for (int ticks = 0; ticks < 100; ++ticks) {
    card.run(kSwapTick);
    ASSERT_EQ(std::pair(card.swapper.allowance(0), card.swapper.allowance(1)), first);
  }
  EXPECT_EQ(first.first + first.second, 6 * GiB);
}

TEST(Swapper, WhateverClientsDoTheRoomHoldsAndAllGetOn) {
  for (unsigned seed = 0; seed < 5; ++seed) {
    std::mt19937 random(seed);
    Card card(4 * GiB);
    for (int i = 0; i < 6; ++i) card.add(0, 1 + random() % 100);
    for (int change = 0; change < 200; ++change) {
      Job& job = card.jobs[random() % 6];
      job.terms.size = random() % 2 == 0 ? job.terms.size : random() % 65 * kPerTick;
      job.resident = std::min(job.resident, job.terms.size);
      job.busy = random() % 3 != 0;
      job.stuck = random() % 20 == 0;
      card.run(std::chrono::milliseconds(random() % 50));
    }
    for (auto& [id, job] : card.jobs) job = {job.terms, true, false, job.resident};
    for (int second = 0; second < 300; ++second) {
      card.run(1s);
      if (std::all_of(card.jobs.begin(), card.jobs.end(), [](const auto& each) { return each.second.ran != 0; })) break;
    }
    for (const auto& [id, job] : card.jobs) EXPECT_GT(job.ran, 0) << seed;
    EXPECT_TRUE(card.stayed_within_room()) << seed;
  }
}

}  // namespace
}  // namespace gpumux::server
