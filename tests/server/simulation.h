// A batcher with made-up devices and a hand-driven clock.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <stdexcept>

#include "server/scheduler/batcher.h"

namespace armature::server {

inline constexpr size_t kNoByteLimit = SIZE_MAX;

struct TestModel {
  explicit TestModel(Policy policy = {}) : queue(std::move(policy), length) {}
  std::atomic<int64_t> length = 0;
  ModelQueue queue;
};

// Drives a batcher by hand, with devices that take as long as `cost` says.
class Simulation {
 public:
  struct Ended {
    std::shared_ptr<Job> job;
    absl::StatusCode code;
    Time time;
  };

  // `lanes` gives the device of each: 0 is the CPU and the others are GPUs.
  explicit Simulation(const std::vector<int>& lanes, size_t max_queue = 256) : batcher(max_queue) {
    for (int device = 0; !lanes.empty() && device <= lanes.back(); ++device) {
      batcher.AddDevice({.gpu = device > 0 ? std::optional(device - 1) : std::nullopt,
                         .lanes = static_cast<int>(std::ranges::count(lanes, device))});
    }
  }

  std::shared_ptr<Job> Submit(
      TestModel& model, const std::function<void(Job&)>& change = [](Job&) {}) {
    auto job = std::make_shared<Job>();
    job->queue = &model.queue;
    change(*job);
    Decisions decisions;
    batcher.Submit(job, max_bytes, now, decisions);
    Act(std::move(decisions));
    return job;
  }

  void Act(Decisions decisions = {}) {
    wake_ = batcher.Dispatch(now, decisions);
    for (const Rejection& rejection : decisions.rejections)
      ended.push_back({rejection.job, rejection.status.code(), now});
    for (Batch& batch : decisions.batches) {
      started.push_back(batch);
      running_.emplace(now + FromSeconds(Seconds(batch)), std::move(batch));
    }
  }

  void Advance(Duration duration) {
    const Time until = now + duration;
    while (true) {
      const Time next_end = running_.empty() ? kNever : running_.begin()->first;
      if (std::min(next_end, wake_) > until) break;
      now = std::min(next_end, wake_);
      next_end == now ? End(running_.extract(running_.begin()).mapped()) : Act();
    }
    now = until;
  }

  // `clients` each send their next request as soon as the last is answered. Returns answers a second.
  double ClosedLoop(TestModel& model, int clients, Duration duration) {
    after_answer = [&] { Submit(model); };
    for (int i = 0; i < clients; ++i) Submit(model);
    Advance(duration);
    const size_t before = Count(absl::StatusCode::kOk);
    Advance(duration);
    after_answer = [] {};
    return (Count(absl::StatusCode::kOk) - before) / ToSeconds(duration);
  }

  size_t Count(absl::StatusCode code) const { return std::ranges::count(ended, code, &Ended::code); }
  const Ended& EndOf(const std::shared_ptr<Job>& job) const {
    const auto found = std::ranges::find(ended, job, &Ended::job);
    if (found == ended.end()) throw std::runtime_error("the job has not ended");
    return *found;
  }
  std::vector<size_t> BatchSizes() const {
    std::vector<size_t> sizes;
    for (const Batch& batch : started) sizes.push_back(batch.jobs.size());
    return sizes;
  }
  size_t BatchesOn(int device) const { return std::ranges::count(started, device, &Batch::device); }

  Batcher batcher;
  Time now = Time() + std::chrono::hours(1);
  size_t max_bytes = kNoByteLimit;
  std::function<double(int device, int64_t rows)> cost = [](int, int64_t rows) { return 0.01 * rows; };
  absl::Status trial_status;
  std::function<void()> after_answer = [] {};
  std::vector<Batch> started;
  std::vector<Ended> ended;

 private:
  double Seconds(const Batch& batch) const {
    int64_t rows = 0;
    for (const auto& job : batch.jobs) rows += job->rows;
    return cost(batch.device, rows) * (batch.all_cores ? 0.6 : 1);
  }

  void End(const Batch& batch) {
    const Job& first = *batch.jobs.front();
    batcher.Complete(batch, Seconds(batch));
    for (const TrialOrder& order : batch.trials) {
      batcher.CompleteTrial(*first.queue, *first.shapes, order,
                            trial_status.ok() ? absl::StatusOr<double>(cost(order.device, order.rows)) : trial_status);
    }
    Act();
    for (const auto& job : batch.jobs) {
      ended.push_back({job, absl::StatusCode::kOk, now});
      after_answer();
    }
  }

  std::multimap<Time, Batch> running_;
  Time wake_ = kNever;
};

inline auto Priority(uint64_t priority) {
  return [=](Job& job) { job.priority = priority; };
}

}  // namespace armature::server
