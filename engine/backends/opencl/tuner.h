// Chooses among the variants of each step by timing them, and remembers the choices.
#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/opencl/context.h"
#include "engine/backends/opencl/routine.h"
#include "engine/backends/opencl/schedule.h"
#include "engine/tensor/mutex.h"

namespace armature::opencl {

// Thread-safe.
class Tuner {
 public:
  Tuner(std::shared_ptr<Context> context, std::chrono::milliseconds hang_timeout);

  // Sets the launch of each call of `routine`, which has a call for each step, to the fastest variant that is known,
  // after trying new ones for about `budget`. The next call carries on where this one stopped.
  absl::Status Choose(const std::vector<Step>& steps, Routine& routine, std::chrono::milliseconds budget);

 private:
  // What is known of the steps that have one set of variants: the fastest among the first `tried`.
  struct Record {
    size_t best = 0;
    size_t tried = 0;
  };
  using Records = std::map<std::string, Record>;
  class Search;

  Records Recall(const std::vector<std::string>& keys);
  void Remember(const Records& records);
  // Merges in what the disk cache holds, which another process may have added to.
  void Load() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status LaunchNewKernels(const Routine& routine);

  const std::shared_ptr<Context> context_;
  const std::chrono::milliseconds trial_timeout_;
  Mutex mutex_;
  Records records_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> launched_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace armature::opencl
