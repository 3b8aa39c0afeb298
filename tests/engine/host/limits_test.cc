#include "engine/host/limits.h"

#include <map>
#include <string>

#include "tests/engine/host/mock_system.h"

namespace armature {
namespace {

// The limit in a file system that holds just these files under sys/fs/cgroup.
std::optional<double> LimitWith(const std::string& memberships, const std::map<std::string, std::string>& files) {
  const test::MockSystem system;
  system.Write("proc/self/cgroup", memberships);
  for (const auto& [name, text] : files) system.Write("sys/fs/cgroup/" + name, text);
  return CgroupCpuLimit(system.root());
}

TEST(CpuQuota, Version2TakesTheTightestOfAGroupAndItsParents) {
  EXPECT_EQ(LimitWith("0::/", {{"cpu.max", "150000 100000"}}), 1.5);
  EXPECT_EQ(LimitWith("0::/pod/app", {{"pod/cpu.max", "200000 100000"}, {"pod/app/cpu.max", "400000 100000"}}), 2);
  EXPECT_EQ(LimitWith("0::/pod", {{"pod/cpu.max", "max 100000"}}), std::nullopt);
}

TEST(CpuQuota, Version1IsFoundWhereTheContainerMountsItsOwnGroup) {
  const std::string memberships = "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc";
  EXPECT_EQ(LimitWith(memberships, {{"cpu/cpu.cfs_quota_us", "50000"}, {"cpu/cpu.cfs_period_us", "100000"}}), 0.5);
  EXPECT_EQ(LimitWith(memberships, {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
            std::nullopt);
}

}  // namespace
}  // namespace armature
