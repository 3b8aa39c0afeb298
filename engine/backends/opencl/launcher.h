// Enqueues the kernels of one run in short pieces, and times them.
#pragma once

#include <chrono>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/backends/opencl/device_info.h"
#include "engine/backends/opencl/routine.h"

namespace armature::opencl {

// The arguments that every kernel starts with, PIECE in kernels/opencl/prelude.cl.
enum PieceArgument : cl_uint { kFirstGroupArgument, kTallyArgument, kPieceArguments };

// Serves one run. A routine's first run waits for each piece, to learn its pace; later ones only flush.
class Launcher {
 public:
  // kTimestamps needs a profiling queue. kWallClock waits for each step, and so includes the driver's latency.
  enum class Timing { kNone, kTimestamps, kWallClock };

  // All must outlive it.
  Launcher(cl_command_queue queue, const DeviceInfo& device, const Routine& routine, Timing timing);

  // `kernels` has one for each call, with all arguments set but the first group.
  absl::Status Enqueue(absl::Span<const Owned<cl_kernel>> kernels);
  // Once the device is done. Updates the routine's pace, and returns each call's time if the run was timed.
  absl::StatusOr<std::vector<double>> Finish();

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status EnqueueMeasuring(size_t call, cl_kernel kernel);
  absl::Status EnqueuePaced(size_t call, cl_kernel kernel);
  absl::Status EnqueuePiece(size_t call, cl_kernel kernel, size_t first_group, size_t groups);

  cl_command_queue queue_;
  const DeviceInfo& device_;
  const Routine& routine_;
  const Timing timing_;
  const Pace::Rates known_;
  const Clock::time_point start_ = Clock::now();
  std::vector<Rate> measured_;
  // As the known rates have them.
  double expected_seconds_ = 0;
  double unflushed_seconds_ = 0;
  std::vector<double> call_seconds_;
  std::vector<std::pair<size_t, Owned<cl_event>>> call_events_;
};

}  // namespace armature::opencl
