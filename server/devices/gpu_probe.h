// Finds out whether there is a GPU, without loading a driver into the server. OpenCL never unloads one (PoCL's,
// installed but unused, would keep 60 MiB), and neither its loader nor Mesa looks for devices a second time.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace armature::server {

// Started with only this argument, the server must call RunGpuProbe.
inline constexpr std::string_view kGpuProbeFlag = "--probe-gpu";
[[noreturn]] void RunGpuProbe();

// Starts this program again as a probe. OK, or why there is no GPU.
absl::Status ProbeGpu();

// Changes when a GPU's device node or a driver's .icd file comes, goes or gets other permissions.
std::string GpuFileStamps();

}  // namespace armature::server
