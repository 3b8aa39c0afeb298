#include "engine/backends/sharing.h"

#include <algorithm>
#include <cmath>

#include "engine/host/cores.h"

namespace armature {

int Sharing::fast_threads() const { return static_cast<int>(TasksIn(1)); }

int64_t Sharing::TasksIn(int64_t turns) const {
  int64_t tasks = 0;
  for (const Crew& crew : crews) tasks += crew.threads * (turns / crew.pace);
  return tasks;
}

int64_t Sharing::Turns(int64_t tasks) const {
  double per_turn = 0;
  for (const Crew& crew : crews) per_turn += static_cast<double>(crew.threads) / crew.pace;
  auto turns = static_cast<int64_t>(static_cast<double>(tasks) / per_turn);
  while (TasksIn(turns) < tasks) ++turns;
  return turns;
}

int64_t Sharing::TasksOf(int crew, int64_t tasks) const {
  if (crews.size() == 1) return tasks;
  const int64_t turns = Turns(tasks);
  int64_t given = 0;
  for (int index = 0; index <= crew; ++index) {
    tasks -= given;
    given = std::min(tasks, crews[index].threads * (turns / crews[index].pace));
  }
  return given;
}

uint32_t Sharing::Fingerprint() const {
  uint32_t print = 0;
  for (const Crew& crew : crews) print = (print * 1031 + crew.threads) * 17 + crew.pace;
  return print << 1 | 1;
}

// A thread that was preempted says little about the next call.
void Pace::Record(double slowness) { Move(0.03 * (std::clamp(slowness, slowness_ / 2, slowness_ * 2) - slowness_)); }

// A crew that seems too slow to get any task would otherwise never be timed again.
void Pace::RecordNothing() { Move(0.0005 * (rating_ - slowness_)); }

// Rounds up, since a slow thread that ends early costs little and one that ends late holds up all. Each new pace has
// the steps cut their tasks again, so the last one stays until it is clearly too high.
void Pace::Move(double change) {
  const auto round_up = [](double slowness) {
    constexpr double kSlowest = 16;
    return slowness <= kMostSlownessOfEquals ? 1 : static_cast<int>(std::ceil(std::min(slowness, kSlowest)));
  };
  slowness_ += change;
  turns_ = std::clamp(turns_, round_up(slowness_), round_up(1.1 * slowness_));
}

bool SlowThreadTrial::UsesSlowThreads() const {
  const uint32_t way = runs_ % kRunsBetweenTrials / kRunsEachWay;
  return way < least_seconds_.size() ? way == 0 : least_seconds_[0] < least_seconds_[1];
}

// The least of each way, since its first run cuts the steps anew and any run may be interrupted.
void SlowThreadTrial::Record(double seconds) {
  const uint32_t run = runs_++ % kRunsBetweenTrials;
  if (run / kRunsEachWay >= least_seconds_.size()) return;
  std::atomic<double>& least = least_seconds_[run / kRunsEachWay];
  if (run % kRunsEachWay == 0 || seconds < least) least = seconds;
}

}  // namespace armature
