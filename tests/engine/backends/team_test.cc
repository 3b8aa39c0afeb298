// Threads on unequal cores.
#include "engine/backends/team.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <random>

#include "engine/backends/thread_pool.h"

namespace armature {
namespace {

// Two fast threads and two at a third of their speed, on cores that no machine has, so that pinning changes nothing.
std::unique_ptr<Team> UnequalTeam() {
  return std::make_unique<Team>(std::vector<CoreKind>{{.cpus = {1000, 1001}}, {.cpus = {1002, 1003}, .speed = 0.34}},
                                4);
}

TEST(Sharing, SlowCoresGetNothingOfASmallStep) {
  const Sharing sharing{{{4, 1}, {4, 3}}};
  for (int tasks = 1; tasks <= 12; ++tasks) EXPECT_EQ(sharing.TasksOf(1, tasks), 0) << tasks;
  EXPECT_TRUE(sharing.UsesSlowThreads(16));
  EXPECT_FALSE(sharing.UsesSlowThreads(12));
  EXPECT_EQ(sharing.Turns(16), 3);
  EXPECT_EQ(sharing.TasksOf(1, 16), 4);
}

TEST(Sharing, NeverTakesLongerThanTheFastCoresAlone) {
  std::mt19937 random(1);
  const auto draw = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
  for (int round = 0; round < 2000; ++round) {
    const Sharing sharing{{{draw(1, 4), 1}, {draw(0, 4), draw(1, 3)}, {draw(0, 4), draw(1, 8)}}};
    const int tasks = draw(1, 100);
    int64_t given = 0;
    for (int index = 0; index < 3; ++index) {
      const auto [threads, pace] = sharing.crews[index];
      const int64_t own = sharing.TasksOf(index, tasks);
      given += own;
      ASSERT_LE(own, threads * (sharing.Turns(tasks) / pace));
    }
    ASSERT_EQ(given, tasks);
    ASSERT_LE(sharing.Turns(tasks), (tasks + sharing.fast_threads() - 1) / sharing.fast_threads());
    ASSERT_LT(sharing.TasksIn(sharing.Turns(tasks) - 1), tasks);
  }
}

TEST(SlowThreadTrial, KeepsToTheFasterWayAndFollowsAChange) {
  SlowThreadTrial trial;
  for (const double with_slow : {0.8, 1.2, 0.9}) {
    int runs_with_slow = 0;
    for (int run = 0; run < SlowThreadTrial::kRunsBetweenTrials; ++run) {
      const bool uses = trial.UsesSlowThreads();
      runs_with_slow += uses;
      const double interruption = run % 3 == 0 ? 5 : 0;
      trial.Record((uses ? with_slow : 1) + interruption);
    }
    EXPECT_EQ(with_slow < 1 ? SlowThreadTrial::kRunsBetweenTrials - runs_with_slow : runs_with_slow,
              SlowThreadTrial::kRunsEachWay);
  }
}

TEST(Team, SlowThreadsThatAreNotUsedGetNoTask) {
  ThreadPool pool(UnequalTeam());
  pool.team().UseSlowThreads(false);
  EXPECT_TRUE(pool.team().has_slow_threads());
  pool.ParallelFor(100000, [](int64_t, int thread) { ASSERT_LT(thread, 2); });
  const ThreadPool::KeepAwake next_run(&pool);
  EXPECT_TRUE(pool.team().sharing().UsesSlowThreads(100000));
}

TEST(Team, SlowThreadsTakeNoMoreThanTheirShare) {
  ThreadPool pool(UnequalTeam());
  for (int round = 0; round < 1000; ++round) {
    const ThreadPool::KeepAwake awake(&pool);
    std::vector<int> threads(round % 41, -1);
    pool.ParallelFor(std::ssize(threads), [&](int64_t index, int thread) {
      ASSERT_EQ(threads[index], -1);
      threads[index] = thread;
    });
    ASSERT_EQ(std::ranges::count(threads, -1), 0);
    ASSERT_LE(std::ranges::count_if(threads, [](int thread) { return thread >= 2; }),
              pool.team().sharing().TasksOf(1, std::ssize(threads)));
  }
}

TEST(Team, WholeSharesAreSizedToThePace) {
  const std::unique_ptr<Team> team = UnequalTeam();
  std::vector<int64_t> ends(16);
  team->Run(16, Team::Grain::kShare, [&](int64_t begin, int64_t end, int) { ends[begin] = end; });
  std::erase(ends, 0);
  EXPECT_THAT(ends, testing::ElementsAre(6, 12, 14, 16));
}

TEST(Team, HelpersOfOfflineCoresRestUntilTheyAreBack) {
  ThreadPool pool(UnequalTeam());
  pool.team().SetOnline({1000});
  {
    const ThreadPool::KeepAwake awake(&pool);
    EXPECT_EQ(pool.team().sharing().Turns(1000), 1000);
    pool.ParallelFor(1000, [](int64_t, int thread) { ASSERT_EQ(thread, 0); });
  }
  pool.team().SetOnline({1000, 1001, 1002, 1003});
  const ThreadPool::KeepAwake awake(&pool);
  // Only a call in which every thread holds a task at once can end.
  std::atomic<int> arrived = 0;
  pool.ParallelFor(40, [&](int64_t, int thread) {
    arrived |= 1 << thread;
    while (arrived != 0b1111) std::this_thread::yield();
  });
}

TEST(Pace, FollowsThrottlingAndReturnsToItsRating) {
  Pace pace(/*rating=*/2.5);
  EXPECT_EQ(pace.turns(), 3);
  pace.Record(100);
  EXPECT_EQ(pace.turns(), 3) << "one preempted call";
  for (int call = 0; call < 200; ++call) pace.Record(4.5);
  EXPECT_EQ(pace.turns(), 5);
  for (int call = 0; call < 200; ++call) pace.Record(3.95);
  EXPECT_EQ(pace.turns(), 5) << "too near the edge to change";
  for (int call = 0; call < 200; ++call) pace.Record(1.1);
  EXPECT_EQ(pace.turns(), 1) << "the fast cores are throttled";
  for (int call = 0; call < 10000; ++call) pace.RecordNothing();
  EXPECT_EQ(pace.turns(), 3);
}

}  // namespace
}  // namespace armature
