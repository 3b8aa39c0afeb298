#include "engine/backends/thread_pool.h"

#include <algorithm>
#include <utility>

#include "engine/backends/team.h"
#include "engine/host/limits.h"

namespace armature {

// A fraction of a core is rounded down: a thread that is throttled holds up the others at every barrier.
int CpuQuota() {
  double cores = 0;
  for (const CoreKind& kind : HostCoreKinds()) cores += kind.threads;
  return std::max(1, static_cast<int>(std::min(cores, CgroupCpuLimit().value_or(cores))));
}

ThreadPool::ThreadPool(int threads) : ThreadPool(std::make_unique<Team>(HostCoreKinds(), threads)) {}

ThreadPool::ThreadPool(std::unique_ptr<Team> team) : team_(std::move(team)) {}

ThreadPool::~ThreadPool() = default;

int ThreadPool::threads() const { return team_->threads(); }

void ThreadPool::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t, int)> task) {
  if (count > 1 && count <= Team::kMaxCount && threads() > 1) {
    return team_->Run(count, Team::Grain::kIndex, [&](int64_t index, int64_t, int thread) { task(index, thread); });
  }
  for (int64_t index = 0; index < count; ++index) task(index, 0);
}

ThreadPool::KeepAwake::KeepAwake(ThreadPool* pool) : pool_(pool) {
  if (pool_ != nullptr) pool_->team_->ChangeAwake(1);
}

ThreadPool::KeepAwake::~KeepAwake() {
  if (pool_ != nullptr) pool_->team_->ChangeAwake(-1);
}

}  // namespace armature
