#include "server/devices/memory_budget.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace armature::server {
namespace {

// The least of `limit` and the numbers in `file` of `group` and its ancestors. "max" is no number.
size_t TightestLimit(const std::filesystem::path& mount, std::filesystem::path group, const char* file, size_t limit) {
  for (group = group.relative_path();; group = group.parent_path()) {
    if (size_t bytes = 0; std::ifstream(mount / group / file) >> bytes) limit = std::min(limit, bytes);
    if (group.empty()) return limit;
  }
}

}  // namespace

size_t DefaultMemoryBudget(const std::filesystem::path& root) {
  size_t limit = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  const std::filesystem::path mount = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // "number:controllers:path", with no controllers in version 2.
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3) continue;
    if (parts[1].empty()) limit = TightestLimit(mount, parts[2], "memory.max", limit);
    if (parts[1] == "memory") limit = TightestLimit(mount / "memory", parts[2], "memory.limit_in_bytes", limit);
  }
  return limit / 5 * 4;
}

size_t MemoryBudget::available() const { return limit_ - std::min(limit_, reserved()); }

bool MemoryBudget::TryTake(size_t bytes) {
  size_t before = reserved_;
  do {
    if (bytes > limit_ || before > limit_ - bytes) return false;
  } while (!reserved_.compare_exchange_weak(before, before + bytes));
  return true;
}

bool MemoryBudget::ReclaimAndTake(size_t bytes) {
  if (bytes > limit_) return false;
  const MutexLock lock(reclaimers_mutex_);
  for (const std::function<void()>& reclaim : reclaimers_) {
    reclaim();
    if (TryTake(bytes)) return true;
  }
  return false;
}

Reclaimer::Reclaimer(MemoryBudget& budget, std::function<void()> reclaim) : budget_(budget) {
  const MutexLock lock(budget_.reclaimers_mutex_);
  entry_ = budget_.reclaimers_.insert(budget_.reclaimers_.end(), std::move(reclaim));
}

Reclaimer::~Reclaimer() {
  const MutexLock lock(budget_.reclaimers_mutex_);
  budget_.reclaimers_.erase(entry_);
}

absl::Status Reservation::Resize(size_t bytes) {
  if (bytes <= bytes_) {
    Set(bytes);
    return absl::OkStatus();
  }
  const size_t more = bytes - bytes_;
  if (!budget_->TryTake(more) && !budget_->ReclaimAndTake(more)) {
    return absl::ResourceExhaustedError(absl::StrCat("needs ", more, " bytes, but the memory budget of ",
                                                     budget_->limit(), " (--memory-budget-bytes) has ",
                                                     budget_->available(), " left"));
  }
  bytes_ = bytes;
  return absl::OkStatus();
}

void Reservation::Set(size_t bytes) {
  // Unsigned arithmetic wraps, so this also subtracts.
  budget_->reserved_ += bytes - std::exchange(bytes_, bytes);
}

}  // namespace armature::server
