// The CPU and the OpenCL devices that the server uses, as lanes that each run one batch at a time.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/thread_pool.h"
#include "server/devices/lane.h"
#include "server/devices/qualifier.h"
#include "server/telemetry/log.h"
#include "server/telemetry/scrape.h"

namespace armature::server {

// Device 0 is always the CPU, since it stands in for any other. Device n + 1 is "opencl:n".
inline constexpr int kCpu = 0;

class DevicePool {
 public:
  enum class Choice { kAuto, kCpuOnly, kOpenClOnly, kBoth };
  struct Options {
    Choice choice = Choice::kAuto;
    int threads = 1;
    OpenClOptions opencl;
  };

  static absl::StatusOr<std::unique_ptr<DevicePool>> Create(Options options, MemoryBudget& budget, Log& log);
  ~DevicePool();

  int device_count() const { return static_cast<int>(devices_.size()); }
  const PoolDevice& device(int index) const { return devices_[index]; }
  // For any device but the CPU.
  Qualifier& qualifier(int device) { return qualifiers_[device - 1]; }
  // True if the CPU should only take what no other device can.
  bool cpu_stands_by() const { return cpu_stands_by_; }

  // The device of each lane.
  const std::vector<int>& lane_devices() const { return lane_devices_; }
  Lane& lane(int index) { return lanes_[index]; }

  void Collect(Scrape& scrape) const;

 private:
  DevicePool(const Options& options, const std::vector<Device>& devices, MemoryBudget& budget, Log& log);

  const bool cpu_stands_by_;
  ThreadPool cores_;
  std::deque<PoolDevice> devices_;
  std::deque<Lane> lanes_;
  std::vector<int> lane_devices_;
  std::optional<Reclaimer> arenas_;
  std::deque<Qualifier> qualifiers_;
};

}  // namespace armature::server
