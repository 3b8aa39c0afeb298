#include "server/devices/device_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "engine/tensor/status.h"

namespace armature::server {
namespace {

// While one queue computes, the other transfers.
constexpr int kLanesPerOpenClDevice = 2;

// A child process asks, because OpenCL never unloads a driver: PoCL's, installed but unused, would keep 60 MiB.
// The pool is made before the process has other threads, so forking is safe.
bool HasGpu(const OpenClOptions& options) {
  const pid_t child = fork();
  if (child == 0) std::_Exit(Device::OpenCl(options).ok() ? EXIT_SUCCESS : EXIT_FAILURE);
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DevicePool>> DevicePool::Create(Options options, MemoryBudget& budget, Log& log) {
  ARMATURE_ASSIGN_OR_RETURN(Device cpu, Device::Cpu());
  std::vector<Device> devices = {std::move(cpu)};
  options.opencl.any_kind = options.choice != Choice::kAuto;
  if (options.choice == Choice::kAuto && !HasGpu(options.opencl)) {
    log.Write(Severity::kInfo, "no_gpu", "no OpenCL GPU was found, so the CPU serves alone");
  } else if (options.choice != Choice::kCpuOnly) {
    ARMATURE_ASSIGN_OR_RETURN(const std::vector<Device> found, Device::OpenCl(options.opencl));
    devices.insert(devices.end(), found.begin(), found.end());
  }
  return std::unique_ptr<DevicePool>(new DevicePool(options, devices, budget, log));
}

DevicePool::DevicePool(const Options& options, const std::vector<Device>& devices, MemoryBudget& budget, Log& log)
    : cpu_stands_by_(options.choice == Choice::kOpenClOnly), cores_(options.threads) {
  for (int index = 0; index < devices.size(); ++index) {
    PoolDevice& device = devices_.emplace_back(devices[index]);
    device.lanes = index == kCpu ? options.threads : kLanesPerOpenClDevice;
    for (int i = 0; i < device.lanes; ++i) {
      lanes_.emplace_back(device, index == kCpu ? &cores_ : nullptr, budget);
      lane_devices_.push_back(index);
    }
    if (index != kCpu) qualifiers_.emplace_back(device, devices[kCpu], budget, log);
    log.Write(Severity::kInfo, "device_found", device.device.description(),
              {{"device", device.name}, {"lanes", std::to_string(device.lanes)}});
  }
  arenas_.emplace(budget, [this] {
    for (Lane& lane : lanes_) lane.ReleaseMemory();
  });
}

DevicePool::~DevicePool() = default;

void DevicePool::Collect(Scrape& scrape) const {
  scrape.Gauge("armature_build_info", "The server's version and the CPU's instruction set.",
               {{"version", ARMATURE_VERSION}, {"isa", devices_[kCpu].device.description()}}, 1);
  for (const PoolDevice& device : devices_) {
    const Scrape::Labels labels = {{"device", device.name}};
    scrape.Gauge("armature_device_up", "Whether the device is in service.", labels, device.up ? 1 : 0);
    scrape.Counter("armature_device_busy_seconds_total", "Time spent running batches, averaged over cores or queues.",
                   labels, ToSeconds(Duration(device.busy_ticks)) / device.lanes);
  }
}

}  // namespace armature::server
