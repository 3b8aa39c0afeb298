// Turns the engine's descriptions into what kernels are told, and a kernel into the ways to launch it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/opencl/device_info.h"
#include "engine/backends/opencl/schedule.h"
#include "engine/ops/activation.h"
#include "engine/tensor/tensor_info.h"
#include "kernels/opencl/params.h"

namespace armature::opencl {

// Kernels index with 32 bits. Staying below this leaves them room to step past an end.
inline constexpr int64_t kMaxIndex = int64_t{1} << 30;

// For a number that is known to be below kMaxIndex.
constexpr int Int(int64_t number) { return static_cast<int>(number); }
constexpr int DivideUp(int64_t count, int64_t size) { return Int((count + size - 1) / size); }
constexpr int Slices(int64_t channels) { return DivideUp(channels, 4); }

Divisor MakeDivisor(int64_t value);
// Per tensor. Harmless for a tensor that is not quantized.
Quant MakeQuant(const TensorInfo& info);
Function MakeFunction(const ops::Activation& activation);
// A kType value.
int TypeCode(DataType type);
// Refuses a window that reaches further than kernels can count.
absl::StatusOr<WindowAxis> MakeWindowAxis(int64_t in_extent, int64_t out_extent, int64_t taps,
                                          const ops::Window& window, int axis);
// The loop steps of a work-item that goes through a window and takes `tap_steps` more at each tap.
int64_t WindowSteps(const WindowAxis& rows, const WindowAxis& columns, int64_t tap_steps = 0);

// The macro that brings in the code for activations other than clamps.
std::string FunctionMacro(const DeviceInfo& device, std::initializer_list<Function> functions);

// One axis of a walk over up to three tensors.
struct Axis {
  int64_t extent = 1;
  std::array<int64_t, 3> strides = {};
};
// Outermost first.
using Axes = std::vector<Axis>;

// Row-major strides of `shape`, for an index into `broadcast_rank` axes: zero where the extent is 1 or missing.
std::vector<int64_t> Strides(const Shape& shape, size_t broadcast_rank);
// The same walk in as few axes as possible, but at least one.
Axes Merge(const Axes& axes);
absl::StatusOr<Walk> MakeWalk(const Axes& axes);

template <typename Params>
std::string Bytes(const Params& params) {
  return {reinterpret_cast<const char*>(&params), sizeof(params)};
}

// A constant of `type` with the bytes of `values`.
Constant Table(DataType type, const void* values, size_t bytes);
template <typename T>
Constant Table(DataType type, const std::vector<T>& values) {
  return Table(type, values.data(), values.size() * sizeof(T));
}

// The work-group sizes that are worth trying, the safest guess first. All are powers of two.
std::vector<size_t> GroupSizes(const DeviceInfo& device);
// The variants of a kernel that has a work-item for each of `items` and no use for work-groups.
std::vector<Launch> FlatLaunches(const DeviceInfo& device, const std::string& name, const KernelSource& source,
                                 const std::string& params, int64_t items, int64_t loop_steps);

}  // namespace armature::opencl
