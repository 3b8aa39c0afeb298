#include "engine/backends/opencl/device_info.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/backends/opencl/diagnosis.h"

namespace armature::opencl {
namespace {

// No cutting makes a launch shorter than one work-item. On a Mali, at some 300 cycles a step, this many take tens of
// milliseconds. Mesa's llvmpipe leaves a kernel's loops without a word after 65535 steps in all.
constexpr int64_t kShortLoopSteps = 60'000;

// A query that fails gives zero or nothing, which reads as "the device cannot".
template <typename T>
T Number(cl_device_id device, cl_device_info what) {
  T value{};
  clGetDeviceInfo(device, what, sizeof(T), &value, nullptr);
  return value;
}

std::string Text(cl_device_id device, cl_device_info what) {
  size_t size = 0;
  clGetDeviceInfo(device, what, 0, nullptr, &size);
  std::string text(size, '\0');
  clGetDeviceInfo(device, what, size, text.data(), nullptr);
  return text.c_str();
}

bool IsUsable(cl_device_id device) {
  const std::string version = Text(device, CL_DEVICE_VERSION);
  return Number<cl_bool>(device, CL_DEVICE_AVAILABLE) && Number<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) &&
         !absl::StartsWith(version, "OpenCL 1.0") && !absl::StartsWith(version, "OpenCL 1.1");
}

DeviceInfo Describe(cl_device_id device) {
  const std::string name = Text(device, CL_DEVICE_NAME);
  DeviceInfo info{
      .id = device,
      .name = name,
      .identity = absl::StrCat(name, "; ", Text(device, CL_DEVICE_VERSION), "; ", Text(device, CL_DRIVER_VERSION)),
      .gpu = (Number<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0,
      .fast_local_memory = Number<cl_device_local_mem_type>(device, CL_DEVICE_LOCAL_MEM_TYPE) == CL_LOCAL,
      .unified_memory = Number<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0,
      .half_arithmetic = absl::StrContains(Text(device, CL_DEVICE_EXTENSIONS), "cl_khr_fp16"),
      .exact_division =
          (Number<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0,
      .compute_units = std::max<int>(1, Number<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS)),
      .max_group_size = std::max<size_t>(1, Number<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE)),
      .local_memory_bytes = Number<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE),
      .max_buffer_bytes = Number<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
  };
  const bool is_llvmpipe = name.starts_with("llvmpipe");
  info.lean_programs = info.gpu || is_llvmpipe;
  if ((info.gpu && info.unified_memory) || is_llvmpipe) info.max_loop_steps = kShortLoopSteps;
  return info;
}

// The loader reports an empty list as an error.
std::vector<cl_platform_id> AllPlatforms() {
  cl_uint count = 0;
  if (clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS) return {};
  std::vector<cl_platform_id> platforms(count);
  if (clGetPlatformIDs(count, platforms.data(), nullptr) != CL_SUCCESS) return {};
  return platforms;
}

// One broken platform must not hide the others.
std::vector<cl_device_id> AllDevices(const std::vector<cl_platform_id>& platforms) {
  std::vector<cl_device_id> all;
  for (cl_platform_id platform : platforms) {
    cl_uint count = 0;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    std::vector<cl_device_id> devices(count);
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, devices.data(), nullptr) != CL_SUCCESS) continue;
    all.insert(all.end(), devices.begin(), devices.end());
  }
  return all;
}

}  // namespace

absl::StatusOr<std::vector<DeviceInfo>> FindDevices(bool any_kind) {
  const std::vector<cl_platform_id> platforms = AllPlatforms();
  std::vector<DeviceInfo> found;
  std::vector<std::string> passed_over;
  for (cl_device_id device : AllDevices(platforms)) {
    DeviceInfo info = Describe(device);
    if (!IsUsable(device)) {
      passed_over.push_back(info.name + " is unavailable, has no compiler, or is older than OpenCL 1.2");
    } else if (!info.gpu && !any_kind) {
      passed_over.push_back(info.name + " is not a GPU");
    } else {
      found.push_back(std::move(info));
    }
  }
  if (found.empty()) {
    std::vector<std::string> parts = WhyNoDevice(!platforms.empty());
    parts.insert(parts.begin(), absl::StrCat("found no OpenCL 1.2 ", any_kind ? "device" : "GPU"));
    parts.insert(parts.end(), passed_over.begin(), passed_over.end());
    if (any_kind) parts.emplace_back("pocl-opencl-icd would run OpenCL on the CPU");
    return absl::NotFoundError(absl::StrJoin(parts, "; "));
  }
  std::stable_partition(found.begin(), found.end(), [](const DeviceInfo& info) { return info.gpu; });
  return found;
}

}  // namespace armature::opencl
