// One device's OpenCL context, with the programs that were built for it.
#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/backends/opencl/api.h"
#include "engine/backends/opencl/device_info.h"
#include "engine/backends/opencl/disk_cache.h"
#include "engine/backends/opencl/schedule.h"
#include "engine/tensor/mutex.h"
#include "engine/tensor/observer.h"

namespace armature::opencl {

// Thread-safe.
class Context {
 public:
  Context(DeviceInfo device, Owned<cl_context> handle, DiskCache cache, std::shared_ptr<Observer> observer);

  const DeviceInfo& device() const { return device_; }
  cl_context handle() const { return handle_.get(); }

  // A new kernel object. Its program is built once, from the disk cache if that has it.
  absl::StatusOr<Owned<cl_kernel>> MakeKernel(const KernelSource& source);
  // Whether the device can run the launch: its limits differ from kernel to kernel. Builds the program.
  absl::StatusOr<bool> Fits(const Launch& launch);
  // `contents` may be null.
  absl::StatusOr<Owned<cl_mem>> MakeBuffer(cl_mem_flags flags, size_t bytes, const void* contents = nullptr) const;
  absl::StatusOr<Owned<cl_command_queue>> MakeCommandQueue(cl_command_queue_properties properties) const;

  // The disk cache, for this device and driver. A failure to write is reported once, and otherwise ignored.
  std::optional<std::string> ReadCache(std::string_view key, const char* extension) const;
  void WriteCache(std::string_view key, const char* extension, std::string_view contents);

  void Report(Severity severity, std::string_view event, std::string_view message) const;

 private:
  // Has a lock of its own, so that a slow build holds up only those who need that program.
  struct Slot {
    Mutex mutex;
    Owned<cl_program> program ABSL_GUARDED_BY(mutex);
  };

  absl::StatusOr<Owned<cl_program>> Build(const KernelSource& source);
  absl::StatusOr<Owned<cl_program>> BuildFromBinary(const std::string& binary, const std::string& options) const;
  absl::StatusOr<Owned<cl_program>> BuildFromText(std::string_view text, const std::string& options) const;
  std::string CacheName(std::string_view key, const char* extension) const;

  const DeviceInfo device_;
  const Owned<cl_context> handle_;
  const DiskCache cache_;
  const std::shared_ptr<Observer> observer_;
  std::atomic<bool> reported_cache_ = false;
  Mutex mutex_;
  std::map<std::string, Slot> programs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace armature::opencl
