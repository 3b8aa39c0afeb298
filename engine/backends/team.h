// The threads behind a ThreadPool: a crew for each kind of core, whose pace it measures as they work.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/backends/sharing.h"
#include "engine/host/cores.h"

namespace armature {

// There is no barrier: a call ends when its indices are done, whoever did them, so a helper that sleeps or has lost its
// core delays nothing. Holding an index is what entitles a helper to read the task.
class Team {
 public:
  using Task = absl::FunctionRef<void(int64_t index, int thread)>;

  // Takes `threads` of the machine's cores, fastest first. The caller is thread 0, of the first crew.
  Team(const std::vector<CoreKind>& machine, int threads);
  ~Team();

  int threads() const { return static_cast<int>(shares_.size()); }
  // For the caller's thread. It changes only as a run starts, in ChangeAwake.
  const Sharing& sharing() const { return sharing_; }

  void Run(uint64_t count, Task task);
  // Helpers spin rather than sleep while the changes add up to more than 0.
  void ChangeAwake(int change);
  // Rests the helpers that are left without a core, and puts the others back on theirs. Any thread may call it.
  void SetOnline(const std::vector<int>& cpus);

 private:
  // The indices that one thread starts with. Its owner takes from the front and others from the back.
  class alignas(64) Share {
   public:
    static constexpr int64_t kNone = -1;
    void Assign(uint64_t begin, uint64_t end) { range_.store(begin | end << 32, std::memory_order_release); }
    int64_t Take(bool front);

    // What a task took its owner in the last call, or 0.
    std::atomic<float> task_seconds = 0;

   private:
    std::atomic<uint64_t> range_ = 0;
  };

  struct Crew {
    Crew(const CoreKind& kind, int first) : kind(kind), first(first), working(kind.threads), pace(1 / kind.speed) {}
    void Announce();

    const CoreKind kind;
    const int first;  // Thread.
    std::atomic<int> working;
    Pace pace;
    // A slow thread takes nothing from others, as they would then wait for it.
    std::atomic<bool> steals = true;
    alignas(64) std::atomic<uint32_t> generation = 0;
    std::atomic<int> sleepers = 0;
  };

  void Work(int thread, bool steals);
  void Help(Crew& crew, int thread);
  void Measure();
  void UpdateSharing();

  const bool pins_;
  std::deque<Crew> crews_;
  Sharing sharing_;
  std::vector<Share> shares_;
  std::vector<std::thread> helpers_;
  alignas(64) std::atomic<int> awake_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<uint64_t> unfinished_ = 0;
  const Task* task_ = nullptr;
};

}  // namespace armature
