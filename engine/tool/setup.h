// From the common flags to a model and a device.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/runtime/device.h"
#include "engine/runtime/model.h"
#include "engine/tool/commands.h"

namespace armature::tool {

// The engine's messages go to standard error.
absl::StatusOr<Model> LoadModel(const Options& options);

// Of any kind, GPUs first.
absl::StatusOr<std::vector<Device>> OpenClDevices(const Options& options);
// "opencl" is the first GPU, or else the first OpenCL device of any kind.
absl::StatusOr<Device> OpenDevice(const std::string& name, const Options& options);

int ThreadCount(const Options& options);
PrepareOptions Tuning(const Options& options);

// "cpu (neon)".
std::string Describe(const Device& device);

}  // namespace armature::tool
