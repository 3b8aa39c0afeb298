// The processor's cores, sorted into kinds. `root` stands for "/", where proc and sys are found.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace armature {

// Cores that take more than this many times as long as the fastest are not treated as their equals.
inline constexpr double kMostSlownessOfEquals = 1.4;

// Cores of one model, with the same caches and nearly the same speed.
struct CoreKind {
  std::string name;  // Unique among a machine's kinds.
  std::vector<int> cpus;
  // How many of them to keep busy. Threads may run on any of `cpus`.
  int threads = 0;
  double speed = 1;  // Against the fastest kind.
  bool in_order = false;
  // One core's share.
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;

  bool slow() const { return speed * kMostSlownessOfEquals < 1; }
  // `threads`, less those that are left without a core when only `online` work.
  int ThreadsOn(const std::vector<int>& online) const;
};

// The kinds of `cpus`, fastest first, with a thread for each core.
std::vector<CoreKind> ReadCoreKinds(const std::filesystem::path& root, const std::vector<int>& cpus);
// The same for the cores that this process could use when it first asked.
const std::vector<CoreKind>& HostCoreKinds();

// The kinds that `threads` threads use, fastest first. Threads beyond the number of cores are spread over all kinds.
std::vector<CoreKind> TakeFastest(std::vector<CoreKind> kinds, int threads);

// Empty if the system does not say.
std::vector<int> OnlineCpus(const std::filesystem::path& root = "/");

// Keeps `thread` on the kind's cores. Does nothing if none of them can be used.
void PinToKind(const CoreKind& kind, pthread_t thread = pthread_self());

// "0-3,6", as the kernel writes such lists.
std::string FormatCpuList(const std::vector<int>& cpus);
// "4 x Cortex-A76 (cores 4-7), 64 KiB of L1 and 512 KiB of L2 each", and the speed of any kind but the fastest.
std::string ToString(const CoreKind& kind);

}  // namespace armature
