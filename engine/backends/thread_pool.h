// Threads that share the tiles of one kernel call.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

namespace armature {

class Team;

// The cores this process may keep busy: its affinity mask, capped by its cgroup's CPU quota. At least 1.
int CpuQuota();

// The calling thread and `threads - 1` helpers. One caller at a time. Where cores are unequal, the helpers keep to the
// fastest ones, and leave one of those for the caller.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const;

  // Calls task(index, thread) for each index below `count` and returns when all have ended. `thread` is below
  // threads(). Each thread starts on its own run of neighbouring indices, and fast ones then take from the ends of the
  // others'. A thread on a slow core gets only as many as it can end in the same time.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t index, int thread)> task);

  // While one of these lives, helpers wait for the next ParallelFor by spinning. Otherwise they soon sleep.
  class KeepAwake {
   public:
    explicit KeepAwake(ThreadPool* pool);  // May be null.
    KeepAwake(const KeepAwake&) = delete;
    KeepAwake& operator=(const KeepAwake&) = delete;
    ~KeepAwake();

   private:
    ThreadPool* pool_;
  };

  // For the engine's own use.
  explicit ThreadPool(std::unique_ptr<Team> team);
  Team& team() const { return *team_; }

 private:
  std::unique_ptr<Team> team_;
};

}  // namespace armature
