#include "engine/backends/opencl/kernel_params.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/tensor/status.h"

namespace armature::opencl {

// Granlund and Montgomery's method: n / value = (high half of n * multiplier, plus n) >> shift.
Divisor MakeDivisor(int64_t value) {
  if (value == 0) return {};
  const auto divisor = static_cast<uint64_t>(value);
  const int shift = std::bit_width(divisor - 1);
  return {Int(value), static_cast<unsigned>((((uint64_t{1} << shift) - divisor) << 32) / divisor + 1), shift};
}

Quant MakeQuant(const TensorInfo& info) {
  if (!info.quantized()) return {.scale = 1};
  const int flip = info.type == DataType::kInt8 ? 128 : 0;
  return {info.quant.scales[0], info.quant.zero_points[0] + flip, flip};
}

Function MakeFunction(const ops::Activation& activation) {
  static_assert(static_cast<int>(ops::Activation::Kind::kRound) == kFunctionRound);
  if (activation.is_identity()) return {kFunctionClamp, -INFINITY, INFINITY};
  return {static_cast<int>(activation.kind), activation.a, activation.b};
}

int TypeCode(DataType type) {
  static_assert(static_cast<int>(DataType::kBool) == kTypeBool);
  return static_cast<int>(type);
}

absl::StatusOr<WindowAxis> MakeWindowAxis(int64_t in_extent, int64_t out_extent, int64_t taps,
                                          const ops::Window& window, int axis) {
  const int64_t stride = window.strides[axis];
  const int64_t dilation = window.dilations[axis];
  const int64_t pad = window.pads_before[axis];
  const double reach = static_cast<double>(std::max(in_extent, out_extent)) * stride +
                       static_cast<double>(taps) * dilation + std::fabs(pad) + std::fabs(window.pads_after[axis]);
  if (reach >= kMaxIndex) return Unsupported("the window reaches past ", kMaxIndex, " elements");
  return WindowAxis{.in_extent = Int(in_extent),
                    .out_extent = Int(out_extent),
                    .positions = MakeDivisor(out_extent),
                    .taps = MakeDivisor(taps),
                    .stride = Int(stride),
                    .dilation = Int(dilation),
                    .pad = Int(pad),
                    .out_step = 1};
}

// The test that ends a loop counts as a step.
int64_t WindowSteps(const WindowAxis& rows, const WindowAxis& columns, int64_t tap_steps) {
  return rows.taps.value * (2 + columns.taps.value * (tap_steps > 0 ? tap_steps + 2 : 1));
}

std::string FunctionMacro(const DeviceInfo& device, std::initializer_list<Function> functions) {
  int kinds = 0;
  for (Function function : functions) kinds |= function.kind == kFunctionClamp ? 0 : 1 << function.kind;
  if (kinds == 0) return "";
  return absl::StrCat(" -DFUNCTIONS=", device.lean_programs ? kinds : ARMATURE_ALL_FUNCTIONS);
}

std::vector<int64_t> Strides(const Shape& shape, size_t broadcast_rank) {
  std::vector<int64_t> strides(broadcast_rank);
  int64_t stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t extent = shape[shape.size() - back];
    strides[broadcast_rank - back] = extent == 1 ? 0 : stride;
    stride *= extent;
  }
  return strides;
}

Axes Merge(const Axes& axes) {
  Axes merged;
  for (const Axis& axis : axes) {
    if (axis.extent == 1) continue;
    const auto continues = [&](int64_t outer, int64_t inner) { return outer == inner * axis.extent; };
    if (!merged.empty() && std::ranges::equal(merged.back().strides, axis.strides, continues)) {
      merged.back() = {merged.back().extent * axis.extent, axis.strides};
    } else {
      merged.push_back(axis);
    }
  }
  return merged.empty() ? Axes(1) : merged;
}

absl::StatusOr<Walk> MakeWalk(const Axes& axes) {
  if (axes.size() > kWalkRank) return Unsupported("it takes more than ", int{kWalkRank}, " nested loops");
  Walk walk{.rank = Int(axes.size())};
  for (int i = 0; i < walk.rank; ++i) {
    const Axis& axis = axes[walk.rank - 1 - i];
    walk.extents[i] = MakeDivisor(axis.extent);
    for (size_t tensor = 0; tensor < axis.strides.size(); ++tensor) walk.strides[tensor][i] = Int(axis.strides[tensor]);
  }
  return walk;
}

Constant Table(DataType type, const void* values, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(values);
  const auto copy = std::make_shared<std::vector<std::byte>>(first, first + bytes);
  return Constant(Tensor({type, {static_cast<int64_t>(bytes / SizeOf(type))}}, {copy, copy->data()}));
}

std::vector<size_t> GroupSizes(const DeviceInfo& device) {
  // Mali halves its largest work-group, to 64 at the least, for a kernel that needs many registers.
  std::vector<size_t> sizes =
      device.fast_local_memory ? std::vector<size_t>{128, 256, 64} : std::vector<size_t>{64, 128, 32};
  std::erase_if(sizes, [&](size_t size) { return size > device.max_group_size; });
  if (sizes.empty()) sizes.push_back(std::bit_floor(device.max_group_size));
  return sizes;
}

std::vector<Launch> FlatLaunches(const DeviceInfo& device, const std::string& name, const KernelSource& source,
                                 const std::string& params, int64_t items, int64_t loop_steps) {
  std::vector<Launch> launches;
  for (size_t size : GroupSizes(device)) {
    launches.push_back({absl::StrCat(name, "/", size), source, params, static_cast<size_t>(DivideUp(items, size)), size,
                        0, loop_steps});
  }
  return launches;
}

}  // namespace armature::opencl
