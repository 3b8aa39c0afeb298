#include "server/scheduler/batcher.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "engine/host/cores.h"

namespace armature::server {
namespace {

// Once can be chance. Twice is a second client, and then a core each gets more done.
constexpr int kCrowdedRunsToSplitCores = 2;
// How soon a job that waits for a faster device is looked at again, in case that device is late.
constexpr Duration kSecondLook = std::chrono::milliseconds(10);
// What a batch is charged when its cost is not known yet.
constexpr double kUnknownSeconds = 0.01;
// With less work than this, a job soon gets a fast core, and a slow one would only make it later.
constexpr double kBacklogPerLane = 1.5;

absl::Status Late() { return absl::DeadlineExceededError("the server is too busy to answer before the deadline"); }

bool GoesBefore(const ModelQueue* a, const ModelQueue* b) {
  const auto rank = [](const ModelQueue* queue) {
    const bool starved = queue->passed_over >= Batcher::kMaxPassedOver;
    return std::tuple(starved ? 0 : queue->front().priority, queue->device_seconds, queue->front().arrival);
  };
  return rank(a) < rank(b);
}

// The least urgent first, as the fast cores would reach those last.
bool GoesToSlowCoresBefore(const ModelQueue* a, const ModelQueue* b) {
  return std::tuple(b->back().priority, a->device_seconds) < std::tuple(a->back().priority, b->device_seconds);
}

}  // namespace

void Batcher::AddDevice(const DeviceLoad& device) {
  loads_.push_back(device);
  lanes_.emplace_back(device.lanes);
}

void Batcher::Submit(std::shared_ptr<Job> job, size_t max_queued_bytes, Time now, Decisions& decisions) {
  ModelQueue& queue = *job->queue;
  queue.Classify(*job, now);
  job->work_seconds = WorkSeconds(*job, loads_);
  if (job->deadline != kNever && job->newest_wins_key.empty()) {
    // Refusing now, rather than when it reaches the front, leaves the queue to jobs with time to spare. One with
    // nothing ahead of it is always tried, or an estimate that is too high would never be corrected.
    const double wait = queue.WorkAhead(job->priority);
    if (wait > 0 && WouldBeLate(*job, wait, now)) {
      decisions.rejections.push_back({std::move(job), Late()});
      return;
    }
  }
  next_expiry_ = std::min({next_expiry_, job->deadline, job->times_out});
  queue.Admit(std::move(job), max_queue_size_, max_queued_bytes, decisions.rejections);
  Activate(queue);
}

bool Batcher::HasRoomBehind(const Job& job) const {
  return job.queue->jobs().size() < max_queue_size_ && !job.queue->LevelIsFull(job.priority);
}

void Batcher::Cancel(const Job& job, Decisions& decisions) {
  if (std::shared_ptr<Job> waiting = job.queue->Remove(job)) {
    decisions.rejections.push_back({std::move(waiting), absl::CancelledError("the client cancelled the request")});
  }
}

void Batcher::Complete(const Batch& batch, std::optional<double> seconds) {
  lanes_[batch.device][batch.lane] = {};
  if (batch.all_cores) {
    for (int device = 0; device < loads_.size() && !loads_[device].gpu; ++device) {
      std::ranges::fill(lanes_[device], LaneState{});
    }
    crowded_runs_ = queues_.empty() ? 0 : crowded_runs_ + 1;
  } else if (queues_.empty() && LeastUrgentRunning() == 0) {
    crowded_runs_ = 0;
  }
  if (!seconds) return;
  int64_t rows = 0;
  for (const std::shared_ptr<Job>& job : batch.jobs) rows += job->rows;
  ShapeClass& shapes = *batch.jobs.front()->shapes;
  (batch.all_cores ? shapes.all_cores_costs : shapes.Change(batch.device).costs).Record(rows, *seconds);
}

void Batcher::RetryOnCpu(std::shared_ptr<Job> job) {
  ModelQueue& queue = *job->queue;
  job->cpu_only = true;
  job->times_out = kNever;
  next_expiry_ = std::min(next_expiry_, job->deadline);
  queue.Readmit(std::move(job));
  Activate(queue);
}

void Batcher::CompleteTrial(ModelQueue& queue, ShapeClass& shapes, TrialOrder order,
                            const absl::StatusOr<double>& seconds) {
  ShapeClass::OnDevice& on_device = shapes.Change(order.device);
  on_device.sizes[order.rows] = seconds.ok() ? ShapeClass::Readiness::kReady : ShapeClass::Readiness::kFailed;
  ModelQueue::Trust& trust = queue.trust[order.device];
  if (seconds.ok()) {
    on_device.costs.Record(order.rows, *seconds);
    if (trust == ModelQueue::Trust::kUntried) trust = ModelQueue::Trust::kTrusted;
  } else if (absl::IsDataLoss(seconds.status())) {
    trust = ModelQueue::Trust::kRefused;
  } else if (absl::IsAborted(seconds.status())) {
    on_device.sizes.erase(order.rows);
  }
}

void Batcher::RejectAll(const absl::Status& status, Decisions& decisions) {
  for (ModelQueue* queue : queues_) {
    while (!queue->jobs().empty()) decisions.rejections.push_back({queue->Remove(queue->front()), status});
  }
}

Time Batcher::Dispatch(Time now, Decisions& decisions) {
  if (now >= next_expiry_) Expire(now, decisions);
  UpdateBacklogs(now);
  Time wake = kNever;
  for (bool started = true; started;) {
    DropEmptyQueues();
    if (queues_.empty()) return kNever;
    if (!UpdateLoads(now)) return next_expiry_;
    wake = kNever;
    const auto start_one = [&](bool on_slow_cores) {
      const auto offered = [&](const DeviceLoad& load) { return load.slow == on_slow_cores && load.idle_lanes > 0; };
      if (std::ranges::none_of(loads_, offered)) return false;
      std::ranges::sort(queues_, on_slow_cores ? GoesToSlowCoresBefore : GoesBefore);
      return std::ranges::any_of(
          queues_, [&](ModelQueue* queue) { return StartBatch(*queue, on_slow_cores, now, wake, decisions); });
    };
    started = start_one(/*on_slow_cores=*/false) || start_one(/*on_slow_cores=*/true);
  }
  return std::min(wake, next_expiry_);
}

void Batcher::Activate(ModelQueue& queue) {
  if (std::find(queues_.begin(), queues_.end(), &queue) != queues_.end()) return;
  // Being idle earns no credit.
  queue.device_seconds = std::max(queue.device_seconds, device_seconds_);
  queue.passed_over = 0;
  queues_.push_back(&queue);
}

void Batcher::DropEmptyQueues() {
  std::erase_if(queues_, [](const ModelQueue* queue) { return queue->jobs().empty(); });
}

void Batcher::Expire(Time now, Decisions& decisions) {
  next_expiry_ = kNever;
  for (ModelQueue* queue : queues_) next_expiry_ = std::min(next_expiry_, queue->Expire(now, decisions.rejections));
}

// Returns whether any lane is idle.
bool Batcher::UpdateLoads(Time now) {
  const double fastest = std::ranges::find_if(loads_, &DeviceLoad::lanes)->speed;
  bool any_idle = false;
  for (int device = 0; device < loads_.size(); ++device) {
    DeviceLoad& load = loads_[device];
    load.slow = !load.gpu && load.speed * kMostSlownessOfEquals < fastest;
    load.idle_lanes = load.lanes;
    load.seconds_until_free = std::numeric_limits<double>::infinity();
    for (const LaneState& lane : lanes_[device]) {
      if (!lane.busy) continue;
      load.idle_lanes = std::max(load.idle_lanes - 1, 0);
      // A lane that is overdue is expected to take as long again.
      load.seconds_until_free = std::min(load.seconds_until_free, std::fabs(ToSeconds(lane.expected_free - now)));
    }
    if (load.idle_lanes > 0) load.seconds_until_free = 0;
    any_idle = any_idle || load.idle_lanes > 0;
  }
  return any_idle;
}

void Batcher::UpdateBacklogs(Time now) {
  if (loads_.size() == 1) return;
  size_t work = 0;
  for (const ModelQueue* queue : queues_) work += queue->jobs().size();
  for (int device = 0; device < loads_.size() && !loads_[device].gpu; ++device) {
    work += std::ranges::count_if(lanes_[device], &LaneState::priority);
  }
  int faster_lanes = 0;
  for (DeviceLoad& load : loads_) {
    const bool backlog = load.slow && work >= kBacklogPerLane * faster_lanes;
    load.backlog_since = backlog ? std::min(load.backlog_since, now) : kNever;
    faster_lanes += load.lanes;
  }
}

bool Batcher::CoresAreSpare() const {
  int lanes = 0;
  for (int device = 0; device < loads_.size() && !loads_[device].gpu; ++device) {
    if (std::ranges::any_of(lanes_[device], &LaneState::busy)) return false;
    lanes += loads_[device].lanes;
  }
  return lanes > 1 && crowded_runs_ < kCrowdedRunsToSplitCores;
}

// Zero if nothing runs.
uint64_t Batcher::LeastUrgentRunning() const {
  uint64_t priority = 0;
  for (const std::vector<LaneState>& lanes : lanes_) {
    for (const LaneState& lane : lanes) priority = std::max(priority, lane.priority);
  }
  return priority;
}

bool Batcher::WouldBeLate(const Job& job, double wait_seconds, Time now) const {
  return job.deadline != kNever &&
         now + FromSeconds((wait_seconds + LeastSeconds(job, loads_)) * kDeadlineMargin) > job.deadline;
}

bool Batcher::StartBatch(ModelQueue& queue, bool on_slow_cores, Time now, Time& wake, Decisions& decisions) {
  while (queue.jobs().size() > 1 && WouldBeLate(queue.front(), 0, now)) {
    decisions.rejections.push_back({queue.Remove(queue.front()), Late()});
  }
  const uint64_t priority = (on_slow_cores ? queue.back() : queue.front()).priority;
  const std::vector<const Job*> group = queue.Joinable(priority);
  const Placement placement(queue, group, loads_,
                            {.now = now,
                             .busy_queues = static_cast<int>(queues_.size()),
                             .cores_are_spare = CoresAreSpare(),
                             .slow_cores = on_slow_cores,
                             .least_urgent = on_slow_cores && priority >= LeastUrgentRunning()});
  if (!hurry_ && placement.AwaitsMore()) {
    wake = std::min(wake, group.front()->arrival + queue.policy().delay);
    return false;
  }
  const std::optional<Placement::Choice> choice = placement.Choose();
  if (!choice) {
    if (loads_.size() > 1) wake = std::min(wake, now + kSecondLook);
    return false;
  }

  Batch batch{.device = choice->device, .all_cores = choice->all_cores, .trials = placement.Trials()};
  ShapeClass& shapes = *group.front()->shapes;
  ++shapes.batches;
  for (const TrialOrder& order : batch.trials) {
    shapes.Change(order.device).sizes[order.rows] = ShapeClass::Readiness::kOnTrial;
  }
  Charge(queue, priority, choice->seconds * (choice->all_cores ? SharedSpeed(loads_) : loads_[batch.device].speed));
  for (size_t i = 0; i < choice->jobs; ++i) batch.jobs.push_back(queue.Remove(*group[i]));

  // The first idle lane, so that a light load keeps to one arena.
  while (lanes_[batch.device][batch.lane].busy) ++batch.lane;
  const Time end = now + FromSeconds(choice->seconds);
  for (int device = 0; batch.all_cores && device < loads_.size() && !loads_[device].gpu; ++device) {
    std::ranges::fill(lanes_[device], LaneState{.busy = true, .expected_free = end});
  }
  lanes_[batch.device][batch.lane] = {.busy = true, .priority = priority, .expected_free = end};
  decisions.batches.push_back(std::move(batch));
  return true;
}

void Batcher::Charge(ModelQueue& queue, uint64_t priority, double seconds) {
  device_seconds_ = std::max(device_seconds_, queue.device_seconds);
  queue.device_seconds += seconds > 0 ? seconds : kUnknownSeconds;
  for (ModelQueue* other : queues_) {
    if (other->front().priority <= priority) continue;
    ++other->passed_over;
    // Nor does being outranked earn credit against equals.
    other->device_seconds = std::max(other->device_seconds, device_seconds_);
  }
  queue.passed_over = 0;
}

}  // namespace armature::server
