// The CPU and the OpenCL devices that the server uses, as lanes that each run one batch at a time.
#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/thread_pool.h"
#include "engine/tensor/mutex.h"
#include "server/devices/lane.h"
#include "server/devices/qualifier.h"
#include "server/telemetry/log.h"
#include "server/telemetry/scrape.h"

namespace armature::server {

// Devices are the kinds of CPU core, fastest first, and then the OpenCL devices. This is the fastest kind.
inline constexpr int kCpu = 0;

// Thread-safe. Devices may be added, but never go or change their numbers.
class DevicePool {
 public:
  enum class Choice { kAuto, kCpuOnly, kOpenClOnly, kBoth };
  struct Options {
    Choice choice = Choice::kAuto;
    int threads = 1;
    OpenClOptions opencl;
    // With kAuto, OpenCL is loaded only once this has said that there is a GPU.
    std::function<absl::Status()> probe_gpu;
    std::vector<CoreKind> cores = HostCoreKinds();
    std::filesystem::path root = "/";  // Where sys is found.
  };

  static absl::StatusOr<std::unique_ptr<DevicePool>> Create(Options options, MemoryBudget& budget, Log& log);
  ~DevicePool();

  int device_count() const;
  int gpu_count() const { return device_count() - kinds_; }
  const PoolDevice& device(int index) const;
  Lane& lane(int device, int index);
  // For an OpenCL device.
  Qualifier& qualifier(int device);
  // True if the CPU should only take what no other device can.
  bool cpu_stands_by() const { return options_.choice == Choice::kOpenClOnly; }

  // Notices cores that have gone offline or come back, and a GPU that has appeared. True if there was a change.
  bool LookAgain();
  // From now on a thread of the pool's own calls LookAgain every few seconds, and `changed` when that is true.
  void Watch(std::function<void()> changed);

  void Collect(Scrape& scrape) const;

 private:
  DevicePool(Options options, MemoryBudget& budget, Log& log);
  void AddLanes(PoolDevice& device) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AddCpus();
  absl::Status AddGpus();
  bool LookForGpu();
  bool FollowCores();
  void ReleaseArenas();

  const Options options_;
  const int kinds_;
  MemoryBudget& budget_;
  Log& log_;
  ThreadPool cores_;

  // What the last look saw, and what the last probe did.
  std::vector<int> online_;
  std::string gpu_files_;
  std::string probed_gpu_files_;

  // Guards the containers, but not their elements, which stay where they are.
  mutable Mutex mutex_;
  std::deque<PoolDevice> devices_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::deque<Lane>> lanes_ ABSL_GUARDED_BY(mutex_);
  const Reclaimer arenas_;
  std::map<int, Qualifier> qualifiers_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  Condition stop_;
  std::thread watcher_;
};

}  // namespace armature::server
