#include "engine/host/limits.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"

namespace armature {
namespace {

// The folders of this process' groups under `controller`, and of all groups above them.
std::vector<std::filesystem::path> ControlGroups(const std::filesystem::path& root, const std::string& controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // "id:controllers:path", with no controllers in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (fields[1].empty() ? "" : controller);
    // In a container the path may be the host's while the mount is the group itself, which the last round gives.
    for (auto group = std::filesystem::path(fields[2]).relative_path();; group = group.parent_path()) {
      folders.push_back(mount / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

}  // namespace

std::optional<double> CgroupCpuLimit(const std::filesystem::path& root) {
  std::optional<double> tightest;
  for (const std::filesystem::path& group : ControlGroups(root, "cpu")) {
    // No limit is "max" in version 2, which does not read as a number, and -1 in version 1.
    double quota = 0;
    double period = 0;
    if (std::ifstream both(group / "cpu.max"); both) {
      both >> quota >> period;
    } else {
      std::ifstream(group / "cpu.cfs_quota_us") >> quota;
      std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) tightest = std::min(quota / period, tightest.value_or(quota / period));
  }
  return tightest;
}

size_t MemoryLimit(const std::filesystem::path& root) {
  size_t tightest = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  for (const std::filesystem::path& group : ControlGroups(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (size_t bytes = 0; std::ifstream(group / file) >> bytes) tightest = std::min(tightest, bytes);
    }
  }
  return tightest;
}

}  // namespace armature
