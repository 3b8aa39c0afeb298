// Runs one model on the same inputs again and again, into the same outputs, and times it.
#pragma once

#include <chrono>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/runtime/executor.h"

namespace armature::tool {

using Clock = std::chrono::steady_clock;

inline constexpr size_t kMinRuns = 3;

double MillisecondsSince(Clock::time_point start);
double Quantile(std::vector<double> values, double share);

struct ProfiledStep {
  PlanStep step;
  double ms = 0;

  double gflops() const { return ms > 0 ? static_cast<double>(step.flops) / ms / 1e6 : 0; }
};

class Runner {
 public:
  Runner(const Model& model, const Device& device, std::vector<TensorView> inputs, int threads)
      : model_(model),
        inputs_(std::move(inputs)),
        outputs_(model.outputs().size()),
        executor_(device),
        pool_(threads) {}

  // The milliseconds of each run.
  absl::StatusOr<std::vector<double>> Time(double seconds, size_t min_runs);
  // The median time of each step.
  absl::StatusOr<std::vector<ProfiledStep>> Profile(double seconds);
  // Of the last run.
  const std::vector<Tensor>& outputs() const { return outputs_; }

 private:
  absl::Status RunOnce(std::vector<StepTime>* profile);

  const Model& model_;
  const std::vector<TensorView> inputs_;
  std::vector<Tensor> outputs_;
  Executor executor_;
  ThreadPool pool_;
};

}  // namespace armature::tool
