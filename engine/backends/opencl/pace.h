// How to cut a routine's launches into pieces that no driver ends for running too long. Panfrost allows 500 ms.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <vector>

#include "engine/tensor/mutex.h"

namespace armature::opencl {

// What a piece, and all that lies between two flushes, should take. It leaves room for a GPU that drops to a fifth of
// its clock while a second queue shares it.
inline constexpr double kPieceSeconds = 0.04;

// The speed of one launch, learnt from pieces of growing size.
class Rate {
 public:
  // The first piece has a work-group for each compute unit, as a smaller one would be no shorter.
  explicit Rate(int compute_units) : least_groups_(compute_units), piece_groups_(compute_units) {}

  // `seconds` is by the host's clock, from enqueueing the piece to the end of the wait for it.
  void Learn(size_t groups, double seconds);
  // How many work-groups the next piece may have.
  size_t piece_groups() const { return piece_groups_; }
  double Seconds(size_t groups) const { return group_seconds_ * static_cast<double>(groups); }

 private:
  size_t least_groups_;
  size_t piece_groups_;
  size_t most_groups_ = 0;
  // The least that were seen, since whatever disturbs a timing makes it longer.
  double group_seconds_ = std::numeric_limits<double>::infinity();
  double piece_seconds_ = std::numeric_limits<double>::infinity();
};

// The rate of each call of a routine, shared by the queues that run it. Thread-safe.
class Pace {
 public:
  using Rates = std::shared_ptr<const std::vector<Rate>>;

  // Null until a run has measured them.
  Rates rates() const;
  // Null has the next run measure again.
  void Set(Rates rates);

 private:
  mutable Mutex mutex_;
  Rates rates_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace armature::opencl
