#include "server/devices/device_pool.h"

#include <algorithm>
#include <utility>

#include "engine/backends/team.h"
#include "engine/host/sensors.h"
#include "engine/tensor/status.h"
#include "server/devices/gpu_probe.h"

namespace armature::server {
namespace {

// While one queue computes, the other transfers.
constexpr int kLanesPerOpenClDevice = 2;
constexpr Duration kBetweenLooks = std::chrono::seconds(2);

void CollectKind(Scrape& scrape, const PoolDevice& device, const std::filesystem::path& root) {
  const Scrape::Labels labels = {{"kind", Printable(device.cores->name)}};
  scrape.Gauge("armature_cpu_threads", "Compute threads that have a core of this kind.", labels, device.working_lanes);
  scrape.Gauge("armature_cpu_speed_ratio", "A core's rated speed, over the fastest kind's.", labels,
               device.cores->speed);
  scrape.Counter("armature_cpu_busy_seconds_total", "Time spent running batches, averaged over the kind's threads.",
                 labels, ToSeconds(Duration(device.busy_ticks)) / device.lanes);
  if (const std::optional<double> limit = ReadClockLimit(*device.cores, root)) {
    scrape.Gauge("armature_cpu_clock_limit_ratio", "The highest clock now allowed, over the highest there is.", labels,
                 *limit);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<DevicePool>> DevicePool::Create(Options options, MemoryBudget& budget, Log& log) {
  const Choice choice = options.choice;
  options.opencl.any_kind = choice != Choice::kAuto;
  std::unique_ptr<DevicePool> pool(new DevicePool(std::move(options), budget, log));
  ARMATURE_RETURN_IF_ERROR(pool->AddCpus());
  if (choice == Choice::kAuto) {
    pool->LookForGpu();
  } else if (choice != Choice::kCpuOnly) {
    ARMATURE_RETURN_IF_ERROR(pool->AddGpus());
  }
  return pool;
}

DevicePool::DevicePool(Options options, MemoryBudget& budget, Log& log)
    : options_(std::move(options)),
      kinds_(static_cast<int>(TakeFastest(options_.cores, options_.threads).size())),
      budget_(budget),
      log_(log),
      cores_(std::make_unique<Team>(options_.cores, options_.threads)),
      online_(OnlineCpus(options_.root)),
      gpu_files_(GpuFileStamps()),
      arenas_(budget, [this] { ReleaseArenas(); }) {}

DevicePool::~DevicePool() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  stop_.NotifyOne();
  if (watcher_.joinable()) watcher_.join();
}

int DevicePool::device_count() const {
  const MutexLock lock(mutex_);
  return static_cast<int>(devices_.size());
}

const PoolDevice& DevicePool::device(int index) const {
  const MutexLock lock(mutex_);
  return devices_[index];
}

Lane& DevicePool::lane(int device, int index) {
  const MutexLock lock(mutex_);
  return lanes_[device][index];
}

Qualifier& DevicePool::qualifier(int device) {
  const MutexLock lock(mutex_);
  return qualifiers_.at(device);
}

void DevicePool::AddLanes(PoolDevice& device) {
  std::deque<Lane>& lanes = lanes_.emplace_back();
  for (int i = 0; i < device.lanes; ++i) lanes.emplace_back(device, device.cores ? &cores_ : nullptr, budget_);
  const std::string description = device.device.description();
  log_.Write(Severity::kInfo, "device_found",
             device.cores ? absl::StrCat(description, " on ", ToString(*device.cores)) : description,
             {{"device", device.name},
              {"kind", device.cores ? device.cores->name : ""},
              {"lanes", std::to_string(device.lanes)}});
}

absl::Status DevicePool::AddCpus() {
  const MutexLock lock(mutex_);
  for (const CoreKind& kind : TakeFastest(options_.cores, options_.threads)) {
    ARMATURE_ASSIGN_OR_RETURN(Device cpu, Device::CpuFor(kind));
    AddLanes(devices_.emplace_back(std::move(cpu), kind));
    // Among equal cores the kernel places threads best.
    if (options_.cores.size() > 1) ++devices_.back().pinnings;
  }
  return absl::OkStatus();
}

absl::Status DevicePool::AddGpus() {
  ARMATURE_ASSIGN_OR_RETURN(const std::vector<Device> found, Device::OpenCl(options_.opencl));
  const MutexLock lock(mutex_);
  for (int number = 0; number < found.size(); ++number) {
    AddLanes(devices_.emplace_back(found[number], number, kLanesPerOpenClDevice));
    qualifiers_.try_emplace(kinds_ + number, devices_.back(), devices_[kCpu].device, budget_, log_);
  }
  return absl::OkStatus();
}

bool DevicePool::LookForGpu() {
  if (!options_.probe_gpu) return false;
  probed_gpu_files_ = gpu_files_;
  absl::Status status = options_.probe_gpu();
  if (status.ok()) status = AddGpus();
  if (!status.ok()) log_.Write(Severity::kInfo, "no_gpu", absl::StrCat("the CPU serves alone: ", status.message()));
  return status.ok();
}

bool DevicePool::FollowCores() {
  const std::vector<int> online = OnlineCpus(options_.root);
  if (online == online_) return false;
  online_ = online;
  const MutexLock lock(mutex_);
  const auto works = [&](const PoolDevice& device) { return device.cores && device.cores->ThreadsOn(online) > 0; };
  // If not, the list could not be read or the kernel has moved the process to other cores.
  if (std::ranges::none_of(devices_, works)) return false;
  cores_.team().SetOnline(online);
  for (int index = 0; index < kinds_; ++index) {
    PoolDevice& device = devices_[index];
    if (device.pinnings > 0) ++device.pinnings;
    const int lanes = device.cores->ThreadsOn(online);
    if (device.working_lanes.exchange(lanes) == lanes) continue;
    log_.Write(lanes < device.lanes ? Severity::kWarning : Severity::kInfo, "cores_changed",
               absl::StrCat("cores ", FormatCpuList(online), " are online"),
               {{"device", device.name}, {"kind", device.cores->name}, {"lanes", std::to_string(lanes)}});
  }
  return true;
}

bool DevicePool::LookAgain() {
  const bool cores_changed = FollowCores();
  if (options_.choice != Choice::kAuto || gpu_count() > 0) return cores_changed;
  // A node gets its permissions, and an .icd file its library, a moment after it appears.
  const std::string before = std::exchange(gpu_files_, GpuFileStamps());
  return (gpu_files_ == before && gpu_files_ != probed_gpu_files_ && LookForGpu()) || cores_changed;
}

void DevicePool::Watch(std::function<void()> changed) {
  watcher_ = std::thread([this, changed = std::move(changed)] {
    MutexLock lock(mutex_);
    while (!stopping_) {
      if (stop_.WaitUntil(mutex_, Clock::now() + kBetweenLooks)) continue;
      lock.Unlock();
      if (LookAgain()) changed();
      lock.Lock();
    }
  });
}

void DevicePool::ReleaseArenas() {
  for (int index = 0; index < device_count(); ++index) {
    for (int i = 0; i < device(index).lanes; ++i) lane(index, i).ReleaseMemory();
  }
}

void DevicePool::Collect(Scrape& scrape) const {
  scrape.Gauge("armature_build_info", "The server's version and the CPU's instruction set.",
               {{"version", ARMATURE_VERSION}, {"isa", device(kCpu).device.description()}}, 1);
  struct Sum {
    bool up = false;
    int lanes = 0;
    Duration busy{};
  };
  std::map<std::string, Sum> by_name;
  for (int index = 0; index < device_count(); ++index) {
    const PoolDevice& each = device(index);
    Sum& sum = by_name[each.name];
    sum = {sum.up || each.up(), sum.lanes + each.lanes, sum.busy + Duration(each.busy_ticks)};
    if (each.cores) CollectKind(scrape, each, options_.root);
  }
  for (const auto& [name, sum] : by_name) {
    scrape.Gauge("armature_device_up", "Whether the device is in service.", {{"device", name}}, sum.up ? 1 : 0);
    scrape.Counter("armature_device_busy_seconds_total", "Time spent running batches, averaged over cores or queues.",
                   {{"device", name}}, ToSeconds(sum.busy) / sum.lanes);
  }
}

}  // namespace armature::server
