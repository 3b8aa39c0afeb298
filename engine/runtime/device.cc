#include "engine/runtime/device.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "engine/backends/cpu/cpu_backend.h"
#include "engine/backends/cpu/machine.h"
#include "engine/backends/reference/reference_backend.h"
#include "engine/tensor/mutex.h"
#include "engine/tensor/status.h"

namespace armature {

absl::StatusOr<Device> Device::Cpu() { return CpuFor(HostCoreKinds().front()); }

// Plans are cached by backend, so every handle to one device holds the same backends.
absl::StatusOr<Device> Device::CpuFor(const CoreKind& kind) {
  static struct {
    Mutex mutex;
    std::vector<std::pair<cpu::Machine, std::shared_ptr<Backend>>> backends ABSL_GUARDED_BY(mutex);
  } made;
  const char* cap = std::getenv("ARMATURE_ISA");
  const absl::StatusOr<cpu::Machine> machine = cpu::BestMachine(cap != nullptr ? cap : "", kind);
  if (!machine.ok()) return Within("ARMATURE_ISA", machine.status());
  const MutexLock lock(made.mutex);
  auto known = std::ranges::find_if(made.backends, [&](const auto& entry) { return entry.first == *machine; });
  if (known == made.backends.end()) known = made.backends.emplace(known, *machine, cpu::MakeBackend(*machine));
  Device device(Kind::kCpu, {known->second, Reference().backends()[0]});
  device.has_half_precision_ = machine->halves != nullptr;
  return device;
}

Device Device::Reference() {
  static const std::shared_ptr<Backend> backend = reference::MakeBackend();
  return Device(Kind::kReference, {backend});
}

std::string Device::name() const { return backends_[0]->name(); }

std::string Device::description() const { return backends_[0]->description(); }

}  // namespace armature
