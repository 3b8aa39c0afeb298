#include "engine/backends/opencl/pace.h"

#include <algorithm>
#include <utility>

namespace armature::opencl {

void Rate::Learn(size_t groups, double seconds) {
  // A small piece may have found all its data in the cache, so it vouches for only so many times its size.
  constexpr double kMostGrowth = 32;
  // Where even the shortest piece took long, the time went into latency, which cutting finer would only repeat.
  constexpr double kGrowthOverLatency = 1.5;
  most_groups_ = std::max(most_groups_, groups);
  group_seconds_ = std::min(group_seconds_, seconds / static_cast<double>(groups));
  piece_seconds_ = std::min(piece_seconds_, seconds);
  const double in_time = std::max(kPieceSeconds, kGrowthOverLatency * piece_seconds_) / group_seconds_;
  piece_groups_ =
      std::max(least_groups_, static_cast<size_t>(std::min(in_time, kMostGrowth * static_cast<double>(most_groups_))));
}

Pace::Rates Pace::rates() const {
  const MutexLock lock(mutex_);
  return rates_;
}

void Pace::Set(Rates rates) {
  const MutexLock lock(mutex_);
  rates_ = std::move(rates);
}

}  // namespace armature::opencl
