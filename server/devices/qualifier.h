// Gets an OpenCL device ready for a model away from any request, and finds out when a failed device works again.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "engine/runtime/model.h"
#include "engine/tensor/mutex.h"
#include "server/devices/memory_budget.h"
#include "server/devices/pool_device.h"
#include "server/telemetry/log.h"

namespace armature::server {

// Compile and tune a model for these inputs, run it, and compare the answer with the CPU's.
struct Trial {
  struct Result {
    double seconds = 0;  // Of one run.
    int fallback_nodes = 0;
  };

  // Weak, so that a waiting trial does not keep an unloaded model in memory.
  std::weak_ptr<const Model> model;
  bool half_precision = false;
  std::vector<Tensor> inputs;
  Reservation memory;
  // Called on the qualifier's thread, unless the model is gone. DATA_LOSS means a wrong answer. A fault of the device
  // is not reported: the trial is repeated until it gets further.
  std::function<void(const absl::StatusOr<Result>&)> done;
};

class Qualifier {
 public:
  Qualifier(PoolDevice& device, Device cpu, MemoryBudget& budget, Log& log);
  ~Qualifier();

  // False if too many are waiting.
  bool Enqueue(Trial trial);

  // Takes the device out of service until a trial passes. `probe` repeats the run that failed.
  void ReportFault(const absl::Status& fault, std::optional<Trial> probe);

 private:
  void Work();
  absl::StatusOr<Trial::Result> Run(const Model& model, const Trial& trial);
  void MarkDown(const absl::Status& fault) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MarkUp();

  PoolDevice& device_;
  const Device cpu_;
  MemoryBudget& budget_;
  Log& log_;

  Mutex mutex_;
  Condition changed_;
  std::deque<Trial> trials_ ABSL_GUARDED_BY(mutex_);
  Time last_fault_ ABSL_GUARDED_BY(mutex_);
  Duration pause_ ABSL_GUARDED_BY(mutex_){};  // From last_fault_ to the next attempt.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace armature::server
