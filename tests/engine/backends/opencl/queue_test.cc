// Transfers, memory, profiles and faults.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>

#include "engine/backends/opencl/kernel_params.h"
#include "engine/backends/opencl/pace.h"
#include "engine/backends/reference/reference_backend.h"
#include "tests/engine/backends/opencl/fixture.h"

namespace armature::opencl {
namespace {

using test::FailsWith;
using test::IsOk;
using test::Must;

// A compiled case whose output is like its input, with memory for its output.
class Job {
 public:
  Job(const Backend& backend, int64_t elements) : Job(backend, SmallCase(elements)) {}
  Job(const Backend& backend, test::Case sample)
      : sample_(std::move(sample)), program_(Compile(backend, sample_.graph)), output_(Fresh()) {}

  absl::Status Run(Queue& queue, absl::Span<double> step_seconds = {}) {
    output_ = Fresh();
    return program_->Run({.inputs = {sample_.inputs[0].data()},
                          .outputs = {output_.data()},
                          .queue = &queue,
                          .step_seconds = step_seconds});
  }
  absl::Status RunAndCheck(Queue& queue) {
    if (absl::Status status = Run(queue); !status.ok()) return status;
    return test::CheckClose(output_, Must(reference::EvaluateGraph(sample_.graph, sample_.inputs))[0]);
  }
  bool output_is_untouched() const { return test::CheckClose(output_, Fresh()).ok(); }

 private:
  Tensor Fresh() const { return test::Random(0).Floats(sample_.inputs[0].shape()); }

