#include "engine/tool/runner.h"

#include <algorithm>

#include "engine/tensor/status.h"

namespace armature::tool {

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double Quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share * static_cast<double>(values.size()))];
}

absl::StatusOr<std::vector<double>> Runner::Time(double seconds, size_t min_runs) {
  std::vector<double> times;
  for (const auto begin = Clock::now(); times.size() < min_runs || MillisecondsSince(begin) < 1000 * seconds;) {
    const auto start = Clock::now();
    ARMATURE_RETURN_IF_ERROR(RunOnce(nullptr));
    times.push_back(MillisecondsSince(start));
  }
  return times;
}

absl::StatusOr<std::vector<ProfiledStep>> Runner::Profile(double seconds) {
  std::vector<StepTime> last;
  std::vector<std::vector<double>> times;
  const auto begin = Clock::now();
  for (size_t runs = 0; runs < kMinRuns || MillisecondsSince(begin) < 1000 * seconds; ++runs) {
    last.clear();
    ARMATURE_RETURN_IF_ERROR(RunOnce(&last));
    times.resize(last.size());
    for (size_t i = 0; i < last.size(); ++i) times[i].push_back(1000 * last[i].seconds);
  }
  std::vector<ProfiledStep> steps;
  for (size_t i = 0; i < last.size(); ++i) steps.push_back({last[i].step, Quantile(times[i], 0.5)});
  return steps;
}

absl::Status Runner::RunOnce(std::vector<StepTime>* profile) {
  const auto allocate = [&](int index, const TensorInfo& info) -> absl::StatusOr<void*> {
    if (outputs_[index].data() == nullptr || outputs_[index].info() != info) {
      ARMATURE_ASSIGN_OR_RETURN(outputs_[index], Tensor::Allocate(info));
    }
    return outputs_[index].data();
  };
  return executor_.Run(model_, inputs_, allocate, {.pool = &pool_, .profile = profile});
}

}  // namespace armature::tool
