#include "engine/backends/opencl/launcher.h"

#include <algorithm>
#include <memory>

#include "engine/tensor/status.h"

namespace armature::opencl {
namespace {

// A run that takes this many times what was expected shows that the device has slowed down.
constexpr double kSlowdown = 4;

double SecondsSince(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

absl::StatusOr<double> Duration(cl_event event) {
  cl_ulong start = 0;
  cl_ulong end = 0;
  ARMATURE_CL_CALL(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_START, sizeof(start), &start, nullptr);
  ARMATURE_CL_CALL(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_END, sizeof(end), &end, nullptr);
  return static_cast<double>(end - start) * 1e-9;
}

}  // namespace

Launcher::Launcher(cl_command_queue queue, const DeviceInfo& device, const Routine& routine, Timing timing)
    : queue_(queue),
      device_(device),
      routine_(routine),
      timing_(timing),
      known_(routine.pace->rates()),
      call_seconds_(timing == Timing::kNone ? 0 : routine.calls.size()) {}

absl::Status Launcher::Enqueue(absl::Span<const Owned<cl_kernel>> kernels) {
  // Keeps the upload out of the first timing.
  if (!known_ || timing_ == Timing::kWallClock) ARMATURE_CL_CALL(clFinish, queue_);
  for (size_t call = 0; call < kernels.size(); ++call) {
    cl_kernel kernel = kernels[call].get();
    const Clock::time_point start = Clock::now();
    ARMATURE_RETURN_IF_ERROR(known_ ? EnqueuePaced(call, kernel) : EnqueueMeasuring(call, kernel));
    if (timing_ == Timing::kWallClock) {
      ARMATURE_CL_CALL(clFinish, queue_);
      call_seconds_[call] = SecondsSince(start);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> Launcher::Finish() {
  if (!known_) {
    routine_.pace->Set(std::make_shared<const std::vector<Rate>>(std::move(measured_)));
  } else if (SecondsSince(start_) > kSlowdown * std::max(expected_seconds_, kPieceSeconds)) {
    routine_.pace->Set(nullptr);
  }
  if (timing_ == Timing::kTimestamps) ARMATURE_CL_CALL(clFinish, queue_);
  for (const auto& [call, event] : call_events_) {
    ARMATURE_ASSIGN_OR_RETURN(const double seconds, Duration(event.get()));
    call_seconds_[call] += seconds;
  }
  return std::move(call_seconds_);
}

absl::Status Launcher::EnqueueMeasuring(size_t call, cl_kernel kernel) {
  Rate& rate = measured_.emplace_back(device_.compute_units);
  const size_t all = routine_.calls[call].launch.groups;
  for (size_t first = 0; first < all;) {
    const size_t groups = std::min(rate.piece_groups(), all - first);
    const Clock::time_point start = Clock::now();
    ARMATURE_RETURN_IF_ERROR(EnqueuePiece(call, kernel, first, groups));
    ARMATURE_CL_CALL(clFinish, queue_);
    rate.Learn(groups, SecondsSince(start));
    first += groups;
  }
  return absl::OkStatus();
}

absl::Status Launcher::EnqueuePaced(size_t call, cl_kernel kernel) {
  const Rate& rate = (*known_)[call];
  const size_t all = routine_.calls[call].launch.groups;
  for (size_t first = 0; first < all; first += rate.piece_groups()) {
    const size_t groups = std::min(rate.piece_groups(), all - first);
    const double seconds = rate.Seconds(groups);
    // A driver may make one job of all that it is given at once.
    if (unflushed_seconds_ + seconds > kPieceSeconds) {
      ARMATURE_CL_CALL(clFlush, queue_);
      unflushed_seconds_ = 0;
    }
    ARMATURE_RETURN_IF_ERROR(EnqueuePiece(call, kernel, first, groups));
    unflushed_seconds_ += seconds;
    expected_seconds_ += seconds;
  }
  return absl::OkStatus();
}

// Not a global offset, which get_group_id ignores and for which some drivers compile the kernel again.
absl::Status Launcher::EnqueuePiece(size_t call, cl_kernel kernel, size_t first_group, size_t groups) {
  const auto first = static_cast<cl_int>(first_group);
  ARMATURE_CL_CALL(clSetKernelArg, kernel, kFirstGroupArgument, sizeof(first), &first);
  const size_t group_size = routine_.calls[call].launch.group_size;
  const size_t items = groups * group_size;
  cl_event event = nullptr;
  ARMATURE_CL_CALL(clEnqueueNDRangeKernel, queue_, kernel, 1, nullptr, &items, &group_size, 0, nullptr,
                   timing_ == Timing::kTimestamps ? &event : nullptr);
  if (event != nullptr) call_events_.emplace_back(call, event);
  return absl::OkStatus();
}

}  // namespace armature::opencl
