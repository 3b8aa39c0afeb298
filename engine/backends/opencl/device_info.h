// Finds OpenCL devices, and what about them decides how kernels are chosen.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/opencl/api.h"

namespace armature::opencl {

struct DeviceInfo {
  cl_device_id id = nullptr;
  std::string name;
  // Device, platform and driver versions: what compiled programs and timings depend on.
  std::string identity;
  bool gpu = false;
  // Local memory is hardware of its own, not a part of global memory as on Mali.
  bool fast_local_memory = false;
  // Host and device use the same memory, so mapping a buffer copies nothing.
  bool unified_memory = false;
  bool half_arithmetic = false;
  bool exact_division = false;
  // A program holds only the activations that it uses. Otherwise it has none or all, which makes fewer programs.
  bool lean_programs = false;
  int compute_units = 1;
  size_t max_group_size = 1;
  size_t local_memory_bytes = 0;
  size_t max_buffer_bytes = 0;
  // How often one work-item may go round its loops.
  int64_t max_loop_steps = std::numeric_limits<int64_t>::max();

  // About how many work-items keep the device busy.
  int64_t width() const { return int64_t{compute_units} * (gpu ? 512 : 1); }
};

// The devices that have OpenCL 1.2 and a compiler, GPUs first. With none, NOT_FOUND and the likely causes.
absl::StatusOr<std::vector<DeviceInfo>> FindDevices(bool any_kind);

}  // namespace armature::opencl
