// A device of the pool, with the state that its lanes and its qualifier share.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <utility>

#include "engine/host/cores.h"
#include "engine/runtime/device.h"
#include "server/telemetry/clock.h"

namespace armature::server {

// One kind of CPU core, or an OpenCL device.
struct PoolDevice {
  PoolDevice(Device cpu, const CoreKind& kind) : device(std::move(cpu)), cores(kind), lanes(kind.threads) {}
  PoolDevice(Device opencl, int number, int queues) : device(std::move(opencl)), gpu(number), lanes(queues) {}

  const Device device;
  const std::string name = device.name();  // "cpu" for every kind.
  const std::optional<CoreKind> cores;
  const std::optional<int> gpu;  // As instance_group counts them.
  const int lanes;

  // Fewer than `lanes` while cores are offline, and none after a fault.
  std::atomic<int> working_lanes = lanes;
  bool up() const { return working_lanes > 0; }
  // Rises whenever the lanes' threads should pin themselves to `cores`.
  std::atomic<int> pinnings = 0;
  // Rises with each fault, after which executors made earlier are not to be trusted.
  std::atomic<int> faults = 0;
  // Summed over the lanes.
  std::atomic<Duration::rep> busy_ticks = 0;
};

}  // namespace armature::server
