#include "engine/host/cores.h"

#include <gmock/gmock.h>
#include <sched.h>

#include <thread>

#include "engine/host/sensors.h"
#include "tests/engine/host/mock_system.h"

namespace armature::test {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> Described(const std::vector<CoreKind>& kinds) {
  std::vector<std::string> lines;
  for (const CoreKind& kind : kinds) lines.push_back(ToString(kind));
  return lines;
}

std::vector<int> ThreadsOf(const std::vector<CoreKind>& kinds) {
  std::vector<int> threads;
  for (const CoreKind& kind : kinds) threads.push_back(kind.threads);
  return threads;
}

TEST(Cores, Pi4SharesItsSecondLevelCache) {
  EXPECT_THAT(Described(MockSystem().KindsOf({{4, 0xd08, 1024, 1800, 32, 1024, /*shares_l2=*/true}})),
              ElementsAre("4 x Cortex-A72 (cores 0-3), 32 KiB of L1 and 256 KiB of L2 each"));
}

TEST(Cores, Pi5HasOneForEachCore) {
  EXPECT_THAT(Described(MockSystem().KindsOf({{4, 0xd0b, 1024, 2400, 64, 512}})),
              ElementsAre("4 x Cortex-A76 (cores 0-3), 64 KiB of L1 and 512 KiB of L2 each"));
}

TEST(Cores, Rk3588HasTwoKindsInThreeClusters) {
  const std::vector<CoreKind> kinds = MockSystem().KindsOf(Rk3588());
  ASSERT_THAT(Described(kinds),
              ElementsAre("4 x Cortex-A76 (cores 4-7), 64 KiB of L1 and 512 KiB of L2 each",
                          "4 x Cortex-A55 (cores 0-3), 32 KiB of L1 and 128 KiB of L2 each, at 40% of the fastest"));
  EXPECT_FALSE(kinds[0].slow() || kinds[0].in_order);
  EXPECT_TRUE(kinds[1].slow() && kinds[1].in_order);
}

TEST(Cores, PhoneCountsItsMiddleCoresAsFast) {
  const std::vector<CoreKind> kinds = MockSystem().KindsOf(
      {{4, 0xd05, 290, 1804, 32, 128}, {3, 0xd0d, 872, 2419, 64, 256}, {1, 0xd0d, 1024, 2841, 64, 512}});
  ASSERT_THAT(Described(kinds),
              ElementsAre("1 x Cortex-A77 (cores 7), 64 KiB of L1 and 512 KiB of L2 each",
                          "3 x Cortex-A77 #2 (cores 4-6), 64 KiB of L1 and 256 KiB of L2 each, at 85% of the fastest",
                          "4 x Cortex-A55 (cores 0-3), 32 KiB of L1 and 128 KiB of L2 each, at 28% of the fastest"));
  EXPECT_FALSE(kinds[1].slow());
  EXPECT_TRUE(kinds[2].slow());
}

TEST(Cores, ContainerThatHidesSysfsGoesByTheModels) {
  const MockSystem system;
  const std::vector<int> cpus = system.AddCores(Rk3588());
  std::filesystem::remove_all(system.root() / "sys");
  EXPECT_THAT(Described(ReadCoreKinds(system.root(), cpus)),
              ElementsAre("4 x Cortex-A76 (cores 4-7), 64 KiB of L1 and 512 KiB of L2 each",
                          "4 x Cortex-A55 (cores 0-3), 32 KiB of L1 and 128 KiB of L2 each, at 50% of the fastest"));
  std::filesystem::remove_all(system.root() / "proc");
  EXPECT_THAT(Described(ReadCoreKinds(system.root(), cpus)),
              ElementsAre("8 x unknown core (cores 0-7), 32 KiB of L1 and 256 KiB of L2 each"));
}

TEST(Cores, KernelWithoutCapacitiesOrSizesGoesByModelsAndClocks) {
  for (const int capacity : {0, 1024}) {
    EXPECT_THAT(Described(MockSystem().KindsOf({{4, 0xd03, capacity, 1416}, {2, 0xd08, capacity, 1800}})),
                ElementsAre("2 x Cortex-A72 (cores 4-5), 32 KiB of L1 and 256 KiB of L2 each",
                            "4 x Cortex-A53 (cores 0-3), 32 KiB of L1 and 128 KiB of L2 each, at 39% of the fastest"));
  }
}

TEST(Cores, SiblingThreadsAreOneCore) {
  const MockSystem system;
  system.AddCores({{2, 0, 0, 0, 48, 2048, /*shares_l2=*/true}});
  system.Write("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0-1");
  EXPECT_EQ(ReadCoreKinds(system.root(), {0})[0].l2_bytes, 2048 << 10);
}

TEST(Cores, OnlyAllowedCoresCount) {
  const MockSystem system;
  system.AddCores(Rk3588());
  EXPECT_THAT(Described(ReadCoreKinds(system.root(), {0, 2, 3})),
              ElementsAre("3 x Cortex-A55 (cores 0,2-3), 32 KiB of L1 and 128 KiB of L2 each"));
}

TEST(Cores, ThreadsTakeTheFastestFirst) {
  const std::vector<CoreKind> kinds = MockSystem().KindsOf(Rk3588());
  EXPECT_THAT(ThreadsOf(TakeFastest(kinds, 2)), ElementsAre(2));
  EXPECT_EQ(TakeFastest(kinds, 2)[0].name, "Cortex-A76");
  EXPECT_THAT(ThreadsOf(TakeFastest(kinds, 6)), ElementsAre(4, 2));
  EXPECT_THAT(ThreadsOf(TakeFastest(kinds, 11)), ElementsAre(7, 4));
}

TEST(Cores, OfflineCoresCostThreadsOnlyWhenNoneIsSpare) {
  const MockSystem system;
  const std::vector<CoreKind> kinds = system.KindsOf(Rk3588());
  system.Write("sys/devices/system/cpu/online", "0-4,7");
  EXPECT_EQ(kinds[0].ThreadsOn(OnlineCpus(system.root())), 2);
  EXPECT_EQ(kinds[1].ThreadsOn(OnlineCpus(system.root())), 4);
  EXPECT_EQ(TakeFastest(kinds, 2)[0].ThreadsOn(OnlineCpus(system.root())), 2);
}

TEST(Cores, PinnedThreadRunsOnItsKind) {
  const int last = HostCoreKinds().front().cpus.back();
  std::thread([&] {
    PinToKind({.cpus = {last}});
    cpu_set_t set;
    ASSERT_EQ(sched_getaffinity(0, sizeof(set), &set), 0);
    EXPECT_TRUE(CPU_COUNT(&set) == 1 && CPU_ISSET(last, &set));
  }).join();
}

TEST(Sensors, ReportThrottlingWhereTheBoardDoes) {
  const MockSystem system;
  const std::vector<CoreKind> kinds = system.KindsOf(Rk3588());
  EXPECT_EQ(ReadClockLimit(kinds[0], system.root()), std::nullopt);
  EXPECT_EQ(ReadLowVoltage(system.root()), std::nullopt);
  system.Write("sys/devices/system/cpu/cpu4/cpufreq/scaling_max_freq", 2256000);
  system.Write("sys/devices/system/cpu/cpu6/cpufreq/scaling_max_freq", 1152000);
  system.Write("sys/class/hwmon/hwmon0/name", "cpu_thermal");
  system.Write("sys/class/hwmon/hwmon1/name", "rpi_volt");
  system.Write("sys/class/hwmon/hwmon1/in0_lcrit_alarm", 1);
  EXPECT_EQ(ReadClockLimit(kinds[0], system.root()), 0.5);
  EXPECT_EQ(ReadLowVoltage(system.root()), true);
}

}  // namespace
}  // namespace armature::test
