// Something that can run a model: the CPU, one OpenCL device, or the plain reference loops.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/tensor/observer.h"

namespace armature {

class Backend;
struct CoreKind;

struct OpenClOptions {
  // Also accept OpenCL devices that are not GPUs, such as PoCL's.
  bool any_kind = false;
  // Where compiled programs and tuning results are kept. Empty keeps nothing.
  std::filesystem::path cache_folder;
  // How long a run may take before the device counts as hung.
  std::chrono::milliseconds hang_timeout = std::chrono::seconds(10);
  std::shared_ptr<Observer> observer;
};

// A handle: copies are the same device.
class Device {
 public:
  enum class Kind { kCpu, kOpenCl, kReference };

  // With the best instruction set that the processor has and ARMATURE_ISA allows. Fails if that names none.
  static absl::StatusOr<Device> Cpu();
  // The oracle: no rewrites, no vector code, one thread.
  static Device Reference();
  // Every usable device. With none, NOT_FOUND and a message that says what to install.
  static absl::StatusOr<std::vector<Device>> OpenCl(const OpenClOptions& options = {});

  Kind kind() const { return kind_; }
  // "cpu", "opencl:0" or "reference".
  std::string name() const;
  // The instruction set ("neon", "avx2", ...) or the OpenCL device's own name.
  std::string description() const;
  // Whether ModelOptions::half_precision has any effect here.
  bool has_half_precision() const { return has_half_precision_; }

  // For the engine's own use: the CPU with tiles for another kind of core than the fastest, and the backends that are
  // asked for each node, in order.
  static absl::StatusOr<Device> CpuFor(const CoreKind& kind);
  const std::vector<std::shared_ptr<Backend>>& backends() const { return backends_; }

 private:
  Device(Kind kind, std::vector<std::shared_ptr<Backend>> backends) : kind_(kind), backends_(std::move(backends)) {}

  Kind kind_;
  bool has_half_precision_ = kind_ == Kind::kOpenCl;
  std::vector<std::shared_ptr<Backend>> backends_;
};

}  // namespace armature
