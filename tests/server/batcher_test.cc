#include "server/scheduler/batcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/server/simulation.h"

namespace armature::server {
namespace {

using ::testing::ElementsAre;
using namespace std::chrono_literals;

TEST(Batcher, LoneRequestStartsAtOnceOnEveryCore) {
  Simulation sim({0, 0, 0, 0});
  TestModel model;
  sim.Submit(model);
  ASSERT_EQ(sim.started.size(), 1);
  EXPECT_TRUE(sim.started[0].all_cores);
  sim.Submit(model);
  EXPECT_EQ(sim.started.size(), 1) << "the other lanes' cores are taken";
}

TEST(Batcher, TinyModelKeepsToOneCore) {
  Simulation sim({0, 0});
  sim.cost = [](int, int64_t) { return 20e-6; };
  TestModel model;
  sim.ClosedLoop(model, 1, 1ms);
  EXPECT_FALSE(sim.started.back().all_cores);
}

TEST(Batcher, TwoClientsGetACoreEach) {
  Simulation sim({0, 0});
  TestModel model;
  EXPECT_NEAR(sim.ClosedLoop(model, 2, 1s), 200, 4);
}

TEST(Batcher, BatchesGrowWhereTheyPay) {
  Simulation sim({0});
  sim.cost = [](int, int64_t rows) { return 0.01 + 0.001 * rows; };
  TestModel model;
  sim.ClosedLoop(model, 64, 2s);
  EXPECT_EQ(sim.BatchSizes().back(), kDefaultMaxRows);
}

TEST(Batcher, BatchesStaySmallWhereTheyDoNot) {
  Simulation sim({0});
  sim.cost = [](int, int64_t rows) { return 0.001 * rows * (rows > 2 ? 1.5 : 1); };
  TestModel model;
  EXPECT_GT(sim.ClosedLoop(model, 64, 2s), 950);
}

TEST(Batcher, JoinsOnlyRequestsOfOneShape) {
  Simulation sim({0});
  TestModel model({.delay = 5ms});
  for (const char* key : {"a", "b", "a", "b", "a"}) sim.Submit(model, [&](Job& job) { job.shape_key = key; });
  sim.Advance(1s);
  EXPECT_THAT(sim.BatchSizes(), ElementsAre(3, 2));
}

TEST(Batcher, HonoursAConfiguredDelay) {
  Simulation sim({0});
  TestModel model({.delay = 50ms});
  sim.Submit(model);
  sim.Advance(49ms);
  sim.Submit(model);
  EXPECT_TRUE(sim.started.empty());
  sim.Advance(1ms);
  EXPECT_THAT(sim.BatchSizes(), ElementsAre(2));
}

TEST(Batcher, PreferredSizeOrStoppingEndsTheDelay) {
  Simulation sim({0});
  TestModel model({.delay = 1h, .preferred_rows = {3}});
  for (int i = 0; i < 4; ++i) sim.Submit(model);
  sim.Advance(1s);
  EXPECT_THAT(sim.BatchSizes(), ElementsAre(3));
  sim.batcher.Hurry();
  sim.Act();
  EXPECT_THAT(sim.BatchSizes(), ElementsAre(3, 1));
}

TEST(Batcher, TimeoutFiresWhileAnotherRequestRuns) {
  Simulation sim({0});
  sim.cost = [](int, int64_t) { return 10; };
  TestModel model;
  sim.Submit(model);
  const Time start = sim.now;
  const auto job = sim.Submit(model, [](Job& job) { job.timeout = 5ms; });
  sim.Advance(1min);
  EXPECT_EQ(sim.EndOf(job).code, absl::StatusCode::kDeadlineExceeded);
  EXPECT_EQ(sim.EndOf(job).time - start, 5ms);
  EXPECT_EQ(sim.started.size(), 1);
}

TEST(Batcher, DelayActionSendsATimedOutRequestToTheBack) {
  Simulation sim({0});
  TestModel model({.max_rows = 1, .default_queue = {.timeout = 5ms, .delay_on_timeout = true}});
  sim.Submit(model);
  const auto late = sim.Submit(model);
  sim.Advance(8ms);
  const auto fresh = sim.Submit(model);
  sim.Advance(1s);
  EXPECT_EQ(sim.EndOf(late).code, absl::StatusCode::kOk);
  EXPECT_LT(sim.EndOf(fresh).time, sim.EndOf(late).time);
}

TEST(Batcher, CancelledRequestNeverRuns) {
  Simulation sim({0});
  TestModel model;
  sim.Submit(model);
  const auto job = sim.Submit(model);
  EXPECT_EQ(model.length, 1);
  Decisions decisions;
  sim.batcher.Cancel(*job, decisions);
  sim.Act(std::move(decisions));
  sim.Advance(1s);
  EXPECT_EQ(sim.EndOf(job).code, absl::StatusCode::kCancelled);
  EXPECT_EQ(sim.started.size(), 1);
  EXPECT_EQ(model.length, 0);
}

TEST(Batcher, FullQueueRefusesTheLeastUrgent) {
  Simulation sim({0}, 2);
  TestModel model;
  sim.Submit(model);
  sim.Submit(model);
  const auto last = sim.Submit(model);
  EXPECT_EQ(sim.EndOf(sim.Submit(model)).code, absl::StatusCode::kUnavailable);
  const auto urgent = sim.Submit(model, Priority(1));
  EXPECT_EQ(sim.EndOf(last).code, absl::StatusCode::kUnavailable);
  sim.Advance(1s);
  EXPECT_EQ(sim.started[1].jobs.front(), urgent);
}

TEST(Batcher, KnowsWhenAJobTookTheLastPlace) {
  Simulation sim({0}, 2);
  TestModel model;
  sim.Submit(model);
  EXPECT_TRUE(sim.batcher.HasRoomBehind(*sim.Submit(model)));
  EXPECT_FALSE(sim.batcher.HasRoomBehind(*sim.Submit(model)));
}

TEST(Batcher, QueuedBytesAreBounded) {
  Simulation sim({0});
  sim.max_bytes = 250;
  TestModel model;
  for (int i = 0; i < 5; ++i) sim.Submit(model, [](Job& job) { job.bytes = 100; });
  EXPECT_EQ(sim.Count(absl::StatusCode::kUnavailable), 2);
}

TEST(Batcher, NewestFrameTakesTheStaleOnesPlace) {
  Simulation sim({0});
  TestModel model({.max_rows = 1});
  const auto camera = [](Job& job) { job.newest_wins_key = "door"; };
  const auto running = sim.Submit(model, camera);
  const auto stale = sim.Submit(model, camera);
  const auto other = sim.Submit(model);
  const auto fresh = sim.Submit(model, camera);
  sim.Advance(1s);
  EXPECT_EQ(sim.EndOf(running).code, absl::StatusCode::kOk);
  EXPECT_EQ(sim.EndOf(stale).code, absl::StatusCode::kAborted);
  EXPECT_LT(sim.EndOf(fresh).time, sim.EndOf(other).time);
}

TEST(Batcher, PriorityHoldsAcrossModels) {
  Simulation sim({0});
  TestModel flooded;
  TestModel other;
  for (int i = 0; i < 100; ++i) sim.Submit(flooded);
  const auto urgent = sim.Submit(other, Priority(1));
  sim.Advance(10ms);
  EXPECT_EQ(sim.started.at(1).jobs.front(), urgent);
}

TEST(Batcher, UrgentFloodDoesNotStarveAnotherModel) {
  Simulation sim({0});
  TestModel flooded({.max_rows = 1});
  TestModel other;
  for (int i = 0; i < 100; ++i) sim.Submit(flooded, Priority(1));
  const auto humble = sim.Submit(other, Priority(9));
  sim.Advance(2s);
  EXPECT_EQ(sim.started.at(1 + Batcher::kMaxPassedOver).jobs.front(), humble);
}

TEST(Batcher, EquallyUrgentModelsShareTimeNotRequests) {
  Simulation sim({0});
  TestModel heavy({.max_rows = 4});
  TestModel light({.max_rows = 1});
  for (int i = 0; i < 200; ++i) {
    sim.Submit(heavy, [](Job& job) { job.rows = 4; });
    sim.Submit(light);
  }
  sim.Advance(2s);
  EXPECT_NEAR(200 - heavy.length, 25, 2);
  EXPECT_NEAR(200 - light.length, 100, 8);
}

TEST(Batcher, GoodputHoldsAtFiveTimesCapacity) {
  Simulation sim({0, 0});
  TestModel model;
  for (int i = 0; i < 5000; ++i) {
    sim.Submit(model, [&](Job& job) { job.deadline = sim.now + 100ms; });
    sim.Advance(1ms);
  }
  const auto in_time = [](const auto& end) {
    return end.code == absl::StatusCode::kOk && end.time <= end.job->deadline;
  };
  EXPECT_GE(std::ranges::count_if(sim.ended, in_time), 0.98 * 200 * 5);
}

TEST(DevicePool, UnequalDevicesAddUp) {
  for (const double gpu_row_seconds : {0.001, 0.004, 0.025}) {
    Simulation sim({0, 0, 1, 1});
    sim.cost = [&](int device, int64_t rows) { return rows * (device == 0 ? 0.01 : gpu_row_seconds); };
    TestModel model;
    const double sum = 2 / 0.01 + 2 / gpu_row_seconds;
    EXPECT_NEAR(sim.ClosedLoop(model, 64, 3s), sum, 0.1 * sum) << gpu_row_seconds;
  }
}

TEST(DevicePool, SlowDeviceGetsNothingThatTheCpuWouldEndSooner) {
  Simulation sim({0, 0, 1, 1});
  sim.cost = [](int device, int64_t rows) { return rows * (device == 0 ? 0.01 : 0.5); };
  TestModel model;
  sim.ClosedLoop(model, 8, 2s);
  EXPECT_EQ(sim.BatchesOn(1), 0);
}

TEST(DevicePool, FastDeviceServesOnceItHasBeenChecked) {
  Simulation sim({0, 1, 1});
  sim.cost = [](int device, int64_t rows) { return rows * (device == 0 ? 0.01 : 0.001); };
  TestModel model;
  sim.ClosedLoop(model, 1, 100ms);
  EXPECT_EQ(sim.started.front().device, 0);
  EXPECT_EQ(sim.BatchesOn(0), 1);
}

TEST(DevicePool, DeviceThatDisagreesNeverServes) {
  Simulation sim({0, 1, 1});
  sim.trial_status = absl::DataLossError("wrong");
  TestModel model({.uses_cpu = false});
  EXPECT_GT(sim.ClosedLoop(model, 8, 1s), 90);
  EXPECT_EQ(sim.BatchesOn(1), 0);
}

TEST(DevicePool, PinnedModelUsesTheCpuOnlyWhileItsDeviceIsDown) {
  Simulation sim({0, 1, 1});
  sim.cost = [](int device, int64_t rows) { return rows * (device == 0 ? 0.001 : 0.01); };
  TestModel model({.uses_cpu = false});
  sim.ClosedLoop(model, 1, 100ms);
  sim.Advance(1s);
  EXPECT_EQ(sim.BatchesOn(0), 1);
  sim.batcher.SetWorkingLanes(1, 0);
  sim.Submit(model);
  EXPECT_EQ(sim.started.back().device, 0);
}

TEST(DevicePool, ModelPinnedToTheCpuIsNeverTriedElsewhere) {
  Simulation sim({0, 1, 1});
  TestModel model({.gpus = std::vector<int>()});
  sim.ClosedLoop(model, 16, 1s);
  EXPECT_EQ(sim.BatchesOn(1), 0);
  EXPECT_TRUE(model.queue.trust.empty());
}

TEST(DevicePool, GpuThatAppearsLaterIsTriedAndUsed) {
  Simulation sim({0});
  sim.cost = [](int device, int64_t rows) { return rows * (device == 0 ? 0.01 : 0.001); };
  TestModel model;
  sim.ClosedLoop(model, 1, 100ms);
  sim.batcher.AddDevice({.gpu = 0, .lanes = 2});
  sim.ClosedLoop(model, 1, 100ms);
  EXPECT_EQ(sim.started.back().device, 1);
}

}  // namespace
}  // namespace armature::server
