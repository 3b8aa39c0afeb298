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
  using Task = absl::FunctionRef<void(int64_t begin, int64_t end, int thread)>;
  // What a task covers: one index, or a thread's whole share, so that a slow thread gets a smaller task.
  enum class Grain { kIndex, kShare };
  static constexpr int64_t kMaxCount = INT32_MAX;

  // Takes `threads` of the machine's cores, fastest first. The caller is thread 0, of the first crew.
  Team(const std::vector<CoreKind>& machine, int threads);
  ~Team();

  int threads() const { return static_cast<int>(shares_.size()); }
  // For the caller's thread. It changes only as a run starts, in ChangeAwake and UseSlowThreads.
  const Sharing& sharing() const { return sharing_; }
  bool has_slow_threads() const;
  // Those that are not used get no task until the next run starts.
  void UseSlowThreads(bool use);

  // Returns when tasks have covered each index below `count`.
  void Run(int64_t count, Grain grain, Task task);
  // Fast helpers spin rather than sleep while the changes add up to more than 0.
  void ChangeAwake(int change);
  // Rests the helpers that are left without a core, and puts the others back on theirs. Any thread may call it.
  void SetOnline(const std::vector<int>& cpus);

 private:
  // The indices that one thread starts with. Its owner takes from the front and others from the back.
  class alignas(64) Share {
   public:
    void Assign(uint64_t begin, uint64_t end, Grain grain);
    // False if nothing is left.
    bool Take(bool front, int64_t& begin, int64_t& end);

    // What an index took its owner in the last call, or 0.
    std::atomic<float> index_seconds = 0;

   private:
    std::atomic<uint64_t> range_ = 0;  // From the top: a bit for kShare, the end, and 32 bits of the beginning.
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

  // Returns the seconds that it worked, if there is more than one crew.
  double Work(int thread, bool steals);
  void Help(Crew& crew, int thread);
  void Measure(double seconds);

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
