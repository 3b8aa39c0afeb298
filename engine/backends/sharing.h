// How equal tasks are shared among threads of unequal speed.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

namespace armature {

// Time is counted in turns. A fast thread ends a task in one, and any other in `pace` of them.
struct Sharing {
  // The threads on one kind of core.
  struct Crew {
    int threads = 1;
    int pace = 1;
  };
  // The first has a thread and a pace of 1.
  std::vector<Crew> crews = {{}};

  int fast_threads() const;
  // The tasks that all threads together end within so many turns.
  int64_t TasksIn(int64_t turns) const;
  // The fewest turns in which so many tasks end.
  int64_t Turns(int64_t tasks) const;
  // Whether slow threads make that fewer.
  bool UsesSlowThreads(int64_t tasks) const { return Turns(tasks) * fast_threads() < tasks; }
  // How many of `tasks` the crew starts with. Slow crews get only what the fast ones could not end as early.
  int64_t TasksOf(int crew, int64_t tasks) const;
  // Differs between two sharings, but for a rare coincidence. Never 0.
  uint32_t Fingerprint() const;
};

// A crew's time for a task over a fast thread's: at first as rated, and then as measured, which follows throttling.
class Pace {
 public:
  explicit Pace(double rating) : rating_(rating) { Move(0); }

  void Record(double slowness);
  // For a call in which the crew was not timed.
  void RecordNothing();
  int turns() const { return turns_; }

 private:
  void Move(double change);

  double rating_;
  double slowness_ = rating_;
  int turns_ = 1;
};

// Whether one program ends sooner with slow threads. They also draw on the fast cores' cache, memory and power, which
// no cost model knows, so now and then a few runs are timed each way. Runs may overlap.
class SlowThreadTrial {
 public:
  static constexpr int kRunsEachWay = 4;
  static constexpr int kRunsBetweenTrials = 512;

  // For the next run.
  bool UsesSlowThreads() const;
  void Record(double seconds);

 private:
  std::atomic<uint32_t> runs_ = 0;
  std::array<std::atomic<double>, 2> least_seconds_{};  // With them, and without.
};

}  // namespace armature
