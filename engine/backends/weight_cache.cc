#include "engine/backends/weight_cache.h"

#include "engine/tensor/status.h"

namespace armature {

absl::StatusOr<std::shared_ptr<const void>> WeightCache::Get(std::string_view form,
                                                             const std::vector<Constant>& sources,
                                                             absl::FunctionRef<absl::StatusOr<Entry>()> pack) {
  Key key{std::string(form), {}};
  for (const Constant& source : sources) key.second.push_back(source ? source.key() : Constant::Key{});
  {
    const MutexLock lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end()) {
      if (auto data = found->second.data.lock()) return data;
    }
  }
  // Packing is slow, so it runs unlocked. Of two threads that race, the later one drops its copy.
  ARMATURE_ASSIGN_OR_RETURN(Entry entry, pack());
  const MutexLock lock(mutex_);
  if (entries_.size() >= sweep_at_) {
    std::erase_if(entries_, [](const auto& item) { return item.second.data.expired(); });
    sweep_at_ = 2 * entries_.size() + 64;
  }
  Held& held = entries_[std::move(key)];
  if (auto data = held.data.lock()) return data;
  held = {entry.data, entry.bytes};
  return std::move(entry.data);
}

size_t WeightCache::bytes() const {
  const MutexLock lock(mutex_);
  size_t total = 0;
  for (const auto& [key, held] : entries_) total += held.data.expired() ? 0 : held.bytes;
  return total;
}

}  // namespace armature
