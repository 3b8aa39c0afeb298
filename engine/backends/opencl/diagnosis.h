// Works out from the file system and the environment why OpenCL shows no device.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace armature::opencl {

// The likely causes, each with its cure; none if all looks right. `any_platform` says whether some driver loaded.
// `root` stands for "/".
std::vector<std::string> WhyNoDevice(bool any_platform, const std::filesystem::path& root = "/");

}  // namespace armature::opencl
