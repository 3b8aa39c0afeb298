// The pool and the batcher on big and little cores.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/devices/device_pool.h"
#include "tests/engine/host/mock_system.h"
#include "tests/server/simulation.h"
#include "tests/support/expect.h"

namespace armature::server {
namespace {

using ::testing::HasSubstr;
using namespace std::chrono_literals;

// Each kind has so many cores of such a speed. A row takes the fastest 10 ms.
Simulation WithKinds(const std::vector<std::pair<int, double>>& kinds) {
  Simulation sim({});
  for (const auto& [cores, speed] : kinds) sim.batcher.AddDevice({.speed = speed, .lanes = cores});
  sim.cost = [=](int device, int64_t rows) { return rows * 0.01 / kinds[device].second; };
  return sim;
}

Simulation BigAndLittle() { return WithKinds({{4, 1}, {4, 1 / 3.0}}); }

TEST(CoreKinds, LoneRequestIsLedByAFastCore) {
  Simulation sim = BigAndLittle();
  TestModel model;
  sim.ClosedLoop(model, 1, 100ms);
  EXPECT_TRUE(
      std::ranges::all_of(sim.started, [](const Batch& batch) { return batch.device == 0 && batch.all_cores; }));
}

TEST(CoreKinds, FewClientsKeepToTheFastCores) {
  Simulation sim = BigAndLittle();
  TestModel model;
  EXPECT_NEAR(sim.ClosedLoop(model, 5, 1s), 400, 8);
  EXPECT_EQ(sim.BatchesOn(1), 0);
}

TEST(CoreKinds, BurstThatFastCoresEndSoonerStaysThere) {
  Simulation sim = BigAndLittle();
  TestModel model;
  sim.ClosedLoop(model, 4, 100ms);
  for (int burst = 0; burst < 5; ++burst) {
    sim.Advance(100ms);
    for (int camera = 0; camera < 8; ++camera) sim.Submit(model);
  }
  sim.Advance(100ms);
  EXPECT_EQ(sim.BatchesOn(1), 0);
}

TEST(CoreKinds, KindsAddUpUnderLoad) {
  for (const int clients : {8, 16, 64}) {
    Simulation board = BigAndLittle();
    TestModel model;
    EXPECT_GT(board.ClosedLoop(model, clients, 2s), 0.97 * (400 + 400 / 3.0)) << clients;
    Simulation phone = WithKinds({{1, 1}, {3, 0.85}, {4, 0.28}});
    TestModel other;
    EXPECT_GT(phone.ClosedLoop(other, clients, 2s), 0.97 * (100 + 3 * 85 + 4 * 28)) << clients;
  }
}

TEST(CoreKinds, SlowCoresTakeTheLeastUrgent) {
  for (const bool one_model : {true, false}) {
    Simulation sim = BigAndLittle();
    TestModel first({.max_rows = 1});
    TestModel second({.max_rows = 1});
    for (int i = 0; i < 100; ++i) {
      sim.Submit(first, Priority(1));
      sim.Submit(one_model ? first : second, Priority(9));
    }
    sim.started.clear();
    sim.Advance(200ms);
    EXPECT_GT(sim.BatchesOn(1), 16);
    for (const Batch& batch : sim.started) EXPECT_TRUE(batch.device == 0 || batch.jobs.front()->priority == 9);
  }
}

TEST(CoreKinds, UrgentJobWaitsForAFastCoreIfThatIsSooner) {
  Simulation sim = BigAndLittle();
  TestModel model;
  sim.after_answer = [&] { sim.Submit(model); };
  for (int client = 0; client < 7; ++client) sim.Submit(model);
  sim.Advance(1003ms);
  const Time sent = sim.now;
  const auto urgent = sim.Submit(model, Priority(1));
  sim.Advance(100ms);
  EXPECT_LE(sim.EndOf(urgent).time - sent, 20ms);
}

TEST(CoreKinds, SlowCoresServeInOrderWhileTheFastAreOffline) {
  Simulation sim = BigAndLittle();
  sim.batcher.SetWorkingLanes(0, 0);
  sim.batcher.SetWorkingLanes(1, 2);
  TestModel model({.max_rows = 1});
  sim.Submit(model);
  EXPECT_TRUE(sim.started.at(0).all_cores);
  for (int i = 0; i < 9; ++i) sim.Submit(model);
  const auto urgent = sim.Submit(model, Priority(1));
  sim.Advance(1s);
  EXPECT_EQ(sim.started.at(1).jobs.front(), urgent);
  EXPECT_EQ(sim.BatchesOn(1), 11);
  EXPECT_EQ(std::ranges::max(sim.started, {}, &Batch::lane).lane, 1);
}

TEST(CoreKinds, PoolFollowsCoresThatGoOffline) {
  const test::MockSystem system;
  MemoryBudget budget(1 << 20);
  Log log({.least = Severity::kError});
  const std::unique_ptr<DevicePool> pool = test::Must(DevicePool::Create({.choice = DevicePool::Choice::kCpuOnly,
                                                                          .threads = 6,
                                                                          .cores = system.KindsOf(test::Rk3588()),
                                                                          .root = system.root()},
                                                                         budget, log));
  const auto metrics = [&] {
    Scrape scrape;
    pool->Collect(scrape);
    return scrape.ToText();
  };
  ASSERT_EQ(pool->device_count(), 2);
  EXPECT_NE(pool->device(0).device.backends()[0], pool->device(1).device.backends()[0]) << "each has its own tiles";
  EXPECT_THAT(metrics(), HasSubstr("armature_cpu_threads{kind=\"Cortex-A76\"} 4\n"));
  EXPECT_THAT(metrics(), HasSubstr("armature_cpu_threads{kind=\"Cortex-A55\"} 2\n"));
  EXPECT_FALSE(pool->LookAgain());

  system.Write("sys/devices/system/cpu/online", "0-3");
  EXPECT_TRUE(pool->LookAgain());
  EXPECT_THAT(metrics(), HasSubstr("armature_cpu_threads{kind=\"Cortex-A76\"} 0\n"));
  EXPECT_THAT(metrics(), HasSubstr("armature_device_up{device=\"cpu\"} 1\n"));

  system.Write("sys/devices/system/cpu/online", "");
  EXPECT_FALSE(pool->LookAgain());
  system.Write("sys/devices/system/cpu/online", "0-7");
  EXPECT_TRUE(pool->LookAgain());
  EXPECT_EQ(pool->device(0).working_lanes, 4);
}

}  // namespace
}  // namespace armature::server
