// Convolution, deconvolution and fully connected layers, all as launches of the convolution kernels.
#include <numeric>
#include <utility>

#include "engine/backends/opencl/convolution_variants.h"
#include "engine/backends/opencl/convolution_weights.h"
#include "engine/backends/opencl/lower.h"
#include "engine/tensor/status.h"

namespace armature::opencl {
namespace {

// A deconvolution takes a launch for each.
constexpr int64_t kMaxPhases = 1024;

// One launch, and the weights that it takes.
struct Pass {
  int64_t images = 1;
  WindowAxis rows;
  WindowAxis columns;
  WeightOrder weights;
};

Constant ConstantInput(const ScheduleBuilder& builder, ops::WeightedInput input) {
  const ValueId value = builder.node().input(input);
  return value == kNoValue ? Constant() : builder.graph().value(value).constant;
}

absl::Status CheckOperands(const ScheduleBuilder& builder) {
  const Node& node = builder.node();
  if (!ConstantInput(builder, ops::kWeights) ||
      (node.input(ops::kBias) != kNoValue && !ConstantInput(builder, ops::kBias))) {
    return Unsupported("the weights or the bias are not constant");
  }
  const TensorInfo& weights = builder.input_info(ops::kWeights);
  if (builder.input_info().quantized() ? !weights.quantized() || SizeOf(weights.type) != 1
                                       : weights.type != DataType::kFloat32) {
    return Unsupported("the weights are ", ToString(weights.type), " and the input is ",
                       ToString(builder.input_info()));
  }
  return absl::OkStatus();
}

absl::Status CheckImage(const ScheduleBuilder& builder, ops::Layout layout) {
  if (builder.input_info().rank() == 4 && layout == ops::Layout::kNhwc) return absl::OkStatus();
  return Unsupported("the kernels take two spatial axes, channels last");
}

absl::Status AddPass(ScheduleBuilder& builder, const ops::Epilogue& epilogue, Pass pass) {
  ARMATURE_RETURN_IF_ERROR(CheckOperands(builder));
  ARMATURE_ASSIGN_OR_RETURN(std::string macros, builder.StorageMacro(builder.input_info()));
  WeightOrder& order = pass.weights;
  const bool depthwise = order.groups.count > 1 && order.inputs.count == 1 && order.outputs.count == 1;
  if (depthwise) order.outputs = std::exchange(order.groups, {});
  order.packed_inputs = depthwise ? 1 : 4 * Slices(order.inputs.count);
  order.rows_per_load = !depthwise && builder.input_info().quantized() ? 4 : 1;
  const int64_t packed_rows = order.groups.count * order.rows.count * order.columns.count * order.packed_inputs;
  if (packed_rows * 4 * Slices(order.outputs.count) >= kMaxIndex) return Unsupported("there are too many weights");
  const int64_t in_channels = depthwise ? order.outputs.count : order.inputs.count;
  const bool has_residual = builder.node().input(ops::kResidual) != kNoValue;
  const int64_t element_bytes = SizeOf(builder.StoredType(builder.input_info().type));
  const auto pixel_bytes = static_cast<unsigned>(order.groups.count * in_channels * element_bytes);
  const ChannelRun output = builder.OutputRun();
  const ConvolutionParams params{
      .pixels = Int(pass.images * pass.rows.positions.value * pass.columns.positions.value),
      .rows = pass.rows,
      .columns = pass.columns,
      .in_pitch = Int(order.groups.count * in_channels),
      .residual_pitch = Int(order.groups.count * order.outputs.count),
      .out_pitch = Int(output.pitch),
      .out_first_channel = Int(output.first),
      .in_channels = Int(in_channels),
      .out_channels = Int(order.outputs.count),
      .in_slices = MakeDivisor(Slices(in_channels)),
      .groups = MakeDivisor(order.groups.count),
      .out_slices = Slices(order.outputs.count),
      .pixel_bytes = pixel_bytes,
      .row_bytes = pixel_bytes * pass.columns.in_extent,
      .stride_bytes = pixel_bytes * pass.columns.stride,
      .dilation_bytes = pixel_bytes * pass.columns.dilation,
      .load_pitch = static_cast<unsigned>(order.rows_per_load * 4 * Slices(order.outputs.count) * element_bytes),
      .has_residual = has_residual,
      .before = MakeFunction(epilogue.before),
      .after = MakeFunction(epilogue.after),
      .x = MakeQuant(builder.input_info()),
      .residual = has_residual ? MakeQuant(builder.input_info(ops::kResidual)) : Quant{},
      .y = MakeQuant(builder.output_info()),
  };
  const TensorInfo& weights = builder.input_info(ops::kWeights);
  const bool quantized = weights.quantized();
  if (params.in_channels % 4 != 0) macros += " -DRAGGED_INPUT";
  if (params.in_channels % 4 != 0 || params.out_channels % 4 != 0) macros += " -DRAGGED=1";
  macros += FunctionMacro(builder.device(), {params.before, params.after});
  if (builder.half_precision() && builder.device().half_arithmetic && !quantized) macros += " -DHALF_ARITHMETIC";

  const OutputChannels channels{order.groups.count, order.outputs.count};
  const bool has_taps = order.rows.count > 0 && order.columns.count > 0;
  builder.AddStep({builder.Input(),
                   has_taps ? builder.AddValues(PackWeights(ConstantInput(builder, ops::kWeights), order)) : kNoBlock,
                   builder.AddTable(PackBias(ConstantInput(builder, ops::kBias), weights, channels)),
                   quantized ? builder.AddTable(PackScales(weights, channels)) : kNoBlock,
                   quantized ? builder.AddTable(PackZeroPoints(weights, channels)) : kNoBlock,
                   builder.Input(ops::kResidual), output.block},
                  (depthwise ? DepthwiseVariants : ConvolutionVariants)(builder.device(), params, macros));
  return absl::OkStatus();
}

absl::StatusOr<WindowAxis> SpatialAxis(const ScheduleBuilder& builder, const ops::Window& window, int axis) {
  return MakeWindowAxis(builder.input_info().shape[1 + axis], builder.output_info().shape[1 + axis],
                        builder.input_info(ops::kWeights).shape[2 + axis], window, axis);
}

// A deconvolution's outputs `first`, `first + stride` and so on are reached by the same taps, so they are a plain
// convolution with those taps, which runs backwards over the input. No zeros are inserted.
struct Phase {
  WindowAxis window;
  int first_tap = 0;
  int tap_step = 1;
};

std::vector<Phase> Phases(const WindowAxis& whole) {
  const int common = std::gcd(whole.stride, whole.dilation);
  std::vector<Phase> phases;
  for (int first = 0; first < std::min(whole.stride, whole.out_extent); ++first) {
    Phase phase{.window = whole, .tap_step = whole.stride / common};
    const auto distance = [&] { return first + whole.pad - phase.first_tap * whole.dilation; };
    while (phase.first_tap < whole.taps.value && distance() % whole.stride != 0) ++phase.first_tap;
    phase.window.positions = MakeDivisor(DivideUp(whole.out_extent - first, whole.stride));
    phase.window.taps = MakeDivisor(DivideUp(whole.taps.value - phase.first_tap, phase.tap_step));
    phase.window.stride = 1;
    phase.window.dilation = -whole.dilation / common;
    phase.window.pad = -distance() / whole.stride;
    phase.window.out_first = first;
    phase.window.out_step = whole.stride;
    phases.push_back(phase);
  }
  return phases;
}

}  // namespace

absl::Status Lower(ScheduleBuilder& builder, const ops::Convolution& op) {
  ARMATURE_RETURN_IF_ERROR(CheckImage(builder, op.layout));
  ARMATURE_ASSIGN_OR_RETURN(const WindowAxis rows, SpatialAxis(builder, op.window, 0));
  ARMATURE_ASSIGN_OR_RETURN(const WindowAxis columns, SpatialAxis(builder, op.window, 1));
  const Shape& shape = builder.input_info(ops::kWeights).shape;
  const int64_t outputs = shape[0] / op.groups;
  const int64_t filter = Product(shape, 1, 4);
  const WeightOrder order{.groups = {op.groups, outputs * filter},
                          .rows = {shape[2], shape[3]},
                          .columns = {shape[3], 1},
                          .inputs = {shape[1], shape[2] * shape[3]},
                          .outputs = {outputs, filter}};
  return AddPass(builder, op.epilogue, {builder.input_info().shape[0], rows, columns, order});
}

absl::Status Lower(ScheduleBuilder& builder, const ops::Deconvolution& op) {
  ARMATURE_RETURN_IF_ERROR(CheckImage(builder, op.layout));
  ARMATURE_ASSIGN_OR_RETURN(const WindowAxis rows, SpatialAxis(builder, op.window, 0));
  ARMATURE_ASSIGN_OR_RETURN(const WindowAxis columns, SpatialAxis(builder, op.window, 1));
  if (int64_t{rows.stride} * columns.stride > kMaxPhases)
    return Unsupported("the strides multiply to over ", kMaxPhases);
  const Shape& shape = builder.input_info(ops::kWeights).shape;
  const int64_t inputs = shape[0] / op.groups;
  const int64_t filter = Product(shape, 1, 4);
  for (const Phase& row : Phases(rows)) {
    for (const Phase& column : Phases(columns)) {
      const WeightOrder order{.start = row.first_tap * shape[3] + column.first_tap,
                              .groups = {op.groups, inputs * filter},
                              .rows = {row.window.taps.value, row.tap_step * shape[3]},
                              .columns = {column.window.taps.value, column.tap_step},
                              .inputs = {inputs, filter},
                              .outputs = {shape[1], shape[2] * shape[3]}};
      ARMATURE_RETURN_IF_ERROR(
          AddPass(builder, op.epilogue, {builder.input_info().shape[0], row.window, column.window, order}));
    }
  }
  return absl::OkStatus();
}

absl::Status Lower(ScheduleBuilder& builder, const ops::FullyConnected& op) {
  const Shape& shape = builder.input_info(ops::kWeights).shape;
  const WindowAxis point{
      .in_extent = 1, .out_extent = 1, .positions = MakeDivisor(1), .taps = MakeDivisor(1), .stride = 1, .out_step = 1};
  const WeightOrder order{.inputs = {shape[1], 1}, .outputs = {shape[0], shape[1]}};
  return AddPass(builder, op.epilogue, {builder.input_info().elements() / shape[1], point, point, order});
}

}  // namespace armature::opencl
