#include "tests/bench/unequal_cores/slowing.h"

#include <sched.h>

#include <chrono>

#include "engine/backends/team.h"
#include "engine/runtime/executor.h"

namespace armature::bench {
namespace {

using Inputs = absl::Span<const TensorView>;

int first_slow_cpu = 0;
double extra_share = 0;

bool IsPinnedToSlowCores() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof(allowed), &allowed);
  for (int cpu = 0; cpu < first_slow_cpu; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) return false;
  }
  return true;
}

// On a slow core, spins at its end for a multiple of the time that it has lived.
class Drag {
 public:
  ~Drag() {
    thread_local const bool slow = IsPinnedToSlowCores();
    if (!slow) return;
    const auto now = std::chrono::steady_clock::now();
    for (const auto end = now + (now - start_) * extra_share; std::chrono::steady_clock::now() < end;) continue;
  }

 private:
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

void SlowCoresFrom(int first_cpu, double slowness) {
  first_slow_cpu = first_cpu;
  extra_share = slowness - 1;
}

void RealShare(Team*, int64_t, Team::Grain, Team::Task) asm("__real_" SHARE);
void SlowedShare(Team*, int64_t, Team::Grain, Team::Task) asm("__wrap_" SHARE);
absl::Status RealRun(Executor*, const Model&, Inputs, OutputAllocator, const RunOptions&) asm("__real_" RUN);
absl::Status SlowedRun(Executor*, const Model&, Inputs, OutputAllocator, const RunOptions&) asm("__wrap_" RUN);

void SlowedShare(Team* team, int64_t count, Team::Grain grain, Team::Task task) {
  RealShare(team, count, grain, [&](int64_t begin, int64_t end, int thread) {
    const Drag drag;
    task(begin, end, thread);
  });
}

absl::Status SlowedRun(Executor* executor, const Model& model, Inputs inputs, OutputAllocator allocate,
                       const RunOptions& options) {
  if (options.pool != nullptr) return RealRun(executor, model, inputs, allocate, options);
  const Drag drag;
  return RealRun(executor, model, inputs, allocate, options);
}

}  // namespace armature::bench
