#include "engine/backends/opencl/context.h"

#include <utility>

#include "engine/tensor/status.h"
#include "kernels/opencl/sources.h"

namespace armature::opencl {
namespace {

std::string BuildLog(cl_program program, cl_device_id device) {
  size_t size = 0;
  clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
  std::string log(size, '\0');
  clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
  return log.c_str();
}

absl::StatusOr<std::string> Binary(cl_program program) {
  size_t size = 0;
  ARMATURE_CL_CALL(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr);
  std::string binary(size, '\0');
  char* place = binary.data();
  ARMATURE_CL_CALL(clGetProgramInfo, program, CL_PROGRAM_BINARIES, sizeof(place), &place, nullptr);
  return binary;
}

}  // namespace

Context::Context(DeviceInfo device, Owned<cl_context> handle, DiskCache cache, std::shared_ptr<Observer> observer)
    : device_(std::move(device)),
      handle_(std::move(handle)),
      cache_(std::move(cache)),
      observer_(std::move(observer)) {}

absl::StatusOr<Owned<cl_kernel>> Context::MakeKernel(const KernelSource& source) {
  MutexLock table_lock(mutex_);
  Slot& slot = programs_[source.file + source.macros];
  table_lock.Unlock();
  const MutexLock lock(slot.mutex);
  if (!slot.program) {
    ARMATURE_ASSIGN_OR_RETURN(slot.program, Build(source));
  }
  return ARMATURE_CL_CREATE(clCreateKernel, slot.program.get(), source.function.c_str());
}

absl::StatusOr<bool> Context::Fits(const Launch& launch) {
  ARMATURE_ASSIGN_OR_RETURN(const Owned<cl_kernel> kernel, MakeKernel(launch.source));
  size_t max_group_size = 0;
  cl_ulong own_local_bytes = 0;
  ARMATURE_CL_CALL(clGetKernelWorkGroupInfo, kernel.get(), device_.id, CL_KERNEL_WORK_GROUP_SIZE,
                   sizeof(max_group_size), &max_group_size, nullptr);
  ARMATURE_CL_CALL(clGetKernelWorkGroupInfo, kernel.get(), device_.id, CL_KERNEL_LOCAL_MEM_SIZE,
                   sizeof(own_local_bytes), &own_local_bytes, nullptr);
  return launch.group_size <= max_group_size && own_local_bytes + launch.local_bytes <= device_.local_memory_bytes;
}

absl::StatusOr<Owned<cl_mem>> Context::MakeBuffer(cl_mem_flags flags, size_t bytes, const void* contents) const {
  if (contents != nullptr) flags |= CL_MEM_COPY_HOST_PTR;
  return ARMATURE_CL_CREATE(clCreateBuffer, handle(), flags, bytes, const_cast<void*>(contents));
}

absl::StatusOr<Owned<cl_command_queue>> Context::MakeCommandQueue(cl_command_queue_properties properties) const {
  return ARMATURE_CL_CREATE(clCreateCommandQueue, handle(), device_.id, properties);
}

std::optional<std::string> Context::ReadCache(std::string_view key, const char* extension) const {
  return cache_.Read(CacheName(key, extension));
}

void Context::WriteCache(std::string_view key, const char* extension, std::string_view contents) {
  const absl::Status status = cache_.Write(CacheName(key, extension), contents);
  if (!status.ok() && !reported_cache_.exchange(true)) {
    Report(Severity::kWarning, "opencl_cache_unwritable",
           absl::StrCat("the next start will compile and tune again: ", status.message()));
  }
}

void Context::Report(Severity severity, std::string_view event, std::string_view message) const {
  if (observer_ && observer_->Wants(severity)) observer_->Report(severity, event, message);
}

std::string Context::CacheName(std::string_view key, const char* extension) const {
  return Digest(std::string(key).append(device_.identity)) + extension;
}

absl::StatusOr<Owned<cl_program>> Context::Build(const KernelSource& source) {
  // Ties in quantization go to even only if the division is exact.
  const std::string options = absl::StrCat(
      "-cl-std=CL1.2 -w", device_.exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "", source.macros);
  const std::string_view text = Source(source.file);
  const std::string key = std::string(text).append(options);
  if (const std::optional<std::string> binary = ReadCache(key, ".program")) {
    if (auto program = BuildFromBinary(*binary, options); program.ok()) return program;
  }
  Report(Severity::kDebug, "opencl_compile", absl::StrCat("compiling ", source.file, source.macros));
  absl::StatusOr<Owned<cl_program>> program = BuildFromText(text, options);
  if (!program.ok()) return Within(source.file + source.macros, program.status());
  if (cache_.enabled()) {
    if (const auto binary = Binary(program->get()); binary.ok()) WriteCache(key, ".program", *binary);
  }
  return program;
}

absl::StatusOr<Owned<cl_program>> Context::BuildFromBinary(const std::string& binary,
                                                           const std::string& options) const {
  const size_t size = binary.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  ARMATURE_ASSIGN_OR_RETURN(Owned<cl_program> program, ARMATURE_CL_CREATE(clCreateProgramWithBinary, handle(), 1,
                                                                          &device_.id, &size, &bytes, nullptr));
  ARMATURE_CL_CALL(clBuildProgram, program.get(), 1, &device_.id, options.c_str(), nullptr, nullptr);
  return program;
}

absl::StatusOr<Owned<cl_program>> Context::BuildFromText(std::string_view text, const std::string& options) const {
  const size_t size = text.size();
  const char* characters = text.data();
  ARMATURE_ASSIGN_OR_RETURN(Owned<cl_program> program,
                            ARMATURE_CL_CREATE(clCreateProgramWithSource, handle(), 1, &characters, &size));
  const absl::Status built =
      Check("clBuildProgram", clBuildProgram(program.get(), 1, &device_.id, options.c_str(), nullptr, nullptr));
  if (!built.ok())
    return absl::UnavailableError(absl::StrCat(built.message(), ": ", BuildLog(program.get(), device_.id)));
  return program;
}

}  // namespace armature::opencl
