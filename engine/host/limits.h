// The limits that control groups put on this process. `root` stands for "/", where proc and sys are found.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace armature {

// In cores: the tightest quota of this process' control group and those above it, in version 1 or 2.
std::optional<double> CgroupCpuLimit(const std::filesystem::path& root = "/");

// In bytes: the tightest memory limit of those groups, or else the size of RAM.
size_t MemoryLimit(const std::filesystem::path& root = "/");

}  // namespace armature