  test::Case sample_;
  std::unique_ptr<Program> program_;
  Tensor output_;
};

// The parameter says whether the device shares the host's memory.
class Transfers : public testing::TestWithParam<bool> {
 protected:
  static std::shared_ptr<Backend> OpenDevice(const BackendOptions& options = {}) {
    DeviceInfo device = FirstDevice();
    device.unified_memory = GetParam();
    return Open(device, options);
  }
};

TEST_P(Transfers, OneQueueServesProgramsOfGrowingAndShrinkingSize) {
  const std::shared_ptr<Backend> backend = OpenDevice();
  const std::unique_ptr<Queue> queue = Must(backend->MakeQueue());
  Job small(*backend, 12);
  Job large(*backend, 1'200'004);  // Goes up in several pieces.
  for (Job* job : {&small, &large, &small, &large}) EXPECT_TRUE(IsOk(job->RunAndCheck(*queue)));
  EXPECT_GE(queue->memory_bytes(), 3 * 1'200'004 * sizeof(float));
}

TEST_P(Transfers, APoolSharesTheCopying) {
  ThreadPool pool(2);
  EXPECT_TRUE(IsOk(test::CheckAgainstReference(*OpenDevice(), SmallCase(900'004), {.pool = &pool})));
}

TEST_P(Transfers, TwoQueuesRunAtOnce) {
  const std::shared_ptr<Backend> backend = OpenDevice();
  const auto serve = [&](int64_t elements) {
    Job job(*backend, elements);
    const std::unique_ptr<Queue> queue = Must(backend->MakeQueue());
    absl::Status status;
    for (int run = 0; run < 50; ++run) status.Update(job.RunAndCheck(*queue));
    return status;
  };
  std::future<absl::Status> other = std::async(std::launch::async, serve, 400);
  EXPECT_TRUE(IsOk(serve(800)));
  EXPECT_TRUE(IsOk(other.get()));
}

TEST_P(Transfers, OutputsMayBeViewsOfAnInputOrOfEachOther) {
  test::Case sample = SmallCase();
  Graph& graph = sample.graph;
  graph.AddOutput(Must(graph.Add(ops::Reshape{{2, 4}}, {graph.inputs()[0]}))[0], "input");
  graph.AddOutput(Must(graph.Add(ops::Reshape{{4, 2}}, {graph.outputs()[0]}))[0], "again");
  EXPECT_TRUE(IsOk(test::CheckAgainstReference(*OpenDevice(), sample)));
}

TEST_P(Transfers, AnIndexOutOfRangeFailsOnlyItsOwnRun) {
  const Tensor data = test::MakeTensor({DataType::kInt32, {2, 3}}, {0, 1, 2, 3, 4, 5});
  const TensorInfo indices{DataType::kInt64, {1, 2}};
  Graph graph;
  const std::vector<ValueId> inputs = {graph.AddInput("data", data.info()), graph.AddInput("indices", indices)};
  graph.AddOutput(Must(graph.Add(ops::GatherNd(), inputs, "pick"))[0], "y");
  const std::shared_ptr<Backend> backend = OpenDevice();
  const std::unique_ptr<Program> program = Compile(*backend, graph);
  const std::unique_ptr<Queue> queue = Must(backend->MakeQueue());
  int32_t picked = 0;
  const auto pick = [&](double row, double column) {
    return program->Run({.inputs = {data.data(), test::MakeTensor(indices, {row, column}).data()},
                         .outputs = {&picked},
                         .queue = queue.get()});
  };
  EXPECT_TRUE(FailsWith(pick(0, 3), "node \"pick\": an index is out of range"));
  EXPECT_TRUE(absl::IsInvalidArgument(pick(-3, 0)));
  EXPECT_TRUE(IsOk(pick(-1, 1)));
  EXPECT_EQ(picked, 4);
}

// Drives the shim in faults/.
class Fault {
 public:
  explicit Fault(const char* kind) {
    setenv("ARMATURE_OPENCL_FAULT_FILE", path_.c_str(), 1);
    std::ofstream(path_) << kind;
  }
  ~Fault() { std::filesystem::remove(path_); }

 private:
  std::string path_ = testing::TempDir() + "opencl_fault_" + std::to_string(getpid());
};

TEST_P(Transfers, AFailedCallEndsTheQueueButNotTheDevice) {
  const std::shared_ptr<Backend> backend = OpenDevice();
  const std::unique_ptr<Queue> queue = Must(backend->MakeQueue());
  Job job(*backend, 8);
  {
    const Fault fault("fail");
    EXPECT_TRUE(FailsWith(job.Run(*queue), "clEnqueueNDRangeKernel failed with CL_OUT_OF_RESOURCES"));
  }
  EXPECT_TRUE(absl::IsUnavailable(job.Run(*queue)));
  EXPECT_TRUE(IsOk(job.RunAndCheck(*Must(backend->MakeQueue()))));
}

// relu(x) + x + x + x, so that steps follow the one that is killed.
test::Case LongerCase(int64_t elements) {
  test::Case sample{.inputs = {test::Random(1).Floats({elements})}};
  const ValueId x = sample.graph.AddInput("x", sample.inputs[0].info());
  ValueId value = Must(sample.graph.Add(ops::Activation::Relu(), {x}))[0];
  for (int step = 0; step < 3; ++step) value = Must(sample.graph.Add(ops::Eltwise(), {value, x}))[0];
  sample.graph.AddOutput(value, "y");
  return sample;
}

TEST_P(Transfers, AJobThatIsKilledWithoutAWordIsNoAnswer) {
  const std::shared_ptr<Backend> backend = OpenDevice();
  Job job(*backend, LongerCase(4000));
  for (const char* kind : {"skip", "cut"}) {
    const std::unique_ptr<Queue> queue = Must(backend->MakeQueue());
    // This leaves the right values in the device's memory, where they must not pass for new ones.
    ASSERT_TRUE(IsOk(job.RunAndCheck(*queue)));
    const Fault fault(kind);
    const absl::Status status = job.Run(*queue);
    EXPECT_TRUE(absl::IsUnavailable(status)) << kind;
    EXPECT_TRUE(FailsWith(status, "work-groups never finished"));
    EXPECT_TRUE(job.output_is_untouched());
  }
}

TEST_P(Transfers, AHungRunIsGivenUpAndNeverWritesItsOutputs) {
  // The backend keeps its observer for as long as any run does.
  struct Witness : Observer {
    std::promise<void> released;
    ~Witness() override { released.set_value(); }
    bool Wants(Severity) const override { return false; }
    void Report(Severity, std::string_view, std::string_view) override {}
  };
  auto witness = std::make_shared<Witness>();
  const std::future<void> run_ended = witness->released.get_future();
  std::shared_ptr<Backend> backend =
      OpenDevice({.hang_timeout = std::chrono::milliseconds(100), .observer = std::move(witness)});
  Job job(*backend, 8);
  {
    const Fault fault("hang");
    const absl::Status status = job.Run(*Must(backend->MakeQueue()));
    EXPECT_TRUE(FailsWith(status, "the device hung"));
    EXPECT_TRUE(absl::IsUnavailable(status));
    backend.reset();
  }
  run_ended.wait();
  EXPECT_TRUE(job.output_is_untouched());
}

INSTANTIATE_TEST_SUITE_P(Memory, Transfers, testing::Bool(),
                         [](const auto& info) { return info.param ? "shared" : "discrete"; });

TEST(Queue, TimesEachStep) {
  const std::shared_ptr<Backend> backend = Open();
  std::vector<double> seconds(2, -1);
  ASSERT_TRUE(IsOk(Job(*backend, 4000).Run(*Must(backend->MakeQueue()), absl::MakeSpan(seconds))));
  for (double step : seconds) EXPECT_GT(step, 0);
}

TEST(Queue, ADeviceWithoutTimestampsIsTimedAndTunedByTheWallClock) {
  const Fault fault("unprofiled");
  const std::shared_ptr<Backend> backend = Open();
  Compile(*backend, SmallCase(4000).graph, std::chrono::hours(1));
  Job job(*backend, 4000);
  const std::unique_ptr<Queue> queue = Must(backend->MakeQueue());
  for (int run = 0; run < 2; ++run) {
    std::vector<double> seconds(2, -1);
    ASSERT_TRUE(IsOk(job.Run(*queue, absl::MakeSpan(seconds))));
    for (double step : seconds) EXPECT_GT(step, 0);
  }
  EXPECT_TRUE(IsOk(job.RunAndCheck(*queue)));
}

// In the shim's "slow" mode, work-groups are milliseconds.
test::Case CaseOfGroups(const DeviceInfo& device, test::Case (*make)(int64_t), int groups) {
  return make(4 * groups * static_cast<int64_t>(GroupSizes(device)[0]));
}

DeviceInfo SmallDevice() {
  DeviceInfo device = FirstDevice();
  device.compute_units = 2;
  return device;
}

TEST(Queue, LongLaunchesAreCutAndShortOnesFlushedFromTheFirstRunOn) {
  const Fault fault("slow");
  const std::shared_ptr<Backend> backend = Open(SmallDevice());
  const std::unique_ptr<Queue> queue = Must(backend->MakeQueue());
  Job job(*backend, CaseOfGroups(SmallDevice(), LongerCase, 300));
  for (int run = 0; run < 2; ++run) EXPECT_TRUE(IsOk(job.RunAndCheck(*queue))) << run;
}

TEST(Queue, ADeviceThatSlowsDownIsMeasuredAgain) {
  const std::shared_ptr<Backend> backend = Open(SmallDevice());
  Job job(*backend, CaseOfGroups(SmallDevice(), SmallCase, 300));
  ASSERT_TRUE(IsOk(job.RunAndCheck(*Must(backend->MakeQueue()))));
  const Fault fault("slow");
  // Too sudden to be foreseen, so this run may be lost.
  const absl::Status first = job.RunAndCheck(*Must(backend->MakeQueue()));
  EXPECT_TRUE(first.ok() || absl::IsUnavailable(first)) << first;
  EXPECT_TRUE(IsOk(job.RunAndCheck(*Must(backend->MakeQueue()))));
}

// The pieces in which a first run covers `groups`, on a device that takes `latency` and then `each` for a group.
std::vector<size_t> Pieces(Rate& rate, size_t groups, double latency, double each) {
  std::vector<size_t> pieces;
  for (; groups > 0; groups -= pieces.back()) {
    pieces.push_back(std::min(groups, rate.piece_groups()));
    rate.Learn(pieces.back(), latency + each * static_cast<double>(pieces.back()));
  }
  return pieces;
}

TEST(Rate, AFastDeviceGetsWholeLaunchesAndASlowOneShortPieces) {
  Rate fast(132);
  EXPECT_EQ(Pieces(fast, 100'000, 2e-5, 1e-8).size(), 3);
  EXPECT_GE(fast.piece_groups(), 100'000);

  Rate slow(2);
  for (size_t piece : Pieces(slow, 100'000, 3e-4, 1e-4)) EXPECT_LE(piece * 1e-4, kPieceSeconds);
  EXPECT_GT(slow.piece_groups() * 1e-4, 0.9 * kPieceSeconds);
}

TEST(Rate, LatencyAloneDoesNotKeepPiecesSmall) {
  Rate rate(2);
  EXPECT_LT(Pieces(rate, 100'000, 2 * kPieceSeconds, 1e-8).size(), 40);
}

TEST(Queue, AWorkItemThatWouldLoopForTooLongIsSharedOutOrRefused) {
  DeviceInfo device = FirstDevice();
  device.max_loop_steps = std::min<int64_t>(device.max_loop_steps, 60'000);
  const std::shared_ptr<Backend> backend = Open(device);
  const auto check = [&](const ops::Op& op, int64_t length) {
    test::Case sample{.inputs = {test::Random(1).Floats({4, length})}, .tolerance = {.relative = 1e-3}};
    sample.inputs[0].values<float>().back() = 2;
    sample.graph.AddOutput(Must(sample.graph.Add(op, {sample.graph.AddInput("x", sample.inputs[0].info())}))[0], "y");
    return test::CheckAgainstReference(*backend, sample);
  };
  EXPECT_TRUE(IsOk(check(ops::Softmax{1}, 100'000)));
  EXPECT_TRUE(IsOk(check(ops::ArgMinMax{.axis = 1}, 60'000)));
  EXPECT_TRUE(FailsWith(check(ops::ArgMinMax{.axis = 1}, 100'000), "more than 60000 steps"));
}

TEST(Queue, APlanPastTheLargestBufferIsRefused) {
  DeviceInfo device = FirstDevice();
  device.max_buffer_bytes = 1000;
  const absl::Status status = test::CheckAgainstReference(*Open(device), SmallCase(1000));
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_TRUE(FailsWith(status, "the OpenCL device allows 1000"));
}

TEST(Queue, ADeviceWithSmallWorkGroupsIsServed) {
  DeviceInfo device = FirstDevice();
  device.max_group_size = 12;
  EXPECT_EQ(Compile(*Open(device), SmallCase().graph)->steps()[0].kernel, "eltwise/8");
  EXPECT_TRUE(IsOk(test::CheckAgainstReference(*Open(device), SmallCase(100))));
}

}  // namespace
}  // namespace armature::opencl
